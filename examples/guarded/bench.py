"""The workloads of a small project: `gpubench run bench.py:smooth --n 1000000`."""

from pathlib import Path

import numpy as np

import gpubench as gb

WIDTH = 16


def arguments(n):
    x = np.random.default_rng(0).random(n + WIDTH - 1, np.float32)
    return [gb.Out(np.zeros(n, np.float32)), gb.In(x), np.int32(n)]


smooth = gb.Kernel(
    Path(__file__).with_name("smooth.cl"),
    "smooth",
    args=arguments,
    global_size=lambda n: n,
    local_size=64,
    reference=lambda x, n: [np.convolve(x, np.ones(WIDTH) / WIDTH, "valid")],
)
