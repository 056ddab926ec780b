"""Whether default runs agree: their intervals, and the verdicts between any two of them.

One process after another runs the applications as a sweep, then each as a run of one point,
and then a kernel and a function with their usual arithmetic and with more.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from comparison import SIZES, function, kernel

import gpubench as gb

APPLICATIONS = {
    "cpu": ["gemm", "fft", "csr", "srad", "lud", "nw", "kmeans"],
    "gpu": ["gemm", "lud", "nw", "swat", "nqueens", "tdm", "bfs"],
}
MORE_WORK = {"cpu": 1.25, "gpu": 1.05}
LONG_KERNEL = 1e-4


def record(folder, device, size):
    """What one process does."""

    def run(what, params):
        ds = gb.run(what, params, device=device, progress=False)
        assert (ds.status == "ok").all(), ds.message.values
        return ds

    kind = run(kernel("cpu"), {"n": 256}).device_kind.item()
    apps, preset = APPLICATIONS[kind], {"problem_size": size}
    results = {
        "applications in one sweep": run(apps, preset),
        "applications, a run each": gb.combine([run(app, preset) for app in apps]),
    }
    for make in (kernel, function) if kind == "cpu" else (kernel,):
        for label, work in (("", 1), (", with more work", MORE_WORK[kind])):
            runs = [run(make(kind, work), {"n": n}) for n in SIZES[kind]]
            results[f"a {make.__name__}, a run a size{label}"] = gb.combine(runs)
    for title, ds in results.items():
        gb.save(ds, Path(folder, f"{title}.nc"))


def verdicts(olds, news):
    """Over every pair of different processes."""
    found = Counter()
    pairing = itertools.combinations if olds is news else itertools.permutations
    for a, b in pairing(range(len(olds)), 2):
        found.update(gb.compare(olds[a], news[b]).verdict.values.ravel())
    return {name: found[name] / found.total() for name in ("slower", "faster", "same")}


def describe(title, runs, heavier):
    time, low, high = (
        np.array([ds[name] for ds in runs]) for name in ("time", "time_low", "time_high")
    )
    overall = np.median(time, axis=0)
    holds = (low <= overall) & (overall <= high)
    half_width = np.median(((high - low) / 2 / time)[:, overall >= LONG_KERNEL])
    unchanged = verdicts(runs, runs)
    more = f"{verdicts(runs, heavier)['slower']:12.1%}" if heavier else ""
    print(
        f"{title:28}{holds.size:7}{holds.mean():8.1%}{half_width:12.1%}"
        f"{unchanged['slower'] + unchanged['faster']:13.1%}{unchanged['same']:8.1%}{more}"
    )


def report(folders):
    warnings.simplefilter("ignore", gb.GpubenchWarning)
    titles = sorted(path.stem for path in folders[0].glob("*.nc"))
    runs = {title: [gb.load(folder / f"{title}.nc") for folder in folders] for title in titles}
    print(f"{runs[titles[0]][0].device.item()}, {len(folders)} processes")
    print(f"{'':28} points   holds  half-width  false alarm    same  more work is slower")
    for title in (title for title in titles if "more work" not in title):
        describe(title, runs[title], runs.get(f"{title}, with more work"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", default="medium")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--keep", type=Path, help="a folder for the results, which are added to")
    parser.add_argument("--record", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        return record(options.record, options.device, options.size)
    with tempfile.TemporaryDirectory() as temporary:
        root, end = options.keep or Path(temporary), time.monotonic() + 60 * options.minutes
        root.mkdir(exist_ok=True)
        while time.monotonic() < end:
            own = ["--record", tempfile.mkdtemp(dir=root)]
            subprocess.run([sys.executable, __file__, *sys.argv[1:], *own], check=True)
        report(sorted(root.iterdir()))


if __name__ == "__main__":
    main()
