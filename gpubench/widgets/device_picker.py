"""The control that chooses among this machine's devices, or a cluster's."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from gpubench.api.catalogue import device_problem, devices
from gpubench.engine.discovery import no_device_advice
from gpubench.engine.models import ClusterDevice
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.widgets.fields import Choices
from gpubench.widgets.style import block

MOST_NAMED_HOSTS = 4


class DevicePicker(Choices):
    """Each device is tried in the background, and disabled with advice if it cannot run.

    A cluster has a box for each model, and under them the hosts that had it at the time.
    """

    def __init__(self, on_change: Callable[[], None], executor: Any = None) -> None:
        super().__init__(on_change, stacked=True)
        try:
            self._devices, advice = list(devices(executor=executor)), no_device_advice()
        except GpubenchError as error:
            if executor is not None:  # the argument is at fault, and no control can mend it
                raise
            self._devices, advice = [], str(error)
        hints = {d.name: f"{d.id}: {d.kind}, {d.driver}" for d in self._devices}
        self.offer(hints, chosen=list(hints)[:1])
        if not hints:
            self._notes.value = block(advice, "error")
        if lines := [_whereabouts(d) for d in self._devices if isinstance(d, ClusterDevice)]:
            hosts = w.HTML("".join(block(line, "note") for line in lines))
            self.children = [self._row, hosts, self._notes]
        self.why_none = "Pick at least one device." if hints else advice
        self.checker = threading.Thread(target=self._check, daemon=True)

    @property
    def chosen_devices(self) -> list[Device]:
        return [device for device in self._devices if device.name in self.chosen]

    def _check(self) -> None:
        reasons = {}
        for device in self._devices:
            if problem := device_problem(device):
                reasons[device.name] = problem
                self.disable(reasons)
                working = [d.name for d in self._devices if d.name not in reasons]
                self.chosen = self.chosen or working[:1]
                self._on_change()


def _whereabouts(device: ClusterDevice) -> str:
    hosts = list(dict.fromkeys(device.hosts))
    more = len(hosts) - MOST_NAMED_HOSTS
    named = ", ".join(hosts[:MOST_NAMED_HOSTS]) + f" and {more} more" * (more > 0)
    return f"{device.name}: {len(device.hosts)} on {named}"
