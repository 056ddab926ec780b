"""How long `%bench` takes to answer, with a cold worker and with a warm one.

python benchmarks/bench_magic.py [DEVICE]     DEVICE is PyTorch's: cuda, or by default cpu
"""

import statistics
import sys
import time

import numpy as np
import torch

from gpubench.widgets.bench import Summary, bench

WARM_CALLS = 3


def main(place: str = "cpu") -> None:
    side = 4096 if place == "cuda" else 512
    a, b = torch.randn(2, side, side, device=place, dtype=torch.bfloat16).unbind()
    names = {"np": np, "torch": torch, "a": a, "b": b, "x": np.random.default_rng(0).random(10**6)}
    names["small"] = torch.randn(256, 256, device=place)
    names["large"] = torch.randn(2 * side, 2 * side, device=place)
    for code in ("small.softmax(-1)", "torch.matmul(a, b)", "large.sum()", "np.sort(x)"):
        seconds = []
        for _ in range(1 + WARM_CALLS):
            started = time.perf_counter()
            shown = repr(Summary(bench(code, names)))
            seconds.append(time.perf_counter() - started)
        first, warm = seconds[0], statistics.median(seconds[1:])
        print(f"%bench {code}: first {first:.2f} s, then {warm:.2f} s\n{shown}\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
