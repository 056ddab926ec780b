"""Checking solves on the timed path, since an error may show only now and then."""

import math
import time
from collections.abc import Callable

from gpubench.backends.cuda import cupti
from gpubench.core.errors import PointError, Status
from gpubench.core.units import readable
from gpubench.measure.runner import Runner, Timing

# With the first solve and the last, an error in one solve of five escapes at 1.8% of points.
WANTED = 16
# Quick solves get up to this many, for as long as they fit in this share of the budget.
MOST, SHARE_FOR_MORE = 100, 0.005
# A check leaves the caches in another state, which slows the next solve by less than the check
# took, and by a few milliseconds at most. That is lost in a solve this many times as long,
NEGLIGIBLE_RATIO = 50
# or of this many seconds.
NEGLIGIBLE_SECONDS = 0.05
# Seconds for the checks that sampling left, however small the budget.
LEAST_ALLOWANCE = 0.25
# Solves that follow checks may be slower than samples by this factor and these seconds.
FAR_QUICKER, FAR_QUICKER_SECONDS = 3, 1e-4
# Noise alone does not go the same way so many times running.
CONFIRMATIONS = 10


class SpotChecks:
    """Takes a point's samples, and checks solves among them without changing their times.

    Where a check is negligible beside a solve, every sample is checked. Otherwise a checked solve
    is no sample, nor is the one after it, so they come at ever longer intervals.
    """

    def __init__(self, runner: Runner, timed: Callable[[], Timing]) -> None:
        self._runner, self._timed = runner, timed
        self._count = self._taken = 0
        # A lone sample lies between two other checks already.
        is_lone = runner.protocol.samples == 1 and not runner.task.screening
        self._next_at = 1 if runner.can_check and not is_lone else math.inf
        self._share = 1 / runner.task.visit.planned
        self._checks_every_sample = runner.checks_every_solve
        self._quickest = self._overhead = self._cost = math.inf

    def sample(self) -> Timing:
        self._taken += 1
        if self._checks_every_sample and self._count < self._share * WANTED:
            return self._checked()
        if self._taken >= self._next_at:
            timing = self._checked()
            self._next_at = math.inf if self._runner.task.screening else 2 * self._taken
            enough = min(NEGLIGIBLE_SECONDS, NEGLIGIBLE_RATIO * self._overhead)
            self._checks_every_sample = self._checks_every_sample or timing.host_time >= enough
            if self._checks_every_sample:
                return timing
            self._timed()
        return self._timed()

    def _checked(self) -> Timing:
        started = time.perf_counter()
        timing = self._runner.checked_sample()
        seconds = time.perf_counter() - started
        self._count += 1
        self._cost = min(self._cost, seconds)
        self._is_slowed_by_the_host = timing.timer != cupti.TIMER
        self._overhead = min(self._overhead, seconds - timing.host_time)
        self._quickest = self._quickest if timing.fault else min(self._quickest, timing.time)
        return timing

    def complete(self) -> None:
        """Check the rest of the round's share, if that takes no longer than sampling may."""
        protocol, share = self._runner.protocol, self._share
        if protocol.samples is None:
            affordable = int(share * SHARE_FOR_MORE * protocol.budget / self._cost)
            wanted = max(share * WANTED, min(share * MOST, self._count + affordable))
        else:
            wanted = share * min(WANTED, protocol.samples)
        lacking = math.ceil(wanted) - self._count
        if lacking * self._cost <= share * max(LEAST_ALLOWANCE, protocol.budget):
            for _ in range(lacking):
                self._checked()

    def refuse_skipped_work(self, median: float) -> None:
        """Raise if solves are quick only while their outputs hold the answer already."""

        def is_far_quicker(sample: float, checked: float) -> bool:
            slack = FAR_QUICKER_SECONDS + self._overhead * self._is_slowed_by_the_host
            return FAR_QUICKER * sample + slack < checked

        if not self._count or not is_far_quicker(median, self._quickest):
            return
        pairs = ((self._timed().time, self._checked().time) for _ in range(CONFIRMATIONS))
        if all(is_far_quicker(*pair) for pair in pairs):
            raise PointError(
                Status.WRONG,
                f"Samples take {readable(median, 's')}, but every solve that was checked took "
                f"{readable(self._quickest, 's')} or more. It skips work when it is repeated, or "
                "when its outputs are there already. Have every solve do all of it.",
            )
