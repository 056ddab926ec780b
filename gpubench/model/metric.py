"""The quantities that a run can report."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """A variable of the Dataset.

    `derive` gets the measured variables and the parameters that it names; without it the value
    is measured directly. `time_exponent` says that the metric is proportional to that power of
    `time`, which gives it an interval.
    """

    name: str
    units: str
    long_name: str
    derive: Callable[..., float] | None = None
    higher_is_better: bool = False
    time_exponent: int = 0


STANDARD_METRICS = (
    Metric("time", "s", "device time"),
    Metric("span_time", "s", "first start to last end"),
    Metric("wall_time", "s", "host time with transfers"),
    Metric(
        "flops",
        "op/s",
        "operation rate",
        lambda operations, time: operations / time,
        higher_is_better=True,
        time_exponent=-1,
    ),
    Metric(
        "bandwidth",
        "B/s",
        "bandwidth",
        lambda bytes_read, bytes_written, time: (bytes_read + bytes_written) / time,
        higher_is_better=True,
        time_exponent=-1,
    ),
    Metric("build_time", "s", "build time"),
    Metric("upload_time", "s", "upload time"),
    Metric("download_time", "s", "download time"),
)
