"""On an NVIDIA GPU: `time` beside CUPTI and Triton's do_bench, and what a cold cache costs.

Needs PyTorch, CuPy and Triton, and the extra `cuda`.
"""

import statistics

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
NANOSECONDS = [1_000, 10_000, 100_000]
LAUNCHES = 500
LINE_WORDS = 32
MEBIBYTES = [8, 128]  # well inside the L2 of any recent card, and well beyond


def ours() -> dict[str, list[float]]:
    kernel = gb.Kernel(
        SPIN,
        "spin",
        language="cuda",
        args=lambda ns: [gb.Out(np.ones(1, np.int32)), np.int32(ns)],
        global_size=1,
        reference=lambda ns: [np.ones(1, np.int32)],
    )
    found = {}
    for cache in ("warm", "cold"):
        ds = gb.run(kernel, {"ns": NANOSECONDS}, device="cuda", protocol=gb.Protocol(cache=cache))
        found[f"gpubench, {cache} ({ds.timer.values[0]})"] = (1e6 * ds.time.values).tolist()
    return found


def peers() -> dict[str, list[float]]:
    import cupy
    import torch
    from triton.testing import do_bench

    kernel, done = cupy.RawKernel(SPIN, "spin"), cupy.zeros(1, np.int32)
    found: dict[str, list[float]] = {"CUPTI": [], "do_bench": []}
    for ns in NANOSECONDS:

        def launch(ns: int = ns) -> None:
            kernel((1,), (1,), (done, np.int32(ns)))

        found["do_bench"].append(1e3 * do_bench(launch, return_mode="median"))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            for _ in range(LAUNCHES):
                launch()
            torch.cuda.synchronize()
        spins = [event.device_time for event in trace.events() if event.name == "spin"]
        found["CUPTI"].append(statistics.median(spins))
    return found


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
    rows = ours() | peers()
    print(f"Microseconds for a kernel that spins for {NANOSECONDS} ns, and the gap to CUPTI")
    for name, times in rows.items():
        gaps = np.subtract(times, rows["CUPTI"])
        print(f"{name:32}", *(f"{t:8.2f} ({g:+.2f})" for t, g in zip(times, gaps, strict=True)))
    latencies(["opencl", "cuda"])
