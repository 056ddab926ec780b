"""From ranked measurements to a table: what each configuration needs, and which few to keep."""

import itertools
import json
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpubench.core.errors import GpubenchError
from gpubench.core.saved_parameters import to_saved
from gpubench.dispatch.choosing import Values, describe, holds, is_size, kind_of
from gpubench.dispatch.conditions import LIMITS, TRUE, Check, check_expression

# Up to this many sets of configurations are all tried. Beyond that, a local search picks one.
MOST_SETS = 20_000
# As logarithms of a slowdown: what is added to the worst measured one for a pair that was not
# measured, and what it costs to leave a problem with no configuration.
UNMEASURED, UNSERVED = math.log(2), 1000.0


@dataclass
class Case:
    """One problem on one device, or with None on all. Configurations go by their numbers.

    best: the best value of the metric.
    ratios: for each configuration that worked, best first, how many times worse it is; or NaN.
    parameters: the problem as `gb.run` takes it, which `problem` has flattened and as labels.
    sources: the digest of the source that each configuration ran.
    """

    device: str | None
    problem: dict[str, Any]
    best: float = math.nan
    ratios: dict[int, float] = field(default_factory=dict)
    failed: set[int] = field(default_factory=set)
    parameters: dict[str, Any] = field(default_factory=dict)
    sources: dict[int, str] = field(default_factory=dict)

    def loss(self, number: int) -> float | None:
        """How much worse a configuration is than the best, 0.05 for 5%."""
        return _or_none(self.ratios[number] - 1)


class Measurements:
    """All that is known of one workload's configurations."""

    def __init__(self) -> None:
        self.configurations: list[dict[str, Any]] = []
        self.cases: list[Case] = []
        self._numbers: dict[str, int] = {}
        # By configuration, kind of problem and device: each label, with its expression or check.
        self._conditions: dict[tuple[int, Any, str | None], dict[tuple[str, Any], None]] = {}

    @property
    def devices(self) -> list[str]:
        return sorted({case.device for case in self.cases if case.device is not None})

    def number(self, configuration: Values) -> int:
        key = str(to_saved(dict(sorted(configuration.items()))))
        if key not in self._numbers:
            self._numbers[key] = len(self.configurations)
            self.configurations.append(dict(configuration))
        return self._numbers[key]

    def require(self, number: int, case: Case, conditions: str, *, skip_lost: bool = False) -> None:
        """Add what `Rules.conditions` gave, now or before the results were saved.

        skip_lost: leave out those that have no expression.
        """
        checks, kind = getattr(conditions, "checks", {}), kind_of(case.problem)
        self._conditions.setdefault((number, kind, None), {})
        for label, expression in json.loads(conditions).items():
            key = (number, kind, case.device if label == LIMITS else None)
            known, rule = self._conditions.setdefault(key, {}), expression or checks.get(label)
            if expression and (label, rule) not in known:
                check_expression(expression, case.problem)
            if expression or not skip_lost:
                known[label, rule] = None

    def conditions(self, number: int, case: Case) -> list[tuple[str, str | Check | None]]:
        devices = self.devices if case.device is None else [case.device]
        keys = ((number, kind_of(case.problem), device) for device in (None, *devices))
        return [pair for key in keys for pair in self._conditions.get(key, ())]

    def is_ruled_out(self, number: int, case: Case) -> bool:
        rules = (rule for _, rule in self.conditions(number, case) if rule)
        return not all(r(case.problem) if callable(r) else holds(r, case.problem) for r in rules)

    def is_missing(self, number: int, case: Case) -> bool:
        """Whether a pair was not measured, and is known to keep the constraints."""
        if number in case.ratios or number in case.failed or self.is_ruled_out(number, case):
            return False
        if (rules := self._conditions.get((number, kind_of(case.problem), None))) is not None:
            return all(rule for _, rule in rules)
        # What a constraint says for another type of data, say, was never asked.
        keys = ((number, kind_of(each.problem), None) for each in self.cases)
        return not any(map(self._conditions.get, keys))

    def winners(self) -> list[int]:
        return list(dict.fromkeys(next(iter(case.ratios)) for case in self.cases if case.ratios))

    def fewest(self, count: int, among: Collection[int] | None = None) -> list[int]:
        """Up to `count` configurations, with the least geometric mean of the ratios."""
        if len(winners := self.winners()) <= count:
            return winners
        cases = [case for case in self.cases if case.ratios]
        numbers = sorted(among or {number for case in cases for number in case.ratios})
        costs = np.array([self._costs(case, numbers) for case in cases]).T
        if np.isnan(costs).any():
            raise GpubenchError(
                "The metric is zero or negative somewhere, so losses cannot be weighed against "
                "each other. Leave max_configs out, or rank by another metric."
            )
        return [numbers[row] for row in _cheapest_rows(costs, count)]

    def _costs(self, case: Case, numbers: Sequence[int]) -> list[float]:
        unmeasured = math.log(max(case.ratios.values())) + UNMEASURED

        def cost(number: int) -> float:
            if number in case.ratios:
                return math.log(case.ratios[number])
            cannot = number in case.failed or self.is_ruled_out(number, case)
            return UNSERVED if cannot else unmeasured

        return [cost(number) for number in numbers]

    def across_devices(self) -> list[Case]:
        """For each problem, the configurations that failed nowhere, by their mean ratio."""
        alike: dict[Any, list[Case]] = {}
        for case in self.cases:
            alike.setdefault(frozenset(case.problem.items()), []).append(case)
        merged = []
        for cases in alike.values():
            whole = Case(None, cases[0].problem, failed={n for c in cases for n in c.failed})
            numbers = [n for c in cases for n in c.ratios if n not in whole.failed]
            numbers = [n for n in dict.fromkeys(numbers) if not self.is_ruled_out(n, whole)]
            timed = [case for case in cases if case.ratios]
            means = np.mean([self._costs(case, numbers) for case in timed] or [[]], axis=0)
            for position in np.argsort(means, kind="stable"):
                is_known = all(numbers[position] in case.ratios for case in timed)
                whole.ratios[numbers[position]] = (
                    math.exp(means[position]) if is_known else math.nan
                )
            merged.append(whole)
        return merged

    def entries(self, kept: Collection[int] | None = None) -> tuple[dict[str, Any], dict[Any, Any]]:
        """A table's configurations and entries, and the checks behind each `lost` condition.

        The checks are by device, configuration and kind of problem.
        """
        cases = [*self.cases, *(self.across_devices() if len(self.devices) > 1 else ())]
        devices = [*self.devices, None]
        cases.sort(key=lambda case: (devices.index(case.device), _in_order(case.problem)))
        places = {number: place for place, number in enumerate(self.listed(cases, kept))}
        entries, checks = [], {}
        for case in cases:
            ranking = []
            for number in (number for number in case.ratios if number in places):
                rules = self.conditions(number, case)
                item = {"configuration": places[number], "loss": case.loss(number)}
                ranking.append(item | validity(rules))
                if "lost" in ranking[-1]:
                    checks[case.device, places[number], kind_of(case.problem)] = [
                        r for _, r in rules
                    ]
            failed = sorted(places[number] for number in case.failed if number in places)
            entry = {"device": case.device, "problem": case.problem, "best": _or_none(case.best)}
            entries.append(entry | {"ranking": ranking, "failed": failed})
        listed = [self.configurations[number] for number in places]
        return {"configurations": listed, "devices": self.devices, "entries": entries}, checks

    def listed(self, cases: Sequence[Case], kept: Collection[int] | None = None) -> list[int]:
        """The configurations that a table needs: the winners, then those that stand in for them."""
        ranked = [[n for n in case.ratios if kept is None or n in kept] for case in cases]
        useful = [self._useful(c, r, cases) for c, r in zip(cases, ranked, strict=True)]
        return list(dict.fromkeys(itertools.chain(*(each[:1] for each in useful), *useful)))

    def _useful(self, case: Case, ranked: Iterable[int], cases: Sequence[Case]) -> list[int]:
        """Less those that a better one would always come before."""
        neighbours = [each for each in cases if each.device == case.device and each.failed]
        useful: list[int] = []
        obstacles: list[set[Any]] = []
        for number in ranked:
            if set() in obstacles:
                break
            own: set[Any] = {r or (number,) for _, r in self.conditions(number, case) if r != TRUE}
            own |= {place for place, each in enumerate(neighbours) if number in each.failed}
            if not any(earlier <= own for earlier in obstacles):
                useful.append(number)
                obstacles.append(own)
        return useful


def validity(rules: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """The `valid_if` of all these conditions, and the labels of any that are `lost` from it."""
    if lost := [label for label, rule in rules if not isinstance(rule, str)]:
        return {"valid_if": None, "lost": list(dict.fromkeys(lost))}
    parts = list(dict.fromkeys(rule for _, rule in rules if rule != TRUE))
    bracketed = (f"({part})" if " or " in part and len(parts) > 1 else part for part in parts)
    return {"valid_if": " and ".join(bracketed) or TRUE}


def _in_order(problem: Values) -> tuple[str, list[Any]]:
    others = {name: value for name, value in problem.items() if not is_size(value)}
    return describe(others), [value for value in problem.values() if is_size(value)]


def _or_none(number: float) -> float | None:
    return None if math.isnan(number) else float(number)


def _cheapest_rows(costs: np.ndarray, count: int) -> list[int]:
    """The rows whose column-wise minimum has the least sum, without any that adds nothing."""

    def total(rows: Sequence[int]) -> float:
        return float(costs[list(rows)].min(axis=0, initial=math.inf).sum())

    def with_one_more(rows: list[int]) -> list[int]:
        so_far = costs[rows].min(axis=0, initial=math.inf)
        return [*rows, int(np.minimum(costs, so_far).sum(axis=1).argmin())]

    def improved(first: int) -> list[int]:
        rows = [first]
        while len(rows) < count:
            rows = with_one_more(rows)
        while True:
            swaps = (with_one_more(rows[:at] + rows[at + 1 :]) for at in range(count))
            if total(better := min(swaps, key=total)) >= total(rows):
                return rows
            rows = better

    front: list[int] = []  # the rows that no other beats or equals everywhere
    for row in np.argsort(costs.sum(axis=1), kind="stable").tolist():
        front += [row] * (not (costs[front] <= costs[row]).all(axis=1).any())
    costs, count = costs[front], min(count, len(front))
    if math.comb(len(front), count) <= MOST_SETS:
        chosen = list(min(itertools.combinations(range(len(front)), count), key=total))
    else:
        chosen = min(map(improved, {0, *costs.argmin(axis=0).tolist()}), key=total)
    for row in reversed(chosen.copy()):
        if total(rest := [each for each in chosen if each != row]) <= total(chosen):
            chosen = rest
    return [front[row] for row in dict.fromkeys(chosen)]
