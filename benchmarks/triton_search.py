"""An exhaustive search of a Triton matmul's configurations, by gpubench and by `triton.autotune`.

search TUNER...   times each tuner from its call to its answer, in a new process with empty caches
winners           sets gpubench's winners beside the best of all, by PyTorch's profiler
"""

import argparse
import itertools
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import triton
import triton.language as tl
from torch.profiler import ProfilerActivity, profile

import gpubench as gb

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in itertools.product(
        [32, 64, 128], [32, 64, 128, 256], [32, 64, 128], [4, 8], [2, 3, 4]
    )
]
LEADERS, TURNS, SUSTAINED = 8, 15, 250


@triton.jit
def matmul_kernel(a, b, c, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """For square matrices whose size is a multiple of every block."""
    row, column = tl.swizzle2d(
        tl.program_id(0) // (n // BLOCK_N),
        tl.program_id(0) % (n // BLOCK_N),
        n // BLOCK_M,
        n // BLOCK_N,
        8,
    )
    rows = row * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = column * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    a += rows * n + tl.arange(0, BLOCK_K)[None, :]
    b += tl.arange(0, BLOCK_K)[:, None] * n + columns
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for _ in range(n // BLOCK_K):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BLOCK_K
        b += BLOCK_K * n
    tl.store(c + rows * n + columns, total.to(tl.float16))


tuned_kernel = triton.autotune(CONFIGS, key=["n"])(matmul_kernel)


def grid(meta):
    return ((meta["n"] // meta["BLOCK_M"]) * (meta["n"] // meta["BLOCK_N"]),)


def matmul(a, b):
    c = torch.empty_like(a)
    tuned_kernel[grid](a, b, c, len(a))
    return c


def matrices(n):
    torch.manual_seed(0)
    return [torch.randn(n, n, device="cuda", dtype=torch.float16) for _ in range(2)]


def by_gpubench(sizes):
    function = gb.Function(matmul, setup=matrices, reference=torch.matmul)
    ds = gb.tune(function, {"n": sizes}, strategy="full", device="cuda")
    table = ds.gb.table()
    print(table.value_counts(["status", "verified"]).to_string())
    print(table[table.finalist].loc[:, "n":"time_high"].to_string(index=False))
    return ds.gb.triton_configs()


def by_autotune(sizes):
    winners = {}
    for n in sizes:
        matmul(*matrices(n))
        torch.cuda.synchronize()
        winners[n] = tuned_kernel.best_config
    return winners


TUNERS = {"gpubench": by_gpubench, "autotune": by_autotune}


def one_search(tuner, n):
    started = time.perf_counter()
    winner = TUNERS[tuner]([n])[n]
    seconds = time.perf_counter() - started
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    busy = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    print(f"{tuner}: {len(CONFIGS)} configurations in {seconds:.1f} s ({busy:.0f} s of CPU)")
    print(f"  {winner}")


def search(tuner, n):
    with tempfile.TemporaryDirectory() as folder:
        caches = {"TRITON_CACHE_DIR": f"{folder}/triton", "CUDA_CACHE_PATH": f"{folder}/cuda"}
        command = [sys.executable, __file__, "one", tuner, "--sizes", str(n)]
        started = time.perf_counter()
        subprocess.run(command, env=os.environ | caches, check=True)
        print(f"  {time.perf_counter() - started:.1f} s from the process's start to its exit")


def profiled(configs, n, turns, launches, rest):
    """The median seconds of each, over turns in which all are launched some times running.

    rest: how long the card is idle after each such run, as a multiple of the run's length.
    """
    (a, b), rng = matrices(n), random.Random(0)
    c = torch.empty_like(a)
    order = [config for _ in range(turns) for config in rng.sample(configs, len(configs))]
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for config in order:
            started = time.perf_counter()
            for _ in range(launches):
                matmul_kernel[grid](a, b, c, n, **config.all_kwargs())
            torch.cuda.synchronize()
            time.sleep(rest * (time.perf_counter() - started))
    events = [event for event in profiler.events() if event.name == "matmul_kernel"]
    events.sort(key=lambda event: event.time_range.start)
    assert len(events) == len(order) * launches
    times = {config: [] for config in configs}
    for number, event in enumerate(events):
        times[order[number // launches]].append(event.device_time * 1e-6)
    return {config: statistics.median(each) for config, each in times.items()}


def fits(config):
    a, b = matrices(256)
    try:
        matmul_kernel[grid](a, b, torch.empty_like(a), 256, **config.all_kwargs())
    except triton.OutOfResources:
        return False
    return True


def winners(sizes):
    """A long product soon meets the card's power limit, so it is ranked with rests and without."""
    found, usable = by_gpubench(sizes), list(filter(fits, CONFIGS))
    for n, winner in found.items():
        is_long = n > 2048
        launches, rest = (2, 2) if is_long else (20, 0)
        rough = profiled(usable, n, 1, launches, rest)
        leaders = list(dict.fromkeys([winner, *sorted(rough, key=rough.get)[:LEADERS]]))
        report(f"n={n}", profiled(leaders, n, TURNS, launches, 2 * rest), winner)
        if is_long:
            report(f"n={n}, with no rest", profiled(leaders, n, 2, SUSTAINED, 0), winner)


def report(title, times, winner):
    excess = times[winner] / min(times.values()) - 1
    print(f"{title}: the winner takes {excess:.2%} longer than the best")
    for config in sorted(times, key=times.get):
        print(f"  {times[config] * 1e6:9.2f} us  {config}{'  WINNER' * (config == winner)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["search", "winners", "one"])
    parser.add_argument("tuners", nargs="*", default=list(TUNERS))
    parser.add_argument("--sizes", type=int, nargs="+")
    options = parser.parse_args()
    if options.what == "winners":
        winners(options.sizes or [1024, 8192])
    else:
        for tuner, n in itertools.product(options.tuners, options.sizes or [4096]):
            (search if options.what == "search" else one_search)(tuner, n)
