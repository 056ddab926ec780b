import itertools

import pandas as pd
import pytest

import gpubench as gb


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Makes results from rows of parameters, `time_ms` and perhaps `status` and `device`."""
    path = tmp_path_factory.mktemp("recorded") / "rows.csv"

    def load(rows):
        pd.DataFrame(rows).to_csv(path, index=False)
        return gb.load(path)

    return load


@pytest.fixture(scope="session")
def space(recorded):
    """log2 of the time is 3 A + B, so A has 90% of its variance, B 10% and C none."""
    points = itertools.product(range(4), range(4), range(6))
    return recorded([{"A": a, "B": b, "C": c, "time_ms": 2 ** (3 * a + b)} for a, b, c in points])
