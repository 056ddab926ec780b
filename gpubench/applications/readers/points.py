"""Points, a row each: arrays, data frames, `.npy` files or tables."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.readers.files import is_path, reading
from gpubench.applications.readers.tables import holds_numbers, numbers, read_table

FORM = "a table of points"
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def read_points(name: str, value: Any) -> np.ndarray:
    """(points, features) float32. A table's columns of text and a nameless index are left out."""
    if not is_path(value) or Path(value).suffix.lower() == ".npy":
        return read_array(name, value, np.float32, ndim=2)
    table = read_table(value, FORM)
    with reading(value, FORM):
        features = [column for column in table if column != "" and holds_numbers(table[column])]
        if not features:
            raise ValueError("it has no column of numbers")
        if _SUMMARY.fullmatch(label := table.iloc[-1, 0]):
            raise ValueError(f"line {table.index[-1]}, {label!r}, looks like no point; remove it")
        return read_array(name, numbers(table[features]), np.float32, ndim=2)
