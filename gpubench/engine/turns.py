"""Two versions of a job, measured in turns until each point's verdict is decided."""

import math
from typing import Any

from gpubench.core.errors import Status
from gpubench.core.protocol import Protocol
from gpubench.core.record import Record
from gpubench.engine.request import Request
from gpubench.engine.sweep import Sweep, grouped
from gpubench.results import ratios

# Turns are this share of the protocol's budget. Many short ones are worth more than a few long.
TURNS_IN_BUDGET = 30
# Every turn checks two solves, so that these check as many as a sweep does.
FEWEST_TURNS = 8
MOST_TURNS = 2000


class Turns(Sweep):
    """A sweep of two entries, whose rounds go on until they decide or `budget` seconds are spent.

    A point with no partner on its device is measured as in any sweep.
    """

    def __init__(
        self, request: Request, protocol: Protocol, threshold: float, budget: float
    ) -> None:
        super().__init__(request, protocol, ())
        self._threshold, self._budget = threshold, budget
        valid = (index for index, point in enumerate(self._points) if point.objection is None)
        self._pairs = [pair for pair in grouped(valid, self._neighbours) if len(pair) == 2]
        self._pair_of = {index: pair for pair in self._pairs for index in pair}
        self._planned = protocol.rounds or min(TURNS_IN_BUDGET, protocol.samples or TURNS_IN_BUDGET)

    @property
    def pairs(self) -> int:
        return len(self._pairs)

    def _neighbours(self, index: int) -> Any:
        labels = self._points[index].labels
        swept = (labels.get(name) for name in self._dimensions if name != "variant")
        return *super()._neighbours(index)[:3], self._data_of(self._points[index]), tuple(swept)

    def _ends_batch(self, last: int, following: int, fullness: float) -> bool:
        is_partner = following in self._pair_of.get(last, ())
        return not is_partner and super()._ends_batch(last, following, fullness)

    def _wants_another_round(self, index: int) -> bool:
        return index in self._pair_of or super()._wants_another_round(index)

    def _due(self, batch: set[int], count: int) -> list[int]:
        for index in [index for index in self._rounds if index in batch and index in self._pair_of]:
            pair = self._pair_of[index]
            if index in self._rounds and self._is_over(pair):
                for each in self._rounds.keys() & pair:
                    self._finish(each)
        return [index for index in self._rounds if index in batch]

    def _is_over(self, pair: list[int]) -> bool:
        if any(self._records[index].status is not Status.PENDING for index in pair):  # one failed
            return True
        sides = [self._rounds_of(index) for index in pair]
        found = ratios.turns(*(_readings(self._rounds[index]) for index in pair))
        if not found:
            return min(map(len, sides)) >= MOST_TURNS
        # The first round is mostly building and checking.
        spent = sum(each.took for side in sides for each in side[1:][-len(found) :])
        if spent >= self._budget or len(found) >= MOST_TURNS:
            return True
        ratio = ratios.ratio_in_turns(found, self.pairs)
        return len(found) >= FEWEST_TURNS and ratios.is_decided(ratio, self._threshold)

    def _processes(self, index: int) -> float:
        """More turns do not lessen what one process adds to them all, so it is replaced."""
        is_biased = any(record.process_bias for record in self._rounds.get(index, ())[:1])
        return max(1.0, is_biased * (len(self._rounds_of(index)) + 1) / FEWEST_TURNS)

    def _stage(self, count: int) -> str:
        return f"turn {count + 1}, with {len(self._rounds) // 2:,} undecided" * bool(count)


def _readings(records: list[Record]) -> list[ratios.Reading]:
    return [
        ratios.Reading(math.log(r.median), math.log(r.fastest), 0, r.moment, record.process_bias)
        for record in records
        for r in record.rounds
    ]
