"""Where a job's workers live. This module has this host; `gpubench.cluster` has Dask's."""

import dataclasses
import functools
import platform
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpubench.core.device import HOST, Device
from gpubench.core.errors import GpubenchError
from gpubench.core.record import DEVICE_ID, Record
from gpubench.engine import discovery, pool
from gpubench.engine.locks import CPU
from gpubench.engine.models import ClusterDevice
from gpubench.engine.observer import ObservingSupervisor
from gpubench.engine.supervisor import Supervising
from gpubench.workloads.base import Point, Workload

# How `Device.physical` begins where it is a PCI address, on which all drivers agree.
ADDRESSED = "pci-"

Key = tuple[str, str, frozenset[str]]  # a machine, a physical device there, and the labels served
Origin = tuple[str, str]  # a host, and a device's id there


class Lost(Exception):
    """A device has gone, with whatever it was doing. `was_at_work` if that may be to blame."""

    def __init__(self, message: str, *, was_at_work: bool = False) -> None:
        super().__init__(message)
        self.was_at_work = was_at_work


class Unfit(Lost):
    """A device cannot do this job, and gets no more of it."""


@dataclass(frozen=True, eq=False)
class PhysicalDevice:
    """One card, or one host's CPU, under all its back ends.

    host, machine, physical: its host's name, a unique id of that, and its `Device.physical`.
    devices: its own Device for each label in the results that it serves.
    supervisor: makes the supervisor through which it is used.
    room: gives its host's free memory.
    is_shared: whether others may serve those labels too.
    runs_the_client: whether it is the CPU that this process runs on, though a cluster lends it.
    tag: added to its ids where those are not unique on the host.
    """

    host: str
    machine: str
    physical: str
    devices: Mapping[str, Device]
    supervisor: Callable[[], Supervising]
    room: Callable[[], int]
    is_shared: bool = False
    runs_the_client: bool = False
    tag: str = ""
    _seen: dict[tuple[Workload, str], Device] = field(default_factory=dict, repr=False)

    @functools.cached_property
    def key(self) -> Key:
        """Two Dask workers may show one device as two models, and each then counts as one."""
        return self.machine, self.physical, frozenset(self.devices)

    @property
    def is_cpu(self) -> bool:
        return self.physical == CPU

    @property
    def drivers_without_address(self) -> set[str]:
        is_addressed = self.physical.startswith(ADDRESSED)
        return set() if is_addressed else {device.driver for device in self.devices.values()}

    def placed(self, point: Point) -> Point:
        """The point as it runs here."""
        return dataclasses.replace(point, device=self._device(point)) if self.is_shared else point

    def _device(self, point: Point) -> Device:
        if not self.is_shared:
            return point.device
        if (key := (point.workload, point.device.name)) not in self._seen:
            self._seen[key] = point.workload.seen_on(self.devices[point.device.name])
        return self._seen[key]

    def origin(self, point: Point) -> Origin:
        return self.host, self._device(point).id + self.tag

    def measured(self, point: Point, record: Record) -> bool:
        """Whether the record comes from this very device."""
        return point.device.name in self.devices and self.origin(point) == origin(point, record)


def origin(point: Point, record: Record) -> Origin:
    return record.host, str(record.readings.notes.get(DEVICE_ID, point.device.id))


class Allocation:
    """The physical devices that serve one job. Setting `stop` ends whatever they are doing."""

    is_cluster = False

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.cache = pool.SharedCache()
        self.devices: list[PhysicalDevice] = []

    @property
    def warnings(self) -> Sequence[str]:
        return ()

    def current(self) -> Sequence[PhysicalDevice]:
        """Those of a cluster come and go."""
        return self.devices

    def close(self) -> None:
        self.cache.clear()


class Executor:
    """Runs workers on this host."""

    place = "on this machine"

    def select(self, wanted: Any, workload: Workload | None) -> Device:
        """The device that `device=wanted` means for a workload."""
        if isinstance(wanted, ClusterDevice):
            raise GpubenchError(
                f"{wanted.name} is a cluster's device. Give its client as executor= to gb.run or "
                "gb.tune, or choose a device of this machine."
            )
        return discovery.select(wanted, workload)

    def has_gpu(self) -> bool:
        return any(device.kind == "gpu" for device in discovery.with_the_host())

    def on_offer(self, *, needs_driver: bool) -> Sequence[Device]:
        """The devices that a workload could have."""
        return (*discovery.find_devices(), *([] if needs_driver else [discovery.select(HOST)]))

    def allocate(
        self, devices: Sequence[Device], spread: Sequence[tuple[Any, Device]]
    ) -> Allocation:
        """What serves a job on these devices.

        spread: how some of them were asked for. Their identical cards then share the work, as a
            cluster's always do, unless those are among `devices` themselves.
        """
        allocation, taken = Allocation(), {device.physical for device in devices}
        others = {
            device.name: [
                d for d in discovery.identical_cards(wanted, device) if d.physical not in taken
            ]
            for wanted, device in spread
        }
        served: dict[str, dict[str, Device]] = {}
        for device in devices:
            for each in (device, *others.get(device.name, ())):
                served.setdefault(each.physical, {})[device.name] = each
        supervisor = functools.partial(ObservingSupervisor, allocation.stop, allocation.cache)
        allocation.devices = [
            PhysicalDevice(
                *(platform.node(), "", physical, own, supervisor, pool.host_room),
                is_shared=any(others.get(name) for name in own),
            )
            for physical, own in served.items()
        ]
        return allocation
