"""Simulated sectors for each request, and bank conflicts, beside those that ncu counts.

pairs: the planted faults, their cures and the Floyd-Warshall ladder, as an H200 counted them.
count: make those counts again. It needs an NVIDIA card, ncu and the right to read counters.
recorded: the ladder's rungs in data/h100_counters.nc, which has the H100's bank conflicts.
samples: the kernels of the reports that come with Nsight Compute, which need ncu and no card.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from planted_faults import development, held_out
from planted_faults.pairs import kernel, values

import gpubench as gb
from gpubench.core.geometry import NVIDIA
from gpubench.core.line_table import COUNTED, LineTable
from gpubench.measure.runner import Task
from gpubench.probes import nsight, source_counters
from gpubench.probes.lines import readings_of
from gpubench.workloads.application import as_workload

TOLERANCE = 0.1
QUICK = gb.Protocol(samples=1, warmup=0)
COUNTS = Path(__file__).parent / "planted_faults" / "h200_counts.csv"
METRICS = ("sectors_per_request", "excess_wavefronts")
# `streams` and `graph` launch the kernels of `conflict_free` in parts.
LADDER = ("per_tile", "baseline", "trimmed", "local", "conflict_free", "tuned")
N = 1024
# The accesses of NVIDIA's samples, for a problem of N x N.
TRIPLES = """
    __global const double *from = (__global const double *)x;
    __global double *to = (__global double *)y;
    for (int field = 0; field < FIELDS; field++)
        to[FIELDS * get_global_id(0) + field] = from[FIELDS * get_global_id(0) + field];
"""


def agrees(name, what, simulated, counted, floor=0.0):
    """`floor` is a count below which a difference is immaterial."""
    is_close = abs(simulated - counted) <= TOLERANCE * max(counted, floor)
    print(
        f"{name:44} {what:20} {simulated:14,.2f} {counted:14,.2f} {'' if is_close else 'DIFFERS'}"
    )
    return is_close


def workloads():
    pairs = [pair for pair in (*development.PAIRS, *held_out.PAIRS) if pair.lines]
    sides = ("faulty", "cured")
    tiles = {"n": 64, "block": 32, "simd": False}
    return {f"{p.name}, {side}": (getattr(p, side), {}) for p in pairs for side in sides} | {
        f"floyd_warshall, {rung}": (gb.apps()["floyd_warshall"], tiles | {"variant": rung})
        for rung in LADDER
    }


def solve_each():
    device = next(each for each in gb.devices() if each.backend == "cuda")
    for what, params in workloads().values():
        workload = as_workload(what).bind(params)
        config, _ = workload.resolve(params, device)
        task = Task(config, workload.plan(config, device, QUICK)[1], QUICK)
        workload.solve_once(task, device, None)


def listings_in(report):
    argv = [nsight.program(), "--import", report, "--page", "source", "--csv"]
    printed = subprocess.check_output([*argv, "--print-source", "sass"], text=True)
    return source_counters.listings(printed)


def profile_all(report):
    """One profile holds all the workloads, since each start of ncu takes seconds."""
    options = ["--section", "SourceCounters", "--clock-control", "none", "--cache-control", "none"]
    options += ["--profile-from-start", "off", "--export", report]
    subprocess.run([nsight.program(), *options, sys.executable, __file__, "solve"], check=True)


def save_counts(launches):
    rows = {}
    for name, (what, params) in workloads().items():
        ds = gb.run(what, params, protocol=QUICK)
        own = list(itertools.islice(launches, int(ds.launches.sum())))
        found = readings_of(LineTable("", NVIDIA, source_counters.by_line(own, {})), COUNTED).values
        rows[name] = {metric: found[f"gpu_{metric}"] for metric in (*METRICS, "ideal_wavefronts")}
    assert next(launches, None) is None, "ncu saw more launches than the workloads make"
    pd.DataFrame(rows).T.to_csv(COUNTS, index_label="workload")


def pairs_and_ladder():
    counts = pd.read_csv(COUNTS, index_col="workload")
    for name, (what, params) in workloads().items():
        ds = gb.run(what, params, metrics="simulated_lines", protocol=QUICK)
        counted = counts.loc[name]
        for metric, floor in zip(METRICS, (0, counted.ideal_wavefronts), strict=True):
            yield agrees(name, metric, ds[f"simulated_{metric}"].item(), counted[metric], floor)


def recorded():
    counted = gb.recorded("h100_counters").gb.sel(app="floyd_warshall")
    for index in range(counted.sizes["trial"]):
        point = counted.isel(trial=index)
        params = json.loads(point.parameters.item())
        ds = gb.run("floyd_warshall", params, metrics="simulated_lines", protocol=QUICK).squeeze()
        for name in ds.kernel.values:
            simulated = ds.kernel_simulated_excess_wavefronts.sel(kernel=name).item()
            conflicts = point.kernel_gpu_bank_conflicts.sel(kernel=name).item()
            yield agrees(f"{params['variant']}, {name}", "bank conflicts", simulated, conflicts)


def _like_the_samples():
    for name, row in (("transposeCoalesced", 32), ("transposeNoBankConflicts", 33)):
        body = development.TILED_TRANSPOSE.replace("[32][32]", f"[32][{row}]")
        yield name, kernel(body, values(N, N), lambda x, _: x.T, (N, N // 4), (32, 8), N=N)
    for name, fields in (("addConstDouble3", 3), ("addConstDouble", 1)):
        yield (
            name,
            kernel(TRIPLES, values(N * N, 2 * fields), lambda x, _: x, N * N, 256, FIELDS=fields),
        )


def samples():
    if (ncu := nsight.program()) is None:
        sys.exit("Put Nsight Compute's `ncu` on the PATH.")
    for name, workload in _like_the_samples():
        report = next(Path(ncu).resolve().parent.glob(f"extras/**/{name}.ncu-rep"))
        (counted,) = source_counters.by_line(listings_in(report), {}).values()
        table = gb.run(workload, metrics="simulated_lines", protocol=QUICK).gb.lines()
        for space, column in (
            ("global", "sectors"),
            ("global", "ideal_sectors"),
            ("global", "cache_lines"),
            ("local", "wavefronts"),
        ):
            if requests := counted.total("requests", space):
                rows = table[table.space == space]
                simulated = np.sum(rows[column]) / np.sum(rows.requests)
                yield agrees(
                    name, f"{column}/request", simulated, counted.total(column, space) / requests
                )


def count_again():
    with tempfile.TemporaryDirectory() as folder:
        profile_all(report := Path(folder, "all.ncu-rep"))
        save_counts(iter(listings_in(report)))


def main():
    comparisons = {"pairs": pairs_and_ladder, "recorded": recorded, "samples": samples}
    actions = {"count": count_again, "solve": solve_each}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=[*comparisons, *actions])
    if (what := parser.parse_args().what) in actions:
        return actions[what]()
    print(f"{'':65} {'simulated':>14} {'counted':>14}")
    outcomes = list(comparisons[what]())
    print(f"{sum(outcomes)} of {len(outcomes)} agree within {TOLERANCE:.0%}.")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
