"""The control that chooses among a cluster's devices."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from gpubench.api.catalogue import devices
from gpubench.engine.discovery import no_device_advice
from gpubench.engine.models import ClusterDevice
from gpubench.widgets.fields import Choices, DevicePicker
from gpubench.widgets.style import block

MOST_NAMED_HOSTS = 4


class ClusterPicker(DevicePicker):
    """A box for each model, and under them the hosts that had it when the widget was made."""

    def __init__(self, on_change: Callable[[], None], executor: Any) -> None:
        Choices.__init__(self, on_change, stacked=True)
        self._devices = list(devices(executor=executor))
        hints = {d.name: f"{d.id}: {d.kind}, {d.driver}" for d in self._devices}
        self.offer(hints, chosen=list(hints)[:1])
        self.why_none = "Pick at least one device." if hints else no_device_advice()
        lines = [_whereabouts(d) for d in self._devices if isinstance(d, ClusterDevice)]
        where = "".join(block(line, "note") for line in lines) or block(self.why_none, "error")
        self.children = [self._row, w.HTML(where), self._notes]
        self.checker = threading.Thread(target=self._check, daemon=True)


def _whereabouts(device: ClusterDevice) -> str:
    hosts = list(dict.fromkeys(device.hosts))
    more = len(hosts) - MOST_NAMED_HOSTS
    named = ", ".join(hosts[:MOST_NAMED_HOSTS]) + f" and {more} more" * (more > 0)
    return f"{device.name}: {len(device.hosts)} on {named}"
