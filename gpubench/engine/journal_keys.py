"""A record's key in a journal, which covers all that is known of a point before it runs.

A key is made of plain values, so that it stays the same when gpubench's own code is rearranged.
"""

import dataclasses
import functools
import hashlib
import platform
from typing import Any

from gpubench.backends.base import Build
from gpubench.core.checkout import using
from gpubench.core.fingerprint import fingerprint
from gpubench.core.parameters import to_json
from gpubench.core.protocol import Protocol
from gpubench.engine.environment import driver_settings
from gpubench.engine.models import ClusterDevice
from gpubench.measure.runner import Task
from gpubench.workloads.base import Point, Workload

# Raise it when a release would measure a stored point differently.
METHOD_REVISION = 4


class Keys:
    """Makes the keys of one job's points."""

    def __init__(self) -> None:
        self._machine = (platform.node(), driver_settings())
        self._workloads: dict[Workload, str] = {}

    def add(self, workload: Workload) -> None:
        """Take a workload's fingerprint now, before the notebook can change what it refers to."""
        with using(checkout := workload.checkout):
            self._workloads[workload] = fingerprint(workload.identity())
        if checkout and checkout.is_copy:  # equal code may import other modules at another commit
            self._workloads[workload] += str(checkout.root)

    def of(self, point: Point, task: Task, inputs: str, turn: int) -> str:
        workload, device, config = point.workload, point.device, dict(sorted(point.config.items()))
        # Any of a cluster's devices of one model may serve, whatever its host or its label is now.
        here = (device.name, self._machine)
        where = tuple(device.model) if isinstance(device, ClusterDevice) else here
        what = (self._workloads[workload], inputs, to_json(config))
        how = (build_hash(task.build), _without_repeats(task.protocol), task.screening)
        which = (point.labels.get("variant"), point.repeat, turn, task.visit.planned)
        return _digest(
            (METHOD_REVISION, what, how, which, where, device.driver, device.compute_units)
        )


def _digest(plain: Any) -> str:
    return hashlib.sha256(repr(plain).encode()).hexdigest()


@functools.lru_cache(maxsize=16)
def build_hash(build: Build) -> str:
    return _digest(tuple(vars(build).values()))[:16]


@functools.lru_cache(maxsize=16)
def protocol_text(protocol: Protocol) -> str:
    """Its JSON, of which thousands of records then share one copy."""
    return protocol.to_json()


@functools.lru_cache(maxsize=16)
def _without_repeats(protocol: Protocol) -> str:
    """Asking for more repeats keeps those that are done."""
    return dataclasses.replace(protocol, repeats=1).to_json()
