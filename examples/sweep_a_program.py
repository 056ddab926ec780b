"""Sweep a C program over compile-time and run-time parameters, building it with make."""
# ruff: noqa: T201

from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import shortest_path

import gpubench as gb


def expected(n):
    i, j = np.indices((n, n))
    weights = np.where(i == j, 0, 1 + (31 * i * i + 17 * j * j + i * j) % 997)
    return {"total": int(shortest_path(weights, method="D").sum())}


paths = gb.Command(
    ["./paths", "{n}"],
    build=["make", "STRIP={STRIP}", "DISTANCE={DISTANCE}"],
    cwd=Path(__file__).parent / "shortest_paths",
    parse={"time": r"time: (\S+) ms", "total": r"total distance: (\d+)"},
    time_unit="ms",
    reference=expected,
    operations=lambda n: 2 * n**3,
)


def sweep(protocol=None):
    """Twelve points from four builds."""
    params = {"n": [64, 128, 256], "STRIP": [16, 256], "DISTANCE": ["short", "int"]}
    return gb.run(paths, params, protocol=protocol)


if __name__ == "__main__":
    ds = sweep()
    print(ds.gb.table(["time", "flops", "build_time"]).to_string())
    print(ds.gb.best(by="n"))
