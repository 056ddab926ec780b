"""What there is to choose from: devices, applications and metrics."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gpubench.applications.catalogue import bundled
from gpubench.engine import discovery
from gpubench.engine.availability import device_problem, unavailable
from gpubench.engine.cluster import Cluster
from gpubench.engine.metrics import known_metrics, metric_sets, register_metric
from gpubench.engine.models import ClusterDevice
from gpubench.model.application import Application
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError, GpubenchWarning
from gpubench.model.units import readable

__all__ = ["apps", "device_problem", "devices", "known_metrics", "metrics", "register_metric"]


class Devices(list[Device]):
    """A list that shows itself as a table."""

    def _frame(self) -> pd.DataFrame:
        columns = ("id", "name", "kind", "backend", "driver", "compute_units")
        frame = pd.DataFrame([{name: getattr(d, name) for name in columns} for d in self])
        frame = frame.assign(memory=[readable(d.memory, "B") for d in self])
        if any(hosts := [d.hosts if isinstance(d, ClusterDevice) else () for d in self]):
            names = [", ".join(dict.fromkeys(each)) for each in hosts]
            frame = frame.assign(count=list(map(len, hosts)), hosts=names)
        return frame.set_index("id")

    def __repr__(self) -> str:
        return self._frame().to_string() if self else discovery.no_device_advice()

    def _repr_html_(self) -> str | None:
        return self._frame().to_html() if self else None


def devices(*, executor: Any = None) -> Devices:
    """This machine's devices, GPUs first. The first is what "auto" picks.

    With a Dask client as `executor`, each model of device that its workers have. The `hosts` of
    such a one names the host of every device of that model.
    """
    if executor is None:
        return Devices(discovery.find_devices())
    cluster = Cluster(executor)
    for complaint in cluster.complaints:
        warnings.warn(complaint, GpubenchWarning, stacklevel=2)
    return Devices(cluster.with_drivers)


def apps() -> Mapping[str, Application]:
    """The bundled applications by name."""
    return dict(bundled())


def metrics(device: Any = "auto") -> pd.DataFrame:
    """Every metric with its units, whether the device can give it, and if not, why.

    `sets` lists the names that bring it along.
    """
    known = known_metrics(bundled().values())
    try:
        reasons = unavailable(discovery.select(device), known.values())
    except GpubenchError as error:
        if discovery.find_devices():
            raise
        reasons = dict.fromkeys(known, str(error))
    sets = metric_sets()
    rows = [
        {"name": name, "units": metric.units, "available": name not in reasons}
        | {"reason": reasons.get(name, ""), "description": metric.long_name}
        | {"sets": ", ".join(each for each, members in sets.items() if name in members)}
        for name, metric in known.items()
    ]
    return pd.DataFrame(rows).set_index("name")
