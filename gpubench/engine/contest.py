"""One search on a device: screen many configurations, then measure the best again."""

import dataclasses
import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpubench.engine.metrics import by_probe
from gpubench.engine.objective import Objectives
from gpubench.engine.session import Session
from gpubench.model.metric import Metric
from gpubench.model.protocol import Protocol
from gpubench.model.readings import pooled_readings
from gpubench.model.record import Point, Record
from gpubench.model.statistics import Estimate, estimate
from gpubench.model.status import Status
from gpubench.results.measures import measures
from gpubench.results.ranking import non_dominated
from gpubench.search.driver import Driver

# Screening only has to rank roughly, since the finalists are measured properly.
SCREENING_BUDGET = 0.02
SCREENING_NOISE = 0.02
# A GPU stays warm between trials; a CPU's threads sleep through each build.
SCREENING_WARMUP = {"gpu": 0.0, "cpu": 0.005}
# A trial whose first samples are all this much slower than the best so far is dropped.
CLEAR_LOSS = 1.15
BUILDS_AHEAD = {"gpu": 512, "cpu": 32}
FINALISTS = 5
MOST_FRONT_FINALISTS = 10
ROUNDS = 3
# Of the protocol's budget. Taking turns spreads it over longer than a lone point's whole budget.
FINALIST_BUDGET = 0.4
# A lucky trial may lead once the finalists' luck is gone; it then gets a heat of its own.
MOST_HEATS = 3
TRANSFER_METRICS = ("wall_time", "upload_time", "download_time")


@dataclass
class Trial:
    """`step` counts the budget spent; it is NaN for a point refused before it was built."""

    point: Point
    record: Record
    step: float
    costs: tuple[float, ...]
    screened: tuple[Protocol, Record]  # as the journal has it
    note: str = ""
    is_finalist: bool = False
    rounds: list[Record] = field(default_factory=list)


@dataclass
class Judge:
    """Measures trials and puts a cost on them. A cost needs only the `deciding` metrics."""

    session: Session
    protocol: Protocol
    objectives: Objectives
    metrics: Sequence[Metric]
    deciding: Sequence[Metric]
    with_transfers: bool
    report: Callable[[], None]

    def costs(self, point: Point, record: Record) -> tuple[float, ...]:
        if record.status is not Status.OK:
            return (math.inf,) * len(self.objectives.metrics)
        return self.objectives.costs(measures(point, record, self.deciding)[0])

    def _probed(
        self,
        point: Point,
        protocol: Protocol,
        record: Record,
        metrics: Sequence[Metric],
        *,
        screening: bool,
        turn: int = 0,
    ) -> Record:
        passes = by_probe(metrics)
        return self.session.probe(
            point, protocol, record, passes, self.report, screening=screening, turn=turn
        )

    def screen(self, driver: Driver, point_at: Callable[[int], Point], trials: list[Trial]) -> None:
        """Run a search to its end, adding to `trials` as it goes."""
        waiting: deque[tuple[int, Point, Protocol, bool]] = deque()
        asked = step = 0
        fastest, kind = math.inf, point_at(0).device.kind
        while not (step and driver.expired):
            # A CPU builds a batch and then times it; a GPU is timed while its builds go on.
            room = BUILDS_AHEAD[kind] - len(waiting) if kind == "gpu" or not waiting else 0
            while room > 0 and (index := driver.ask()) is not None:
                point, protocol = point_at(index), self._screening(kind, is_first=not asked)
                counts = self.session.anticipate(point, protocol, not self.with_transfers)
                driver.total += not counts  # only valid points spend budget
                waiting.append((index, point, protocol, counts))
                asked, room = asked + counts, room - 1
            if not waiting:
                break
            index, point, protocol, counts = waiting.popleft()
            cutoff = CLEAR_LOSS * fastest if self.objectives.label == "time" else math.inf
            screening = not self.with_transfers
            record = self.session.measure(point, protocol, screening=screening, cutoff=cutoff)
            record = self._probed(point, protocol, record, self.deciding, screening=screening)
            step += counts
            spent, costs = step if counts else math.nan, self.costs(point, record)
            trials.append(Trial(point, record, spent, costs, (protocol, record)))
            driver.tell(index, trials[-1].costs)
            fastest = min(fastest, trials[-1].costs[0])
            self.report()
        self.session.dismiss_builders()

    def _screening(self, kind: str, *, is_first: bool) -> Protocol:
        given = self.protocol
        return dataclasses.replace(
            given,
            repeats=1,
            budget=min(given.budget, SCREENING_BUDGET),
            noise=max(given.noise, SCREENING_NOISE),
            warmup=given.warmup if is_first else min(given.warmup, SCREENING_WARMUP[kind]),
        )

    def hold_finals(self, trials: Sequence[Trial]) -> None:
        """Measure the leaders again in turns, so that drift and luck favour none of them."""
        for _ in range(MOST_HEATS):
            leaders, finalists = self._finalists(trials)
            if all(trial.rounds for trial in leaders):
                return
            before = [len(trial.rounds) for trial in finalists]
            for number, protocol in enumerate(self._rounds()):
                for trial in finalists if number % 2 == 0 else reversed(finalists):
                    self._measure_again(trial, protocol, number)
            for trial, start in zip(finalists, before, strict=True):
                record = pooled(trial.rounds[start:], self.protocol)
                trial.record = dataclasses.replace(
                    record,
                    build_time=trial.record.build_time,  # building again read the driver's cache
                    readings=trial.record.readings | record.readings,
                )
                trial.is_finalist = True
                trial.costs = self.costs(trial.point, trial.record)
            self.report()

    def read_other_metrics(self, trials: Sequence[Trial]) -> None:
        """Last of all, so that their passes neither warm the device nor spend a time budget."""
        for number, trial in enumerate(trials if by_probe(self.metrics) else ()):
            self.session.prober.stage = f"reading further metrics: {number:,} of {len(trials):,}"
            screening = not self.with_transfers
            probed = self._probed(trial.point, *trial.screened, self.metrics, screening=screening)
            readings = probed.readings | trial.record.readings
            trial.record = dataclasses.replace(trial.record, readings=readings)
            self.report()
        self.session.prober.stage = ""

    def _finalists(self, trials: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
        """Those that would win now, and those to measure again."""
        ranked = sorted((t for t in trials if max(t.costs) < math.inf), key=lambda t: t.costs)
        if len(self.objectives.metrics) == 1 or not ranked:
            return ranked[:1], ranked[:FINALISTS]
        front = np.flatnonzero(non_dominated(np.array([trial.costs for trial in ranked])))
        spread = np.linspace(0, len(front) - 1, min(len(front), MOST_FRONT_FINALISTS)).astype(int)
        chosen = [ranked[index] for index in front[spread]]
        return chosen, chosen

    def _rounds(self) -> list[Protocol]:
        """The rounds share one budget and warm-up, or the fixed number of samples."""
        given = self.protocol
        count = min(max(ROUNDS, given.repeats), given.samples or math.inf)
        shares = [
            (given.samples or 0) // count + (n < (given.samples or 0) % count)
            for n in range(int(count))
        ]
        return [
            dataclasses.replace(
                given,
                repeats=1,
                samples=int(share) or None,
                budget=FINALIST_BUDGET * given.budget / count,
                warmup=given.warmup / count,
            )
            for share in shares
        ]

    def _measure_again(self, trial: Trial, protocol: Protocol, number: int) -> None:
        if trial.rounds and trial.rounds[-1].status is not Status.OK:
            return
        point = dataclasses.replace(trial.point, repeat=number if self.protocol.repeats > 1 else 0)
        # One round's transfers are enough, unless they are what is being tuned.
        screening, turn = number > 0 and not self.with_transfers, 1 + len(trial.rounds)
        record = self.session.measure(point, protocol, screening=screening, turn=turn)
        trial.rounds.append(
            self._probed(point, protocol, record, self.deciding, screening=screening, turn=turn)
        )


def pooled(rounds: Sequence[Record], protocol: Protocol) -> Record:
    """One record for a finalist's rounds. A failure in any of them stands."""
    last = rounds[-1]
    if last.status is not Status.OK:
        return last
    samples = np.concatenate([record.samples for record in rounds]).tolist()
    time = estimate(samples)
    with_transfers = [record for record in rounds if not math.isnan(record.upload_time)]
    with_transfers = with_transfers or list(rounds)  # a function or a program has none
    return dataclasses.replace(
        rounds[0],
        readings=pooled_readings([record.readings for record in rounds]),
        samples=samples,
        time=time,
        converged=time.noise() <= protocol.noise,
        span_time=_widest([record.span_time for record in rounds]),
        wall_time=_widest([record.wall_time for record in with_transfers]),
        kernel_time={
            kernel: statistics.median(record.kernel_time.get(kernel, 0.0) for record in rounds)
            for kernel in last.kernel_time
        },
        upload_time=statistics.median(record.upload_time for record in with_transfers),
        download_time=statistics.median(record.download_time for record in with_transfers),
    )


def _widest(estimates: list[Estimate]) -> Estimate:
    if len(estimates) == 1:
        return estimates[0]
    median = statistics.median(each.median for each in estimates)
    return Estimate(median, np.nanmin(estimates), np.nanmax(estimates))
