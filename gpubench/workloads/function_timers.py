"""Timing a function: the clocks, how many calls each reads at once, and evicting the caches."""

import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpubench.backends.base import AFTER_SYNC, Timeline
from gpubench.backends.cuda import cupti
from gpubench.core.cores import usable_cores
from gpubench.core.device import Device
from gpubench.core.errors import PointError, Status
from gpubench.core.record import Record
from gpubench.measure.device_memory import EVICTION_FACTOR, LEAST_EVICTED
from gpubench.measure.runner import HOST_CLOCK, Timing

if TYPE_CHECKING:
    from gpubench.backends.cuda.card import Card

FLOOR_SAMPLES = 21
MOST_CALLS = 1 << 16
LONGEST_PAUSE = 0.05
CACHE_LINE = 64
# How long to watch the card after a call, for work that another thread has yet to queue.
# Work that comes later than that shows as a wrong output, if there is a reference.
WATCH_SECONDS, LONG_WATCH_SECONDS = 1e-3, 0.02
# Python queues a launch in far less than this. A call that takes longer, and this many times as
# long as its work on the card, computes on the host.
SECONDS_PER_LAUNCH, HOST_RATIO = 3e-4, 10
MOSTLY_ON_THE_HOST = (
    "time counts only the work on the card, and a call takes far longer: see wall_time."
)

Call = Callable[[], Any]


def _nothing() -> None:
    pass


class HostTimer:
    """Calls are batched until a reading takes `enough` seconds."""

    name = HOST_CLOCK
    enough = 1e-4
    resolution = 0.0

    def read(self, call: Call, count: int) -> Timing:
        """The timing of one call among `count`."""
        calls, started = itertools.repeat(None, count), time.perf_counter()
        for _ in calls:
            call()
        seconds = (time.perf_counter() - started) / count
        return Timing(seconds, seconds, self.name, seconds)

    def floor(self, count: int) -> float:
        """What it reads for a function that does nothing."""
        return statistics.median(self.read(_nothing, count).time for _ in range(FLOOR_SAMPLES))

    def refuse_late_work(self, seconds: float = WATCH_SECONDS) -> None:
        """Raise if the work of the call that was just read is seen to go on."""


class SyncTimer(HostTimer):
    """Each call is waited for, so none overlaps the next. `idle` is a wait for nothing."""

    name = AFTER_SYNC

    def __init__(self, wait: Callable[[Any], Any], idle: Call) -> None:
        self._wait, self._idle = wait, idle

    def read(self, call: Call, count: int) -> Timing:
        wait = self._wait
        return super().read(lambda: wait(call()), count)

    def floor(self, count: int) -> float:
        readings = (HostTimer.read(self, self._idle, 1).time for _ in range(FLOOR_SAMPLES))
        return statistics.median(readings)


class CardTimer(HostTimer):
    """How long the card works for a call: the union of its kernels, copies and fills.

    Calls are never batched, since one in another stream could then overlap the next.
    """

    name, resolution = cupti.TIMER, cupti.RESOLUTION
    enough = 0.0

    def __init__(self, card: "Card", wait: Callable[[Any], Any], function_name: str) -> None:
        self._card, self._wait, self._function_name = card, wait, function_name
        self._has_read = False

    def read(self, call: Call, count: int) -> Timing:
        self._card.begin()
        started = time.perf_counter()
        self._wait(call())
        host = time.perf_counter() - started
        work = self._work()
        fault = work.fault(host) if work.launches else "a call gave the card no work"
        if not self._has_read:
            self.refuse_late_work()
            if not work.launches:
                raise PointError(
                    Status.INVALID,
                    f"{self._function_name} gave the card no work when it was called again. If it "
                    "runs on the host, use device='cpu'. If it keeps its answer, do not let it.",
                )
            self._has_read = True
        return Timing(
            work.time, work.span, self.name, host, work.kernel_times, work.launches, fault
        )

    def floor(self, count: int) -> float:
        self._card.begin()
        self._card.work()
        return self._card.least_time

    def refuse_late_work(self, seconds: float = WATCH_SECONDS) -> None:
        time.sleep(seconds)
        self._card.wait()
        for kernel in self._work().launches:
            raise self._too_late(kernel)

    def _work(self) -> Timeline:
        work, unfinished = self._card.work()
        for kernel in unfinished:  # the card has been waited for, so it was queued since
            raise self._too_late(kernel)
        return work

    def _too_late(self, kernel: str) -> PointError:
        return PointError(
            Status.INVALID,
            f"{self._function_name} had returned when another thread queued {kernel}, so its time "
            "would be too short. Have it wait for that thread, or give sync= a function that does.",
        )


def is_mostly_on_the_host(record: Record) -> bool:
    queueing = SECONDS_PER_LAUNCH * sum(record.launches.values())
    explained = max(queueing, HOST_RATIO * record.time.median)
    return record.timer == cupti.TIMER and record.wall_time.median > explained


def batch_size(seconds_for: Callable[[int], float], enough: float) -> int:
    """A reading that seems long enough is taken again, in case the core was taken away."""
    count = 1
    while enough and count < MOST_CALLS:
        seconds = seconds_for(count)
        if seconds > LONGEST_PAUSE or (seconds >= enough and seconds_for(count) >= enough):
            break
        count *= 2
    return count


class CacheEviction:
    """Evicts a CPU's caches by reading a large array on every core, since each has its own."""

    def __init__(self, device: Device) -> None:
        largest = max([device.cache_size, *(size for _, size in device.caches)])
        self.nbytes = max(EVICTION_FACTOR * largest, LEAST_EVICTED[device.kind])

    @cached_property
    def _lines(self) -> np.ndarray:
        return np.ones(self.nbytes, np.uint8)[::CACHE_LINE]

    def evict(self) -> None:
        lines = self._lines
        readers = [threading.Thread(target=_read, args=(lines, core)) for core in usable_cores()]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()


def _read(lines: np.ndarray, core: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [core])
    lines.max()
