"""Floyd-Warshall on the CPU, beside scipy's."""

import statistics
import time

import numpy as np
from scipy.sparse.csgraph import floyd_warshall

import gpubench as gb

TURNS = 5


def main(n=1200):
    """On the study's dense kind of graph: scipy skips unreachable pairs, and would do less work."""
    rng = np.random.default_rng(0)
    graph = rng.integers(1, 21, (n, n)) * (rng.random((n, n)) < 0.61)
    ours, theirs = [], []
    for _ in range(TURNS):
        ours.append(gb.run("floyd_warshall", inputs={"graph": graph}, device="cpu"))
        assert ours[-1].verified
        started = time.perf_counter()
        floyd_warshall(graph)
        theirs.append(time.perf_counter() - started)
    scipy_time = statistics.median(theirs)
    print(f"{ours[0].device.item()}, n = {n}, medians of {TURNS} turns; scipy {scipy_time:.3f} s")
    for name in ("time", "wall_time"):
        seconds = statistics.median(ds[name].item() for ds in ours)
        print(f"{name:10} {seconds:.4f} s, {scipy_time / seconds:.1f} times as fast (target 10)")


if __name__ == "__main__":
    main()
