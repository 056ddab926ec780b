"""How often `gb.history` names the one commit of 20 at which a kernel became 15% slower.

Each trial makes a repository with the step at a random commit, and uses the default settings.
Every other commit edits the kernel's file without changing its work.
"""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

import gpubench as gb

ITERATIONS = 200
KERNEL = """// Revision {revision}
__kernel void iterate(__global float *y, __global const float *x) {{
    float v = x[get_global_id(0)];
    for (int k = 0; k < {iterations}; k++) v = 0.5f * v + 0.25f;
    y[get_global_id(0)] = v + x[get_global_id(0)];
}}
"""
BENCH = """
from pathlib import Path
import numpy as np
import gpubench as gb

iterate = gb.Kernel(
    Path(__file__).with_name("iterate.cl"),
    "iterate",
    args=lambda n: [gb.Out(np.zeros(n, "f4")), gb.In(np.random.default_rng(0).random(n, "f4"))],
    global_size=lambda n: n,
    local_size=64,
    reference=lambda x: [x + 0.5],
)
"""


def make_repository(folder, commits, step_at, step):
    """A first commit, and `commits` more. Those from number `step_at` on do more work."""
    git = ["git", "-C", folder, "-c", "user.name=Benchmark", "-c", "user.email=none@example.com"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    (folder / "bench.py").write_text(BENCH)
    for number in range(commits + 1):
        iterations = round(ITERATIONS * (1 + step * (number >= step_at)))
        (folder / "iterate.cl").write_text(KERNEL.format(revision=number, iterations=iterations))
        subprocess.run([*git, "add", "--all"], check=True)
        subprocess.run([*git, "commit", "--quiet", "-m", f"Revision {number}"], check=True)


def trial(options, step_at):
    """The commits that were named as steps, by number, with their verdicts and ratios."""
    with tempfile.TemporaryDirectory() as folder:
        make_repository(Path(folder), options.commits, step_at, options.step)
        ds = gb.history(
            f"{folder}/bench.py:iterate",
            {"n": options.n},
            commits=f"HEAD~{options.commits}..HEAD",
            device=options.device,
            progress=False,
        )
    changes = enumerate(zip(ds.verdict.values, ds.ratio.values, strict=True), start=1)
    return {number: each for number, each in changes if each[0] in ("slower", "faster")}, ds


def main(options):
    rng, exact, false, durations = random.Random(options.seed), 0, 0, []
    for _ in range(options.trials):
        step_at, started = rng.randint(1, options.commits), time.monotonic()
        named, ds = trial(options, step_at)
        durations.append(time.monotonic() - started)
        exact += list(named) == [step_at] and named[step_at][0] == "slower"
        false += len(named.keys() - {step_at} if options.step else named)
        found = ", ".join(f"{n} ({verdict}, {ratio:.2f})" for n, (verdict, ratio) in named.items())
        print(
            f"step at {step_at:3}: named {found or 'none'}; {(ds.verdict == 'same').sum().item()} "
            f"same, {(ds.status == 'ok').sum().item()} measured, {durations[-1]:.0f} s",
            flush=True,
        )
    print(
        f"On {ds.device.item()}, a step of {options.step:.0%} among {options.commits} commits was "
        f"the only one named in {exact} of {options.trials} trials. False steps: {false}. "
        f"A trial took {sum(durations) / len(durations):.0f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--commits", type=int, default=20)
    parser.add_argument("--step", type=float, default=0.15, help="0 counts only false steps")
    parser.add_argument("--n", type=int, default=16384)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
