"""What probes found at one point."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass
class Readings:
    """Everything is by metric name, in SI units, for one solve.

    `by_kernel` becomes the variables `kernel_<name>`. `missing` says why a metric has no value,
    and what to do about it. `notes` are the flags and texts that the metrics declare.
    """

    values: dict[str, float] = field(default_factory=dict)
    by_kernel: dict[str, dict[str, float]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    notes: dict[str, bool | str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # in a journal, of a workload's own metrics

    @classmethod
    def none(cls, names: Iterable[str], reason: str) -> "Readings":
        return cls(missing=dict.fromkeys(names, reason))

    def __or__(self, newer: "Readings") -> "Readings":
        values = self.values | newer.values
        missing = {n: why for n, why in (self.missing | newer.missing).items() if n not in values}
        return Readings(
            values,
            self.by_kernel | newer.by_kernel,
            missing,
            self.notes | newer.notes,
            self.units | newer.units,
        )

    def lacking(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if math.isnan(self.values.get(name, math.nan))]


def pooled_readings(rounds: Sequence[Readings]) -> Readings:
    """The median of each value, and a flag if any round raised it."""
    pooled = Readings()
    for each in rounds:
        pooled |= each
    for name in pooled.values:
        pooled.values[name] = statistics.median(r.values[name] for r in rounds if name in r.values)
    for name, kernels in pooled.by_kernel.items():
        found = [each.by_kernel[name] for each in rounds if name in each.by_kernel]
        pooled.by_kernel[name] = {
            kernel: statistics.median(each[kernel] for each in found if kernel in each)
            for kernel in kernels
        }
    pooled.notes |= {n: True for each in rounds for n, note in each.notes.items() if note is True}
    return pooled
