"""What gpubench itself costs, on the CPU: importing, a first result, each point, and memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import gpubench as gb

SOURCE = "__kernel void twice(__global float *y, __global const float *x) { y[0] = 2 * x[0]; }"
FIRST_RESULT = (
    "import gpubench as gb; "
    "assert gb.run('floyd_warshall', {'problem_size': 'tiny'}, device='cpu').verified"
)
ALL_TINY = (
    "import gpubench as gb; "
    "assert gb.run(list(gb.apps()), {'problem_size': 'tiny'}, device='cpu').verified.all()"
)
POINTS = 2000
LAUNCHES = 100_000


def seconds_in_a_new_process(code, runs=5):
    """The median, with empty compiler caches each time."""
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as cache:
            started = time.perf_counter()
            env = os.environ | {"POCL_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", code], env=env, check=True)
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def one_element_kernel():
    return gb.Kernel(
        SOURCE,
        "twice",
        args=[gb.Out(np.empty(1, "f4")), gb.In(np.ones(1, "f4"))],
        global_size=1,
        local_size=1,
        defines={},
        reference=lambda x: [2 * x],
    )


def seconds_per_point(samples):
    """All points share one build. Their sampling, both checks and the journal are included."""
    kernel, params = one_element_kernel(), {"copy": range(POINTS)}
    options = {"device": "cpu", "protocol": gb.Protocol(samples=samples, warmup=0)}
    gb.run(kernel, **options, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        ds = gb.run(kernel, params, **options, store=Path(folder, "journal"), progress=False)
        assert ds.verified.all()
        return (time.perf_counter() - started) / POINTS


def seconds_beyond_sampling(turns=5):
    """With one sample and with five, extrapolated to none; and the whole of the first."""
    one, five = np.median([[seconds_per_point(n) for n in (1, 5)] for _ in range(turns)], axis=0)
    return one - (five - one) / 4, one


def seconds_to_stop():
    """From cancelling in the middle of an endless kernel to having the results."""
    source = "__kernel void spin(volatile __global int *x) { while (1) x[0]++; }"
    job = gb.start(
        gb.Kernel(source, "spin", args=[gb.Out(np.empty(1, "i4"))], global_size=1), device="cpu"
    )
    time.sleep(3)
    started = time.perf_counter()
    job.cancel()
    job.result()
    return time.perf_counter() - started


class ManyLaunches(gb.Application):
    """One solve of many launches with transfers between, which notes its worker's memory."""

    name = "many_launches"

    def make_inputs(self, problem, rng):
        return {"x": np.ones(1, "f4")}

    def reference(self, problem, inputs):
        return {"y": 2 * inputs["x"]}

    def program(self, config, device):
        return gb.Program(SOURCE)

    def buffers(self, config, inputs):
        return {"y": gb.Out(np.empty(1, "f4")), "x": gb.In(inputs["x"])}

    def solve(self, ctx):
        resident = []
        for launch in range(1, LAUNCHES + 1):
            ctx.launch("twice", 1, 1, ctx.buffers.y, ctx.buffers.x)
            if launch % 10 == 0:
                ctx.read(ctx.buffers.y)
            if launch % (LAUNCHES // 10) == 0:
                resident.append(psutil.Process().memory_info().rss)
        return {"y": ctx.buffers.y, "resident": resident}


if __name__ == "__main__":
    bare = seconds_in_a_new_process("pass", runs=9)
    importing = seconds_in_a_new_process("import gpubench", runs=9) - bare
    print(f"import gpubench         {importing:6.3f} s  (target 0.3)")
    print(f"first tiny result, cold {seconds_in_a_new_process(FIRST_RESULT):6.2f} s  (target 5)")
    print(f"all apps at tiny, cold  {seconds_in_a_new_process(ALL_TINY, 1):6.1f} s  (target 60)")
    beyond, whole = seconds_beyond_sampling()
    print(f"a point beyond sampling {beyond * 1e3:6.2f} ms (target 2); in all {whole * 1e3:.2f} ms")
    print(f"stopping                {seconds_to_stop():6.2f} s  (target 2)")
    early, *_, late = gb.compute(ManyLaunches(), device="cpu")["resident"] / 1e6
    print(f"worker's memory         {early:6.1f} MB after {LAUNCHES // 10:,} launches")
    print(f"                        {late:6.1f} MB after {LAUNCHES:,}")
