"""Pooling a point's rounds into one record, whose interval comes from their spread."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from gpubench.core.errors import Status
from gpubench.core.protocol import FEWEST_ROUNDS, Protocol
from gpubench.core.record import (
    BETWEEN_RUNS,
    WITHIN_RUN,
    Estimate,
    Readings,
    Record,
    Round,
    around,
    estimate,
)

# Rounds share a process, and on an H200 one process can differ from the next by nearly this much.
LEAST_HALF_WIDTH = 0.009


def pooled(records: Sequence[Record], protocol: Protocol, *, for_ranking: bool = False) -> Record:
    """One record for several of one point. A failure in the last stands for them all.

    for_ranking: rivals took turns with it, so its interval need not allow for drift.
    """
    first, last = records[0], records[-1]
    if len(records) == 1 or last.status is not Status.OK:
        return last
    samples = np.concatenate([record.samples for record in records])
    rounds = [each for record in records for each in record.rounds]
    if for_ranking or len(rounds) < FEWEST_ROUNDS:
        time, kind = estimate(samples.tolist()), WITHIN_RUN
    else:
        time, kind = _between_runs(np.median(samples).item(), rounds, last), BETWEEN_RUNS
    weighted = [record for record in records for _ in record.rounds]
    with_transfers = [record for record in weighted if not math.isnan(record.upload_time)]
    with_transfers = with_transfers or weighted  # a function or a program has none
    return dataclasses.replace(
        first,
        message=next((record.message for record in records if record.message), ""),
        readings=_pooled_readings([record.readings for record in weighted]),
        samples=cast(Sequence[float], samples),
        rounds=rounds,
        time=time,
        interval_kind=kind,
        process_bias=last.process_bias,
        converged=time.noise() <= protocol.noise,
        span_time=_containing(time, [(each.span_time, each.time) for each in weighted]),
        wall_time=_containing(time, [(each.wall_time, each.time) for each in with_transfers]),
        kernel_time=_by_kernel(time, weighted),
        upload_time=statistics.median(record.upload_time for record in with_transfers),
        download_time=statistics.median(record.download_time for record in with_transfers),
    )


def _between_runs(median: float, rounds: Sequence[Round], last: Record) -> Estimate:
    """Where the median of many runs lies, as far as the rounds of one can show.

    The machine may have been busy for the whole run, so the interval reaches down to the fastest
    sample. It may have been quieter than usual, so it reaches up by half of what samples lose.
    """
    _, low, high = around(median, [each.median for each in rounds])
    fastest = [each.fastest for each in rounds]
    least = max(LEAST_HALF_WIDTH, last.process_bias)
    lost = median / statistics.median(fastest)
    return Estimate(
        median,
        min(low, median * (1 - least), *fastest),
        max(high, median * (1 + least), median * math.sqrt(lost)),
    )


def _containing(time: Estimate, rounds: Sequence[tuple[Estimate, Estimate]]) -> Estimate:
    """A duration that contains `time`: that, and what each round's duration added to its own."""
    added = [max(outer.median - inner.median, 0.0) for outer, inner in rounds]
    if len(set(rounds)) == 1:  # then only its own interval shows how it varies
        outer, inner = rounds[0]
        added += [max(end - inner.median, 0.0) for end in outer[1:] if not math.isnan(end)]
    if math.isnan(added[0]):
        return Estimate()
    return Estimate(
        time.median + statistics.median(added), time.low + min(added), time.high + max(added)
    )


def _by_kernel(time: Estimate, records: Sequence[Record]) -> Mapping[str, float]:
    """Each kernel keeps its usual share of the time, which drifts less than the time does."""
    kernels = dict.fromkeys(kernel for record in records for kernel in record.kernel_time)
    return {
        kernel: time.median
        * statistics.median(r.kernel_time.get(kernel, 0.0) / r.time.median for r in records)
        for kernel in kernels
    }


def _pooled_readings(rounds: Sequence[Readings]) -> Readings:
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
