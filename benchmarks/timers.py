"""On an NVIDIA GPU: the error of `time` on every path, beside other timers' errors.

    python benchmarks/timers.py           # the table of errors
    python benchmarks/timers.py caches    # what a cold cache costs

The kernel spins for a known time by the card's own clock. The truth is what torch.profiler reads
for it in another process, launched in the same pattern with no code of gpubench's.
Needs PyTorch, CuPy, Triton and cuda-bench, and the extra `cuda`.
"""

import csv
import importlib
import multiprocessing
import statistics
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stdout

import numpy as np

import gpubench as gb

SPIN = """
extern "C" __global__ void spin(int *done, int nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
    *done = 1;
}
"""
# Each load depends on the one before and touches a new line, so time per hop is latency.
CHASE = """
__kernel void chase(__global int *end, __global const int *next, int hops) {
    int at = 0;
    for (int hop = 0; hop < hops; hop++) at = next[at];
    *end = at;
}
"""
NANOSECONDS = [2_000, 10_000, 100_000]
SEVERAL = 3
# How far these overlap is up to the driver, so their kernels' sum is compared too.
OVERLAPPING = ("streams", "forked graph")
PROFILED = 100
FLUSHED_BYTES = 256 << 20
LINE_WORDS = 32
MEBIBYTES = [8, 128]  # well inside the L2 of any recent card, and well beyond


class Spins(gb.Application):
    name = "spins"
    parameters = (gb.Parameter("ns"),)
    variants = ("one", "in place", "several", "streams", "graph")

    def make_inputs(self, problem, rng):
        return {}

    def reference(self, problem, inputs):
        return {"done": np.ones(1, np.int32)}

    def program(self, config, device):
        return gb.Program(SPIN, language="cuda", kernels=["spin"])

    def buffers(self, config, inputs):
        return {"done": (gb.InOut if config.variant == "in place" else gb.Out)(np.zeros(1, "i4"))}

    def solve(self, ctx):
        variant = ctx.config.variant
        with {"streams": ctx.together, "graph": ctx.graph}.get(variant, nullcontext)():
            for _ in range(1 if variant in ("one", "in place") else SEVERAL):
                ctx.launch("spin", 1, 1, ctx.buffers.done, ctx.config.ns)


def launcher(ns, pattern):
    """A function of `done` that launches the kernel through CuPy."""
    import cupy

    kernel = cupy.RawKernel(SPIN, "spin")
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(SEVERAL)]
    scratch = cupy.zeros(1, np.int32)

    def one(done, stream=None):
        kernel((1,), (1,), (done, np.int32(ns)), stream=stream)

    def in_a_thread(done):
        thread = threading.Thread(target=one, args=(done,))
        thread.start()
        thread.join()

    def captured(forked):
        first = streams[0]
        first.begin_capture()
        start = first.record()
        for stream in streams if forked else [first] * SEVERAL:
            stream.wait_event(start)
            one(scratch, stream)
        for stream in streams[1:] if forked else ():
            first.wait_event(stream.record())
        graph = first.end_capture()
        return lambda done: graph.launch(first)

    def behind_a_long_kernel(done):
        """So that all are queued before the first starts, as the back end's are."""
        cupy.RawKernel(SPIN.replace("spin", "hold"), "hold")((1,), (1,), (done, np.int32(10**6)))
        start = cupy.cuda.Stream.null.record()
        for stream in streams:
            stream.wait_event(start)
            one(done, stream)

    one(scratch)
    return {
        "one": one,
        "in place": one,
        "side stream": lambda done: one(done, streams[0]),
        "thread": in_a_thread,
        "several": lambda done: [one(done) for _ in range(SEVERAL)],
        "graph": captured(forked=False),
        "forked graph": captured(forked=True),
        "streams": behind_a_long_kernel,
    }[pattern]


def setup(ns, pattern):
    """`done` is put back before each call only if it starts as something that a call changes."""
    import cupy

    return launcher(ns, pattern), cupy.full(1, pattern != "in place", np.int32)


def call(launch, done):
    launch(done)


def ours():
    """Microseconds by (workload, pattern, cache)."""
    function, found = gb.Function(call, setup=setup), {}
    patterns = ["one", "in place", "several", "side stream", "thread", "graph", "forked graph"]
    for kind, what, name, values in (
        ("kernel", Spins(), "variant", Spins.variants),
        ("function", function, "pattern", patterns),
    ):
        for cache, asked in ("warm", list(values)), ("cold", ["one"]):
            params = {"ns": NANOSECONDS, name: asked}
            protocol = gb.Protocol(cache=cache, budget=0.25)
            ds = gb.run(what, params, protocol=protocol, progress=False)
            assert (ds.status == "ok").all(), ds.message.values
            assert (ds.timer == "CUPTI").all(), ds.timer.values
            for pattern in asked:
                at = ds.sel({name: pattern})
                found[kind, pattern, cache] = 1e6 * at.time.values
                if pattern in OVERLAPPING:
                    found[kind, pattern, "summed"] = 1e6 * at.kernel_time.sum("kernel").values
    return found


def profiled(cases):
    """Microseconds by (pattern, cache): the median of the time for which a spin is running."""
    import cupy
    import torch

    done, ballast = cupy.zeros(1, np.int32), cupy.zeros(FLUSHED_BYTES, np.uint8)
    launches = {(*case, ns): launcher(ns, case[0]) for case in cases for ns in NANOSECONDS}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for (_, cache, _), launch in launches.items():
            for _ in range(PROFILED):
                if cache == "cold":
                    ballast.fill(1)
                torch.cuda.synchronize()
                launch(done)
                torch.cuda.synchronize()
    events = trace.profiler.kineto_results.events()
    spins = iter(sorted((e.start_ns(), e.end_ns()) for e in events if e.name() == "spin"))
    found = {}
    for pattern, cache, _ in launches:
        each = SEVERAL if pattern in ("several", "graph", *OVERLAPPING) else 1
        total = summed if cache == "summed" else union
        times = [total([next(spins) for _ in range(each)]) for _ in range(PROFILED)]
        found.setdefault((pattern, cache), []).append(statistics.median(times) / 1e3)
    assert next(spins, None) is None
    return found


def summed(intervals):
    return sum(end - start for start, end in intervals)


def union(intervals):
    total = reached = 0
    for start, end in intervals:
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    return total


def tritons():
    import cupy
    import torch
    from triton.testing import do_bench, do_bench_cudagraph

    done, found = cupy.zeros(1, np.int32), {}
    for ns in NANOSECONDS:
        one = launcher(ns, "one")

        def launch(one=one):
            one(done, cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream))

        for timer, cache in (do_bench, "cold"), (do_bench_cudagraph, "warm"):
            milliseconds = timer(launch, return_mode="median")
            found.setdefault((timer.__name__, "one", cache), []).append(1e3 * milliseconds)
    return found


def nvidias():
    import cuda.bench
    import cupy

    def spin(state):
        one, done = launcher(state.get_int64("ns"), "one"), cupy.zeros(1, np.int32)
        stream = cupy.cuda.ExternalStream(state.get_stream().addressof())
        state.exec(lambda launch: one(done, stream))

    cuda.bench.register(spin).add_int64_axis("ns", NANOSECONDS)
    with tempfile.NamedTemporaryFile("r") as file, redirect_stdout(None):
        cuda.bench.run_all_benchmarks(["timers", "--quiet", "--timeout", "0.5", "--csv", file.name])
        rows = list(csv.DictReader(file))
    columns = {"cuda-bench": ("GPU Time (sec)", "cold"), "its batch": ("Batch GPU (sec)", "warm")}
    return {
        (name, "one", cache): [1e6 * float(row[column]) for row in rows]
        for name, (column, cache) in columns.items()
    }


def load(module):
    importlib.import_module("cupy")
    importlib.import_module(module)


def process_with(module):
    """It imports the module meanwhile, which leaves the card alone."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(load, module)
    return process


def tritons_and_the_truth(cases):
    """The profiler comes last, since it slows the launches that follow it."""
    peers, truth = tritons(), profiled(cases)
    again = profiled([(pattern, "warm") for pattern in ("one", *OVERLAPPING)])
    return peers | {("profiler, again", *case): times for case, times in again.items()}, truth


def errors():
    with process_with("torch") as first, process_with("cuda.bench") as second:
        rows = ours()
        cases = list(dict.fromkeys(row[1:] for row in rows))
        peers, truth = first.submit(tritons_and_the_truth, cases).result()
        first.shutdown()
        print(f"Microseconds for kernels that spin for {NANOSECONDS} ns, and the gap to the truth")
        show(rows | peers, truth)
        show(second.submit(nvidias).result(), truth)


def show(rows, truth):
    for (timer, *case), times in rows.items():
        gaps = np.subtract(times, truth[tuple(case)])
        figures = (f"{t:8.2f} ({g:+.2f})" for t, g in zip(times, gaps, strict=True))
        print(f"{timer:19}{', '.join(case):21}", *figures, flush=True)


def chain(mebibytes: int) -> list:
    lines = (mebibytes << 20) // (4 * LINE_WORDS)
    following = np.zeros((lines, LINE_WORDS), np.int32)
    following[:-1, 0] = LINE_WORDS * np.arange(1, lines)
    return [gb.Out(np.ones(1, np.int32)), gb.In(following), np.int32(lines)]


def latencies(devices: list[str]) -> None:
    kernel = gb.Kernel(
        CHASE,
        "chase",
        args=chain,
        global_size=1,
        reference=lambda following, hops: [np.zeros(1, np.int32)],
        operations=lambda mebibytes: (mebibytes << 20) // (4 * LINE_WORDS),
    )
    print(f"\nNanoseconds for a dependent load, over {MEBIBYTES} MiB")
    for device in devices:
        for cache in ("warm", "cold"):
            protocol = gb.Protocol(cache=cache, samples=2, warmup=0)
            ds = gb.run(kernel, {"mebibytes": MEBIBYTES}, device=device, protocol=protocol)
            print(f"{device:8}{cache:6}", (1e9 * ds.time / ds.operations).values.round())


if __name__ == "__main__":
    latencies(["opencl", "cuda"]) if "caches" in sys.argv else errors()
