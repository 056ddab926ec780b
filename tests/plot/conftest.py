import itertools

import pandas as pd
import pytest
from matplotlib.text import Text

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


@pytest.fixture(scope="session")
def h100():
    return gb.recorded("h100_suite").sel(app=["beamformer", "bfs", "gemm", "peak", "stream"])


@pytest.fixture(scope="session")
def cpu():
    return gb.recorded("cpu_suite").sel(app=["beamformer", "bfs", "gemm", "peak", "stream"])


@pytest.fixture(scope="session")
def ladder():
    return gb.recorded("h100_floyd_warshall")


@pytest.fixture(scope="session")
def words():
    """All the text of a figure, on one line."""

    def read(figure):
        return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())

    return read


@pytest.fixture(scope="session")
def made(recorded):
    """Like `recorded`, with `n` a problem parameter, and `work` the count of operations."""

    def load(rows, labelled=False):
        frame = pd.DataFrame(rows)
        ds = recorded(frame.drop(columns="work", errors="ignore"))
        if "work" in frame:
            ds["operations"] = ds.operations.copy(data=frame["work"].to_numpy(float))
        ds["n"].attrs["role"] = "problem"
        if labelled:
            ds["variant"].attrs["role"] = "label"
        return ds

    return load


@pytest.fixture(scope="session")
def crashed():
    """A copy of a grid in which the points with these labels crashed."""

    def spoil(ds, **labels):
        ds = ds.copy(deep=True)
        ds.status.loc[labels] = "crashed"
        for name in ("time", "time_low", "time_high", "flops", "bandwidth"):
            ds[name].loc[labels] = float("nan")
        return ds

    return spoil
