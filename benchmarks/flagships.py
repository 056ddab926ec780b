"""The beamformer and Floyd-Warshall against their targets: on a GPU, or on the CPU beside scipy."""

import argparse
import statistics
import time

import numpy as np
from scipy.sparse.csgraph import floyd_warshall

import gpubench as gb

TURNS = 5


def report(title, ds, metric, target):
    (row,) = ds.gb.table(["time", metric]).to_dict("records")
    assert row["verified"], row["message"]
    value, low, high = (row[metric + end] / 1e12 for end in ("", "_low", "_high"))
    print(
        f"{title:28} {row['time'] * 1e3:7.3f} ms  {value:6.1f} T{ds[metric].units} "
        f"({low:.1f} to {high:.1f}), target {target}"
    )


def on_the_gpu():
    beams = gb.run(
        "beamformer", {"problem_size": "huge", "variant": ["tensor", "dp4a"]}, device="gpu"
    )
    print(beams.device.item())
    report("beamformer, tensor cores", beams.sel(variant="tensor"), "flops", 300)
    report("beamformer, dp4a", beams.sel(variant="dp4a"), "flops", 90)
    paths = gb.run("floyd_warshall", {"n": 8192}, device="gpu")
    report("floyd_warshall, n = 8192", paths, "update_rate", 8)
    print(f"{'  first start to last end':28} {paths.span_time.item() * 1e3:7.3f} ms")


def on_the_cpu(n=1200):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["gpu", "cpu"])
    {"gpu": on_the_gpu, "cpu": on_the_cpu}[parser.parse_args().kind]()
