"""How often `gb.compare` sees a change that is not there, and misses 25% more work.

Each design compares kernels with their own repeats, and with copies that do a quarter more.
"""

import argparse
import itertools
import time
import warnings
from collections import Counter

import numpy as np

import gpubench as gb

SOURCE = """
__kernel void scramble(__global uint *y, __global const uint *x, int rounds) {
    uint v = x[get_global_id(0)];
    for (int r = 0; r < rounds; r++) v = (v ^ (v >> 7)) * 747796405u + 1u;
    y[get_global_id(0)] = v;
}
__kernel void twice(__global uint *y, __global const uint *x) {
    y[get_global_id(0)] = 2 * x[get_global_id(0)];
}
"""
MORE_WORK = 1.25
WORK = {"old": 1, "repeat": 1, "more": MORE_WORK}
SIZES = {"cpu": [2**18, 2**19, 2**20, 2**21], "gpu": [2**25, 2**26, 2**27]}
SHORT = {"budget": 0.02, "warmup": 0.01}


def arrays(count):
    return [gb.Out(np.zeros(count, np.uint32)), gb.In(np.arange(count, dtype=np.uint32))]


def scrambled(x, rounds):
    for _ in range(rounds):
        x = (x ^ (x >> 7)) * np.uint32(747796405) + np.uint32(1)
    return [x]


def kernels(work):
    """One that is bound by arithmetic, and one by memory."""
    return [
        gb.Kernel(
            SOURCE,
            "scramble",
            args=lambda n: [*arrays(n // 64), np.int32(64 * work)],
            global_size=lambda n: n // 64,
            local_size=64,
            reference=scrambled,
        ),
        gb.Kernel(
            SOURCE,
            "twice",
            args=lambda n: arrays(int(n * work)),
            global_size=lambda n: int(n * work),
            local_size=256,
            reference=lambda x: [2 * x],
        ),
    ]


def in_turns(run, protocol):
    """All versions in one run, whose repeats visit each in turn."""
    versions = {f"{name} {k.name}": k for name, work in WORK.items() for k in kernels(work)}
    ds = run(versions, protocol)
    return [
        {name: ds.sel(variant=f"{name} {kernel.name}") for name in WORK} for kernel in kernels(1)
    ]


def apart(run, protocol):
    """A run for each version, one after another."""
    return [{name: run(kernels(work), protocol) for name, work in WORK.items()}]


def study(title, design, run, protocol, seconds):
    """As many rounds as fit in `seconds`, and one at least."""
    unchanged, heavier, ratios, started = Counter(), Counter(), [], time.monotonic()
    for rounds in itertools.count(1):
        for results in design(run, protocol):
            assert all(ds.verified.all() for ds in results.values())
            unchanged.update(gb.compare(results["old"], results["repeat"]).verdict.values.ravel())
            more = gb.compare(results["old"], results["more"])
            heavier.update(more.verdict.values.ravel())
            ratios += more.ratio.values.ravel().tolist()
        spent = time.monotonic() - started
        if spent * (rounds + 1) / rounds > seconds:
            break
    points, false = len(ratios), unchanged["slower"] + unchanged["faster"]
    print(
        f"{title:26} {points:6} {false / points:12.1%} {unchanged['same'] / points:6.0%} "
        f"{heavier['slower'] / points:14.1%} {np.median(ratios):6.2f} {spent:6.0f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=12, help="of the designs that repeat")
    parser.add_argument("--minutes", type=float, default=4, help="more give more points")
    parser.add_argument("--quick", action="store_true", help="one round in turns, and no more")
    options = parser.parse_args()
    kind = gb.run(kernels(1)[1], {"n": 256}, device=options.device).device_kind.item()
    warnings.simplefilter("ignore", gb.GpubenchWarning)

    def run(what, protocol):
        params = {"n": SIZES[kind]}
        return gb.run(what, params, device=options.device, protocol=protocol, progress=False)

    print(f"{'':26} points  false alarm   same  25% is slower  ratio   took")
    turns = gb.Protocol(repeats=options.repeats, **SHORT)
    seconds = 0 if options.quick else 60 * options.minutes
    study(f"in turns, repeats={turns.repeats}", in_turns, run, turns, seconds / 2)
    if not options.quick:
        study("apart, default protocol", apart, run, gb.Protocol(), seconds / 6)
        study(f"apart, repeats={turns.repeats}", apart, run, turns, seconds / 3)


if __name__ == "__main__":
    main()
