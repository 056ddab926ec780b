"""Evaluating a search's trials: their costs, and the finals, which measure the best again."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpubench.core.errors import Status
from gpubench.core.metric import Metric
from gpubench.core.protocol import Protocol
from gpubench.core.record import DEVICE_ID, DRIVER, Readings, Record
from gpubench.core.rounds import pooled
from gpubench.engine.executor import Origin, origin
from gpubench.engine.metrics import by_probe
from gpubench.engine.scheduler import Scheduler
from gpubench.engine.session import Session
from gpubench.results.assembly import measures
from gpubench.results.ranking import non_dominated
from gpubench.results.rivals import input_groups
from gpubench.tuning.objective import Objectives
from gpubench.workloads.base import Point

FINALISTS = 5
# The best of a slower card may be the best of all, so this many cards' winners join them.
MOST_CARD_WINNERS = 7
MOST_FRONT_FINALISTS = 10
ROUNDS = 3
# Of the protocol's budget. Taking turns spreads it over longer than a lone point's whole budget.
FINALIST_BUDGET = 0.4
# A lucky trial may lead once the finalists' luck is gone; the finals are then held again.
MOST_FINALS = 3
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
class Evaluator:
    """Measures trials and puts a cost on them. A cost needs only the `deciding` metrics."""

    scheduler: Scheduler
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

    def probed(
        self,
        session: Session,
        point: Point,
        protocol: Protocol,
        record: Record,
        metrics: Sequence[Metric],
        *,
        screening: bool,
        turn: int = 0,
    ) -> Record:
        passes = by_probe(metrics)
        return session.probe(
            point, protocol, record, passes, self.report, screening=screening, turn=turn
        )

    def queue_finals(self, trials: Sequence[Trial]) -> None:
        """Trials with the same inputs have theirs together.

        They are held on one device: the leader's, which is likely the quickest of its model.
        """
        timed = [trial for trial in trials if trial.record.status is Status.OK]
        groups = input_groups([trial.record.inputs_summary for trial in timed])
        for number in dict.fromkeys(groups):
            self._queue_finals(
                [t for t, group in zip(timed, groups, strict=True) if group == number]
            )

    def _queue_finals(self, trials: Sequence[Trial]) -> None:
        leaders, _ = self._finalists(trials)
        for leader in leaders[:1]:
            finals = functools.partial(self._hold_finals, trials)
            self.scheduler.add(
                {trial.point.device.name for trial in trials},
                functools.partial(Session.on_one_device, work=finals),
                device=self.scheduler.device_of(leader.point, leader.record),
                first=True,
            )

    def _hold_finals(self, trials: Sequence[Trial], session: Session) -> None:
        """Measure the leaders again in turns, so that drift and luck favour none of them."""
        for trial in (trial for trial in trials if trial.rounds):  # from a device that was lost
            trial.record, trial.rounds, trial.is_finalist = trial.screened[1], [], False
            trial.costs = self.costs(trial.point, trial.record)
        session.stop_compiling()
        attempt = 0
        while attempt < MOST_FINALS:
            leaders, finalists = self._finalists(trials, with_card_winners=not attempt)
            if all(trial.rounds for trial in leaders):
                return
            before = [len(trial.rounds) for trial in finalists]
            for number, protocol in enumerate(self._rounds()):
                for trial in finalists if number % 2 == 0 else reversed(finalists):
                    self._measure_again(session, trial, protocol, number)
            for trial, start in zip(finalists, before, strict=True):
                record = pooled(trial.rounds[start:], self.protocol, for_ranking=True)
                trial.record = dataclasses.replace(
                    record,
                    build_time=trial.record.build_time,  # building again read the driver's cache
                    readings=_without_origin(trial.record.readings) | record.readings,
                )
                trial.is_finalist = True
                trial.costs = self.costs(trial.point, trial.record)
            # Finals check more than screening does, so they go on while they find wrong ones.
            attempt += all(trial.record.status is Status.OK for trial in finalists)
            self.report()

    def read_other_metrics(self, trials: Sequence[Trial]) -> None:
        """Last of all, so that their passes neither warm the device nor spend a time budget."""
        probing, passes, read = self.scheduler.state.probing, by_probe(self.metrics), set[int]()

        def complete(trial: Trial, session: Session) -> None:
            probing.stage = f"reading further metrics: {len(read):,} of {len(trials):,}"
            protocol, screened = trial.screened
            so_far = _without_origin(screened.readings) | trial.record.readings
            timed = dataclasses.replace(trial.record, readings=so_far)
            session.warn_if_timed_elsewhere(trial.point, timed, passes)
            screening = not self.with_transfers
            probed = self.probed(
                session, trial.point, protocol, screened, self.metrics, screening=screening
            )
            readings = _without_origin(probed.readings) | trial.record.readings
            trial.record = dataclasses.replace(trial.record, readings=readings)
            read.add(id(trial))
            self.report()

        for trial in trials if passes else ():
            device = self.scheduler.device_of(trial.point, trial.record)
            self.scheduler.add(
                [trial.point.device.name], functools.partial(complete, trial), device=device
            )
        self.scheduler.run_all(self.report)
        probing.stage = ""

    def _finalists(
        self, trials: Sequence[Trial], *, with_card_winners: bool = False
    ) -> tuple[list[Trial], list[Trial]]:
        """Those that would win now, and those to measure again."""
        ranked = sorted((t for t in trials if max(t.costs) < math.inf), key=lambda t: t.costs)
        ranked = [trial for trial in ranked if trial.record.check != "none"] or ranked
        if len(self.objectives.metrics) == 1 or not ranked:
            return ranked[:1], ranked[:FINALISTS] + _card_winners(ranked) * with_card_winners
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

    def _measure_again(
        self, session: Session, trial: Trial, protocol: Protocol, number: int
    ) -> None:
        if trial.rounds and trial.rounds[-1].status is not Status.OK:
            return
        point = dataclasses.replace(trial.point, repeat=number if self.protocol.repeats > 1 else 0)
        # One round's transfers are enough, unless they are what is being tuned.
        screening, turn = number > 0 and not self.with_transfers, 1 + len(trial.rounds)
        record = session.measure(point, protocol, screening=screening, turn=turn)
        trial.rounds.append(
            self.probed(
                session, point, protocol, record, self.deciding, screening=screening, turn=turn
            )
        )


def _card_winners(ranked: Sequence[Trial]) -> list[Trial]:
    """The best of each card that has no finalist."""
    best: dict[tuple[str, Origin], int] = {}
    for place, trial in enumerate(ranked):
        best.setdefault((trial.point.device.name, origin(trial.point, trial.record)), place)
    is_spread = len(best) > len({label for label, _ in best})
    places = [place for place in best.values() if place >= FINALISTS and is_spread]
    return [ranked[place] for place in places[:MOST_CARD_WINNERS]]


def _without_origin(readings: Readings) -> Readings:
    """For those of screening, which may have been another card's."""
    notes = {name: note for name, note in readings.notes.items() if name not in (DEVICE_ID, DRIVER)}
    return dataclasses.replace(readings, notes=notes)
