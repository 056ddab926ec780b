"""How well `gb.compare` decides when it measures two workloads in turns.

Kernels and functions are compared with themselves, and with copies that do a little more work.
"""

import argparse
import time
from collections import Counter

import numpy as np

import gpubench as gb

SOURCE = """
__kernel void scramble(__global uint *y, __global const uint *x) {
    uint v = x[get_global_id(0)];
    for (int r = 0; r < STEPS; r++) v = (v ^ (v >> 7)) * 747796405u + 1u;
    y[get_global_id(0)] = v;
}
"""
# By the kind of device: the steps of the kernel, and the sizes at which it runs.
STEPS = {"cpu": 240, "gpu": 2000}
SIZES = {"cpu": [2**12, 2**14, 2**16], "gpu": [2**20, 2**21, 2**22]}
# The change to find, and the threshold to find it with.
CHANGES = {"cpu": (1.1, 0.05), "gpu": (1.02, 0.01)}
PERIOD = 256  # of the inputs, so that the reference is quick


def scrambled(x, steps):
    for _ in range(steps):
        x = (x ^ (x >> 7)) * np.uint32(747796405) + np.uint32(1)
    return x


def numbers(n):
    return np.arange(n, dtype=np.uint32) % PERIOD


def arguments(n):
    return [gb.Out(np.zeros(n, np.uint32)), gb.In(numbers(n))]


def kernel(kind, work=1):
    """One that is bound by arithmetic, of which it does `work` times the usual."""
    steps = round(work * STEPS[kind])

    def reference(x):
        return [scrambled(numbers(PERIOD), steps)[x]]

    return gb.Kernel(
        f"#define STEPS {steps}\n{SOURCE}",
        "scramble",
        args=arguments,
        global_size=lambda n: n,
        local_size=64,
        reference=reference,
    )


def function(kind, work=1):
    """The same in numpy. Each function has a process of its own, and whatever bias that brings."""
    steps = round(work * 20)
    return gb.Function(lambda x: scrambled(x, steps), setup=numbers, name="scramble")


def study(title, old, new, sizes, trials, **options):
    verdicts, alarms, ratios, started = Counter(), 0, [], time.monotonic()
    for _ in range(trials):
        result = gb.compare(old, new, params={"n": sizes}, **options)
        verdicts.update(result.verdict.values)
        alarms += bool(result.verdict.isin(["slower", "faster"]).any())
        ratios += result.ratio.values.tolist()
    each = (time.monotonic() - started) / len(ratios)
    counts = "".join(f"{verdicts[name]:10}" for name in ("slower", "faster", "same", "ambiguous"))
    print(f"{title:34}{counts}{alarms:6} of {trials:<3}{np.median(ratios):8.3f}{each:9.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trials", type=int, default=10, help="of each sweep of three sizes")
    parser.add_argument("--points", type=int, default=40, help="of the long sweep")
    options = parser.parse_args()
    first = gb.run(kernel("cpu"), {"n": 256}, device=options.device)
    kind = first.device_kind.item()
    (work, threshold), sizes = CHANGES[kind], SIZES[kind]
    shared = {"device": options.device, "threshold": threshold}
    print(f"{first.device.item()}, threshold {threshold}")
    print(f"{'':34}    slower    faster      same ambiguous  with a change  ratio  a point")
    for make in (kernel, function) if kind == "cpu" else (kernel,):
        for title, new in (("unchanged", make(kind)), (f"{work - 1:.0%} more", make(kind, work))):
            study(f"{make.__name__}, {title}", make(kind), new, sizes, options.trials, **shared)
    many = [sizes[0] + 1024 * step for step in range(options.points)]
    study(f"kernel, unchanged, {len(many)} sizes", kernel(kind), kernel(kind), many, 2, **shared)


if __name__ == "__main__":
    main()
