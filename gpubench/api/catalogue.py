"""What there is to choose from: devices, applications and metrics."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gpubench.applications.catalogue import bundled
from gpubench.engine import discovery, standby
from gpubench.engine.lock import holding
from gpubench.engine.process import Supervision
from gpubench.model.application import Application
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError, unknown
from gpubench.model.metric import STANDARD_METRICS, Metric
from gpubench.model.status import PointError
from gpubench.model.units import readable


class Devices(list[Device]):
    """A list that shows itself as a table."""

    def _frame(self) -> pd.DataFrame:
        columns = ("id", "name", "kind", "backend", "driver", "compute_units")
        frame = pd.DataFrame([{name: getattr(d, name) for name in columns} for d in self])
        return frame.assign(memory=[readable(d.memory, "B") for d in self]).set_index("id")

    def __repr__(self) -> str:
        return self._frame().to_string() if self else discovery.no_device_advice()

    def _repr_html_(self) -> str | None:
        return self._frame().to_html() if self else None


def devices() -> Devices:
    """This machine's devices, GPUs first. The first is what "auto" picks."""
    return Devices(discovery.find_devices())


def apps() -> Mapping[str, Application]:
    """The bundled applications by name."""
    return dict(bundled())


def metrics(device: Any = "auto") -> pd.DataFrame:
    """Every metric with its units, whether the device can give it, and if not, why."""
    try:
        reason = device_problem(discovery.select(device))
    except GpubenchError as error:
        if discovery.find_devices():
            raise
        reason = str(error)
    rows = [
        {"name": m.name, "units": m.units, "available": not reason, "reason": reason or ""}
        | {"description": m.long_name}
        for m in known_metrics(bundled().values()).values()
    ]
    return pd.DataFrame(rows).set_index("name")


_working: set[Device] = set()


def device_problem(device: Device) -> str | None:
    """Why the device cannot build and run a kernel, with what to install; None if it can."""
    if device not in _working:
        supervision = Supervision()
        try:
            with holding(device.physical, supervision.stop):
                standby.keep(discovery.open_worker(device, supervision), device)
        except PointError as error:
            return str(error)
        _working.add(device)
    return None


def known_metrics(applications: Iterable[Application]) -> dict[str, Metric]:
    own = [metric for app in applications for metric in app.metrics]
    return {metric.name: metric for metric in (*STANDARD_METRICS, *own)}


def chosen_metrics(names: Any, applications: Iterable[Application]) -> list[Metric]:
    names = [names] if isinstance(names, str) else list(names or ())
    known = known_metrics(applications)
    if not all(name in known for name in names):
        known = known_metrics(bundled().values()) | known
    for name in names:
        if name not in known:
            raise unknown("metric", name, known)
    return [known[name] for name in dict.fromkeys(names)]
