"""Pooling a point's rounds into one record, whose interval comes from their spread."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from gpubench.core.errors import Status
from gpubench.core.protocol import FEWEST_ROUNDS, Protocol
from gpubench.core.record import Estimate, Readings, Record, around, estimate


def pooled(records: Sequence[Record], protocol: Protocol) -> Record:
    """One record for several of one point. A failure in the last stands for them all."""
    first, last = records[0], records[-1]
    if len(records) == 1 or last.status is not Status.OK:
        return last
    samples = np.concatenate([record.samples for record in records])
    rounds = [each for record in records for each in record.rounds]
    if len(rounds) < FEWEST_ROUNDS:
        time = estimate(samples.tolist())
    else:
        time = around(float(np.median(samples)), [each.median for each in rounds])
    weighted = [record for record in records for _ in record.rounds]
    with_transfers = [record for record in weighted if not math.isnan(record.upload_time)]
    with_transfers = with_transfers or weighted  # a function or a program has none
    return dataclasses.replace(
        first,
        message=next((record.message for record in records if record.message), ""),
        readings=_pooled_readings([record.readings for record in weighted]),
        samples=samples,
        rounds=rounds,
        time=time,
        converged=time.noise() <= protocol.noise,
        span_time=_containing(time, [(each.span_time, each.time) for each in weighted]),
        wall_time=_containing(time, [(each.wall_time, each.time) for each in with_transfers]),
        kernel_time=_by_kernel(time, weighted),
        upload_time=statistics.median(record.upload_time for record in with_transfers),
        download_time=statistics.median(record.download_time for record in with_transfers),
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
