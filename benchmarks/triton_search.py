"""An exhaustive search of a Triton matmul's configurations, by gpubench and by `triton.autotune`.

search TUNER...   times each tuner from its call to its answer, in a new process with empty caches
winners           sets gpubench's winners beside the best of all, by PyTorch's profiler
"""

import argparse
import itertools
import os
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
LEADERS, TURNS = 8, 15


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
    print(ds.gb.table().value_counts(["status", "verified"]).to_string())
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


def profiled(configs, n, turns, launches):
    """The median seconds of each, over turns in which all are launched a few times running."""
    a, b = matrices(n)
    c, order = (
        torch.empty_like(a),
        [c for _ in range(turns) for c in configs for _ in range(launches)],
    )
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for config in order:
            matmul_kernel[grid](a, b, c, n, **config.all_kwargs())
        torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.name == "matmul_kernel"]
    times = {config: [] for config in configs}
    for config, event in zip(order, sorted(events, key=lambda e: e.time_range.start), strict=True):
        times[config].append(event.device_time * 1e-6)
    return {config: statistics.median(each) for config, each in times.items()}


def fits(config):
    a, b = matrices(256)
    try:
        matmul_kernel[grid](a, b, torch.empty_like(a), 256, **config.all_kwargs())
    except triton.OutOfResources:
        return False
    return True


def winners(sizes):
    found, usable = by_gpubench(sizes), list(filter(fits, CONFIGS))
    for n, winner in found.items():
        launches = 20 if n <= 2048 else 3
        rough = profiled(usable, n, 1, launches)
        leaders = list(dict.fromkeys([winner, *sorted(rough, key=rough.get)[:LEADERS]]))
        times = profiled(leaders, n, TURNS, launches)
        best = min(times, key=times.get)
        print(f"n={n}: the winner takes {times[winner] / times[best] - 1:.2%} longer than the best")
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
