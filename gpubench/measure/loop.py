"""The measuring loop: verify, warm up, sample until the stopping rule is met, verify again."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence

from gpubench.core.errors import PointError, Status
from gpubench.core.protocol import FEWEST_ROUNDS, Protocol, planned_rounds
from gpubench.core.record import BATCHES, WITHIN_RUN, Record, Round, estimate
from gpubench.measure.runner import Runner, Task, Timing, Visit
from gpubench.measure.spot_checks import SpotChecks

# A solve this many seconds and this many budgets long is measured once, while it is verified.
LONG_SOLVE = 10
# One of this many seconds warms itself up, so the solve that a later round verifies is a sample.
SELF_WARMING = 0.1
# Two to a batch, so that no single sample sets an end of the interval.
MIN_SAMPLES = 2 * BATCHES
# The fewest that give a usable interval, taken even when the budget is spent.
FEWEST_SAMPLES = 3
MAX_SAMPLES = 2000
# A burst that is over in a millisecond says nothing about drift.
MIN_SHARE_OF_BUDGET = 0.1
# Rounds leave the rest of the budget for making new buffers and checking them.
SAMPLING_SHARE = 0.6
# Later rounds find the device awake, and share this much of a warm-up to fill its caches again.
LATER_WARMUP = 0.5
CALIBRATIONS = 9
# Where Python and its libraries lie in memory makes a process slower or quicker for good, with a
# deviation of half this. A process for each round would cost a sweep more than all its rounds do.
PROCESS_BIAS = 0.028
# Estimating costs time, so it is done only after the samples have grown by this factor.
CHECK_GROWTH = 1.25
# Impossible timestamps are given up on once they outnumber the good ones by this many.
MAX_REFUSED = 10
# Below this multiple of an empty launch, over a tenth of the reading may be the timer's own.
NEAR_FLOOR = 10


def measure(runner: Runner) -> Record:
    """The record of one round of a point that is `ok`. Any other ends in a `PointError`."""
    task, protocol, samples = runner.task, runner.protocol, Samples()
    first, runner.has_solved = runner.verify(), True
    if first and _is_the_only_sample(first, task):
        samples.add(first)
        seconds, calibration = first.host_time, _calibration(runner)
    else:
        checks = SpotChecks(runner, runner.sampler())
        share = LATER_WARMUP / task.visit.planned if task.visit.number else 1
        warm_at = time.perf_counter() + share * protocol.warmup - runner.warmed_for
        while time.perf_counter() < warm_at:
            checks.sample()
        rule, started = StoppingRule(protocol, task.cutoff, task.visit), time.perf_counter()
        while not rule.finished(samples.times, seconds := time.perf_counter() - started):
            samples.add(checks.sample())
        median, calibration = statistics.median(samples.times), _calibration(runner)
        if not task.screening:
            checks.complete()
        if not task.is_brief:
            checks.refuse_skipped_work(median)
            runner.verify_again()
        if not task.visit.number:
            runner.verify_on_other_inputs(median)
    record = samples.record(protocol, runner.timer_floor)
    fastest = min(samples.times)
    record.rounds = [Round(len(samples.times), record.time.median, fastest, calibration, seconds)]
    if runner.works_in == "process" and runner.device.kind == "cpu":
        record.process_bias = PROCESS_BIAS / math.sqrt(task.visit.processes)
    runner.conclude(record)
    return record


def _calibration(runner: Runner) -> float:
    """Other programs share a CPU's cores, so fixed work tells a slower machine from slower code."""
    if runner.task.visit.planned == 1 or runner.device.kind != "cpu":
        return math.nan
    return statistics.median(runner.time_fixed_work() for _ in range(CALIBRATIONS))


def _is_the_only_sample(timing: Timing, task: Task) -> bool:
    if timing.fault:
        return False
    if task.visit.number:
        return task.visit.samples == 1 and timing.host_time > SELF_WARMING
    return _is_long(timing.host_time, task.protocol)


def _is_long(seconds: float, protocol: Protocol) -> bool:
    return protocol.samples in (None, 1) and seconds > LONG_SOLVE * max(1, protocol.budget)


def wants_another_round(rounds: Sequence[Round], protocol: Protocol) -> bool:
    """Unless their number or that of the samples is fixed, slow solves get fewer rounds."""
    if len(rounds) >= planned_rounds(protocol):
        return False
    if protocol.rounds or protocol.samples:
        return True
    if len(rounds) < FEWEST_ROUNDS:
        return not (rounds[0].samples == 1 and _is_long(rounds[0].seconds, protocol))
    # All of a later round counts, or new buffers could cost more than the samples do.
    spent = rounds[0].seconds + sum(each.took for each in rounds[1:])
    return spent + rounds[-1].took / 2 < protocol.budget


class StoppingRule:
    """Stops on a tight interval, a spent budget, or samples that all lie above `cutoff`.

    A point's first round has its share of every limit. The others take as many samples as it did,
    or the disturbed ones would take the most and outweigh the rest.
    """

    def __init__(
        self, protocol: Protocol, cutoff: float = math.inf, visit: Visit | None = None
    ) -> None:
        visit = visit or Visit()
        self._noise, self._cutoff = protocol.noise, cutoff
        self._share = SAMPLING_SHARE / visit.planned if visit.planned > 1 else 1
        self._budget, self._fixed = self._share * protocol.budget, visit.samples
        if protocol.samples:
            self._fixed = len(range(visit.number, protocol.samples, visit.planned)) or visit.samples
        self._next_check = max(FEWEST_SAMPLES, self._share * MIN_SAMPLES)

    def finished(self, samples: Sequence[float], elapsed: float) -> bool:
        count = len(samples)
        if self._fixed:
            return count >= self._fixed
        if count < self._share * FEWEST_SAMPLES:
            return False
        if count == FEWEST_SAMPLES and min(samples) > self._cutoff:
            return True
        if count >= int(self._share * MAX_SAMPLES) or elapsed >= self._budget:
            return True
        if count < self._next_check or elapsed < MIN_SHARE_OF_BUDGET * self._budget:
            return False
        self._next_check = count * CHECK_GROWTH
        return estimate(samples).noise() <= self._noise


class Samples:
    """The timings of one point, less those that cannot be true."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self._spans: list[float] = []
        self._host_times: list[float] = []
        self._kernel_times: dict[str, list[float]] = defaultdict(list)
        self._launches: dict[str, list[int]] = defaultdict(list)
        self._refused = 0
        self._fault = self._timer = ""

    def add(self, timing: Timing) -> None:
        if timing.fault:
            self._refused, self._fault = self._refused + 1, timing.fault
            if self._refused >= MAX_REFUSED + len(self.times):
                raise PointError(Status.LAUNCH_FAILED, f"Nothing can be timed: {timing.fault}.")
            return
        self._timer = timing.timer
        self.times.append(timing.time)
        self._spans.append(timing.span)
        self._host_times.append(timing.host_time)
        for kernel, seconds in timing.kernel_times.items():
            self._kernel_times[kernel].append(seconds)
            self._launches[kernel].append(timing.launches[kernel])

    def record(self, protocol: Protocol, timer_floor: float) -> Record:
        median = estimate(self.times)
        launches = {kernel: statistics.median_low(v) for kernel, v in self._launches.items()}
        floor = timer_floor * max(1, sum(launches.values()))
        return Record(
            status=Status.OK,
            message=f"{self._refused} samples were refused: {self._fault}." * bool(self._refused),
            timer=self._timer,
            samples=self.times,
            interval_kind=WITHIN_RUN if len(self.times) > 1 else "",
            time=median,
            span_time=estimate(self._spans),
            wall_time=estimate(self._host_times),
            kernel_time={kernel: statistics.median(v) for kernel, v in self._kernel_times.items()},
            launches=launches,
            converged=median.noise() <= protocol.noise,
            timer_floor=timer_floor,
            near_timer_floor=median.median < NEAR_FLOOR * floor,
        )
