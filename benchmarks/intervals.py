"""How honest the intervals are: the same kernel, measured many times over in one sweep.

Shown beside the textbook interval of the median, from the same samples.
"""

import argparse
import itertools

import numpy as np
from scipy.stats import quantile_test

import gpubench as gb

MEASUREMENTS = 24


def describe(title, medians, intervals):
    low, high = np.transpose(intervals)
    overall = np.median(medians)
    holding = np.mean((low <= overall) & (overall <= high))
    pairs = list(itertools.combinations(intervals, 2))
    agreeing = sum(a[0] <= b[1] and b[0] <= a[1] for a, b in pairs) / len(pairs)
    print(
        f"  {title:22} holds the overall median {holding:4.0%}, "
        f"pairs overlap {agreeing:4.0%}, half-width {np.median((high - low) / 2 / medians):5.1%}"
    )


def study(size, device):
    copies = {f"copy {number}": "floyd_warshall" for number in range(MEASUREMENTS)}
    ds = gb.run(copies, {"problem_size": size}, device=device, protocol=gb.Protocol(repeats=3))
    once = ds.sel(repeat=0)
    print(f"floyd_warshall {size} on {ds.device.item()}, {MEASUREMENTS} times")
    rows = (row[~np.isnan(row)] for row in once.time_samples.values)
    describe("textbook", once.time.values, [quantile_test(r).confidence_interval() for r in rows])
    for title, table in {
        "gpubench": once.gb.table(),
        "gpubench, repeats=3": ds.gb.table(pooled=True),
    }.items():
        describe(title, table.time.to_numpy(), table[["time_low", "time_high"]].to_numpy())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("sizes", nargs="*", default=["small", "medium"])
    options = parser.parse_args()
    for each in options.sizes:
        study(each, options.device)
