"""A kernel with every way of going wrong, chosen by an argument so that there are two builds."""

import random

import numpy as np

import gpubench as gb

SOURCE = """
__kernel void affine(__global int *y, __global const int *x, int offset, int fault, long far) {
    int i = get_global_id(0);
#if BROKEN
#error this one does not compile
#endif
    if (fault == 1 && i == 7) return;
    if (fault == 2 && i == 0) y[get_global_size(0)] = 1;
    if (fault == 3) y[i + far] = 1;
    if (fault == 4) while (x[0] >= 0) ((volatile __global int *)y)[0] += 1;
    y[i] = 3 * x[i] + offset;
}
"""
ITEMS = 64
IN_THE_KERNEL = {"skips an element": 1, "overruns": 2, "writes wild": 3, "never ends": 4}
STATUSES = {
    "skips an element": "wrong",
    "overruns": "wrong",
    "writes wild": "crashed",
    "never ends": "timeout",
    "does not compile": "build_failed",
    "lacks an argument": "launch_failed",
    "has too large a group": "invalid",
}
PROTOCOL = gb.Protocol(samples=3, warmup=0, timeout=1)


def planned_faults(points, seed):
    """A tenth of the points, with the kinds of fault in equal shares."""
    chosen, kinds = random.Random(seed).sample(range(points), points // 10), list(STATUSES)
    return {point: kinds[turn % len(kinds)] for turn, point in enumerate(chosen)}


def faulty_kernel(faults):
    """Its parameter is `point`. Each has inputs of its own, and `point + 1` operations."""

    def args(point):
        fault, x = faults.get(point), np.arange(ITEMS, dtype=np.int32) + point
        scalars = [np.int32(point), np.int32(IN_THE_KERNEL.get(fault, 0)), np.int64(1 << 40)]
        given = [gb.Out(np.empty_like(x)), gb.In(x), *scalars]
        return given[:-1] if fault == "lacks an argument" else given

    return gb.Kernel(
        SOURCE,
        "affine",
        args=args,
        global_size=ITEMS,
        local_size=lambda point: 1 << 20 if faults.get(point) == "has too large a group" else 16,
        defines=lambda point: {"BROKEN": faults.get(point) == "does not compile"},
        reference=lambda x, offset, *_: [3 * x + offset],
        operations=lambda point: point + 1,
    )


def sweep(points, faults=None, **options):
    options = {"device": "cpu", "protocol": PROTOCOL, "progress": False} | options
    return gb.run(faulty_kernel(faults or {}), {"point": range(points)}, **options)
