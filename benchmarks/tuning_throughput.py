"""Exhaustive tuning of one kernel by gpubench and by Kernel Tuner (`pip install kernel-tuner`).

Each tuner runs in a new process with empty compiler caches, verifies every configuration, and is
timed from start to exit. They take three turns each, and their winners are then measured together.
Kernel Tuner's parallel runner takes a card for each worker, so it does not apply to one device.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

SOURCE = """
__kernel void blur(__global float *out, __global const float *image,
                   __global const float *filter, int n) {
    int x0 = get_group_id(0) * BX * TX + get_local_id(0), y0 = get_global_id(1) * TY;
    float sum[TY][TX] = {{0}};
#pragma unroll UNROLL
    for (int j = 0; j < 5; j++)
        for (int i = 0; i < 5; i++)
            for (int ty = 0; ty < TY; ty++)
                for (int tx = 0; tx < TX; tx++) {
                    int x = min(x0 + tx * BX, n - 1), y = min(y0 + ty, n - 1);
                    sum[ty][tx] += filter[5 * j + i] * image[(y + j) * (n + 4) + x + i];
                }
    for (int ty = 0; ty < TY; ty++)
        for (int tx = 0; tx < TX; tx++)
            if (x0 + tx * BX < n && y0 + ty < n) out[(y0 + ty) * n + x0 + tx * BX] = sum[ty][tx];
}
"""
TILES = [1, 2, 3, 4, 6]
WHOLE = {"BX": [8, 16, 32, 64, 128], "BY": [1, 2, 4, 8], "TX": TILES, "TY": TILES, "UNROLL": [1, 5]}
SPACES = {
    1000: WHOLE,
    200: WHOLE | {"TY": [1, 2], "UNROLL": [1]},
    60: WHOLE | {"TX": [1, 2, 4], "TY": [2], "UNROLL": [1]},
}
# The image's side, and the number of configurations. Kernel Tuner downloads each one's output.
CASES = {"gpu": [(2048, 1000), (256, 1000)], "cpu": [(256, 200), (256, 60)]}
TURNS = 3
CACHES = ("CUDA_CACHE_PATH", "POCL_CACHE_DIR", "XDG_CACHE_HOME")


def arrays(n):
    rng = np.random.default_rng(0)
    return np.zeros((n, n), "f4"), rng.random((n + 4, n + 4), "f4"), rng.random((5, 5), "f4")


def blurred(image, weights, n):
    return sum(weights[j, i] * image[j : j + n, i : i + n] for j in range(5) for i in range(5))


def kernel(n):
    import gpubench as gb

    out, image, weights = arrays(n)
    return gb.Kernel(
        SOURCE,
        "blur",
        args=[gb.Out(out), gb.In(image), gb.In(weights), np.int32(n)],
        global_size=lambda TX, TY: (math.ceil(n / TX), math.ceil(n / TY)),
        local_size=lambda BX, BY: (BX, BY),
        reference=blurred,
    )


def with_gpubench(n, space, device, driver):
    import gpubench as gb

    ds = gb.tune(kernel(n), space, strategy="full", device=device, progress=False)
    for message in set(ds.message.values[~ds.verified.values]):
        print(message, file=sys.stderr)
    return ds.gb.best(), int(ds.verified.sum())


def with_kernel_tuner(n, space, device, driver):
    import kernel_tuner
    import pyopencl as cl

    version = driver.split()[-1]
    platform = next(
        number
        for number, each in enumerate(cl.get_platforms())
        if each.get_devices()[0].driver_version == version
    )
    out, image, weights = arrays(n)
    results, _ = kernel_tuner.tune_kernel(
        "blur",
        SOURCE,
        (n, n),
        [out, image, weights, np.int32(n)],
        space,
        lang="OpenCL",
        platform=platform,
        block_size_names=["BX", "BY"],
        grid_div_x=["BX", "TX"],
        grid_div_y=["BY", "TY"],
        answer=[blurred(image, weights, n), None, None, None],
        atol=1e-3,
        quiet=True,
    )
    timed = [result for result in results if isinstance(result.get("time"), float)]
    winner = min(timed, key=lambda result: result["time"])
    return {name: int(winner[name]) for name in space}, len(timed)


TUNERS = {"gpubench": with_gpubench, "Kernel Tuner": with_kernel_tuner}


def timed_in_a_new_process(tuner, n, count, device):
    """The seconds, the winner, and how many configurations were verified."""
    from gpubench.backends.opencl import pocl

    case = json.dumps([tuner, n, SPACES[count], device.kind, device.driver])
    with tempfile.TemporaryDirectory() as cache:
        # Both tuners get the runtime that was downloaded, if one was, but no cached build.
        runtime = pocl.variables(os.environ) | {"GPUBENCH_RUNTIME_DIR": str(pocl.folder().parent)}
        env = os.environ | runtime | dict.fromkeys(CACHES, cache)
        command, started = [sys.executable, __file__, "--only", case], time.perf_counter()
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr)
    print(done.stderr, end="", file=sys.stderr)
    winner, verified = json.loads(done.stdout.splitlines()[-1])
    print(f"{tuner}, {n} x {n}: {verified} of {count} verified in {seconds:.1f} s", flush=True)
    return seconds, winner, verified


def timed_runs(device, together):
    """For each case, a list of turns, each with every tuner's outcome."""
    cases = CASES[device.kind]
    runs = list(itertools.product(cases, range(TURNS), TUNERS))
    shared = [run for run in runs if together and run[-1] == "Kernel Tuner"]

    def timed(run):
        return timed_in_a_new_process(run[-1], *run[0], device)

    found = {run: timed(run) for run in runs if run not in shared}
    with ThreadPoolExecutor(len(runs)) as threads:
        found |= zip(shared, threads.map(timed, shared), strict=True)
    return {c: [{t: found[c, turn, t] for t in TUNERS} for turn in range(TURNS)] for c in cases}


def compare(n, count, turns, device):
    import gpubench as gb

    # A driver may refuse to launch a few, but then it does so for both.
    if len(verified := {outcome[2] for turn in turns for outcome in turn.values()}) > 1:
        sys.exit(f"The runs verified different numbers of configurations: {sorted(verified)}.")
    print(f"{count} configurations, {n} x {n}")
    medians = []
    for tuner in TUNERS:
        times = [turn[tuner][0] for turn in turns]
        medians.append(statistics.median(times))
        print(f"  {tuner:13} {medians[-1]:.1f} s ({min(times):.1f} to {max(times):.1f})")
    print(f"  gpubench is {medians[1] / medians[0]:.2f} times as fast")
    versions = {
        f"{tuner}'s winner {number}": (kernel(n), turn[tuner][1])
        for tuner in TUNERS
        for number, turn in enumerate(turns, start=1)
    }
    for row in gb.run(versions, device=device, progress=False).gb.table().itertuples():
        interval = f"{row.time_low * 1e6:.1f} to {row.time_high * 1e6:.1f}"
        print(f"  {row.variant:23} {row.time * 1e6:.1f} us ({interval})", flush=True)


def main(kind, together):
    import gpubench as gb

    device = next(each for each in gb.devices() if each.kind == kind)
    print(f"{device.name}, {device.driver}, {os.cpu_count()} host cores")
    for case, turns in timed_runs(device, together).items():
        compare(*case, turns, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=list(CASES), default="cpu")
    parser.add_argument(
        "--together", action="store_true", help="make all Kernel Tuner's runs at the same time"
    )
    parser.add_argument("--only", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        tuner, *case = options.only
        print(json.dumps(TUNERS[tuner](*case)))
    else:
        main(options.kind, options.together)
