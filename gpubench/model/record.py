"""A point to measure, and what came of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpubench.model.device import Device
from gpubench.model.labels import to_json
from gpubench.model.parameter import Config
from gpubench.model.readings import Readings
from gpubench.model.statistics import Estimate
from gpubench.model.status import Status
from gpubench.model.workload import Workload


@dataclass(frozen=True, eq=False)
class Point:
    """One workload on one device, with every parameter resolved.

    `labels` places it in the Dataset. `request` is the shortest set of parameters that repeats
    it. `objection` is set where a rule of the space excludes it.
    """

    workload: Workload
    device: Device
    config: Config
    request: Mapping[str, Any]
    labels: Mapping[str, Any]
    repeat: int = 0
    objection: str | None = None
    remembered: bool = False

    @property
    def problem(self) -> Config:
        return self.workload.problem_of(self.config)

    @cached_property
    def problem_json(self) -> str:
        return to_json(self.problem)

    @cached_property
    def request_json(self) -> str:
        return to_json(self.request)


@dataclass(kw_only=True)
class Record:
    """The outcome of one point. Times are in seconds; what was not measured is NaN."""

    status: Status = Status.PENDING
    message: str = ""
    check: str = "none"
    timer: str = ""
    time: Estimate = field(default_factory=Estimate)
    span_time: Estimate = field(default_factory=Estimate)
    wall_time: Estimate = field(default_factory=Estimate)
    samples: Sequence[float] = ()
    kernel_time: Mapping[str, float] = field(default_factory=dict)
    launches: Mapping[str, float] = field(default_factory=dict)
    build_time: float = math.nan
    upload_time: float = math.nan
    download_time: float = math.nan
    operations: float = math.nan
    bytes_read: float = math.nan
    bytes_written: float = math.nan
    footprint: float = math.nan
    timer_floor: float = math.nan
    near_timer_floor: bool = False
    converged: bool = False
    measured_at: float = math.nan
    host: str = ""
    protocol: str = ""
    source: str = ""
    source_hash: str = ""
    build_hash: str = ""
    inputs_hash: str = ""
    readings: Readings = field(default_factory=Readings)
    files_read: Mapping[str, str] = field(default_factory=dict)  # a digest by path
