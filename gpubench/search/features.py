"""Turns points into numbers that a model can use, from their values alone."""

import math
import numbers
from typing import Any

import numpy as np

from gpubench.model.space import Space

# With more values than this, a parameter's values are not told apart one by one.
MOST_CATEGORIES = 64
# What each kind of feature weighs before there is evidence: smooth trends count the most.
PRIOR_WEIGHTS = {"rank": 0.3, "product": 0.3, "flag": 0.1, "power": 0.05, "category": 0.05}


def is_numeric(values: tuple) -> bool:
    """Whether all values are numbers that a float can hold."""
    return all(isinstance(each, numbers.Real) and math.isfinite(_float(each)) for each in values)


def _float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf


def ranks(values: tuple) -> np.ndarray:
    """Each value's place: by size for numbers, otherwise as given."""
    if not is_numeric(values):
        return np.arange(len(values))
    return np.argsort(np.argsort(np.array(values, dtype=float)))


def _is_power_of_two(value: Any) -> bool:
    return value > 0 and math.frexp(value)[0] == 0.5


class Features:
    """Coordinates for points. Columns come in groups, and a model gives each group one weight.

    A parameter has up to three: its rank, which value it is, and whether that is a power of two.
    One more is the product of all sizes, on which the use of a device's resources tends to depend.
    """

    def __init__(self, space: Space) -> None:
        self._codes = space.codes
        self._tables: dict[int, np.ndarray] = {}
        self._logs: dict[int, np.ndarray] = {}
        kinds: list[str] = []
        widths = []
        for axis, values in enumerate(space.values.values()):
            if len(values) > 1:
                groups = _describe(values)
                self._tables[axis] = np.hstack(list(groups.values()))
                kinds += groups
                widths += [table.shape[1] for table in groups.values()]
            if len(values) > 2 and is_numeric(values) and min(values) > 0:
                logs = np.log(np.array(values, dtype=float))
                self._logs[axis] = logs - logs.mean()
        spread = np.std(self._log_product(self._codes[:: 1 + len(space) // 5000]))
        self._product_span = max(math.sqrt(12) * spread, 0.5)  # as if evenly spread
        self.groups = np.repeat(np.arange(len(widths) + 1), [*widths, 1])
        self.prior = np.array([PRIOR_WEIGHTS[kind] for kind in (*kinds, "product")])

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        codes = self._codes[indices]
        own = [table[codes[:, axis]] for axis, table in self._tables.items()]
        return np.column_stack([*own, self._log_product(codes) / self._product_span])

    def _log_product(self, codes: np.ndarray) -> np.ndarray:
        logs = (table[codes[:, axis]] for axis, table in self._logs.items())
        return sum(logs, np.zeros(len(codes)))


def _describe(values: tuple) -> dict[str, np.ndarray]:
    count, numeric = len(values), is_numeric(values)
    rank = (ranks(values) / (count - 1))[:, None]
    if count == 2:
        return {"flag": rank}
    groups = {}
    if numeric or count > MOST_CATEGORIES:
        groups["rank"] = rank
    if count <= MOST_CATEGORIES:
        groups["category" if numeric else "flag"] = np.eye(count) / math.sqrt(2)
    if numeric and 0 < sum(powers := list(map(_is_power_of_two, values))) < count:
        groups["power"] = np.array(powers, dtype=float)[:, None]
    return groups
