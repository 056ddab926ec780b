"""Proof that nothing is lost: `python benchmarks/soak.py [--short] [PART ...]`.

kills  faulty points, while workers and the parent are killed at random moments
files  a full disk, a read-only folder, damage, a newer format, two notebooks on one journal
scale  time and memory at two numbers of points, and the widgets' longest refresh
gpu    200 configurations, 20 of them faulting, on OpenCL and CUDA; run only when named

Each part is bounded in time. The exit status is 1 if anything that is promised did not hold.
"""

import argparse
import importlib
import sys
import time

from soaking.report import Report

USUAL = ["kills", "files", "scale"]
PARTS = [*USUAL, "gpu"]


def options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=USUAL)
    parser.add_argument("--short", action="store_true", help="fewer points and kills, for CI")
    parser.add_argument("--seed", type=int, default=0, help="of the faults, kills and damage")
    parser.add_argument(
        "--device", action="append", help="for `gpu`, in place of the GPU's two back ends"
    )
    chosen = parser.parse_args()
    if unknown := set(chosen.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    return chosen


def main():
    chosen, report = options(), Report()
    for part in chosen.parts:
        started = time.monotonic()
        print(f"== {part}", flush=True)
        with report.guarding(part):
            importlib.import_module(f"soaking.{part}").soak(report, chosen)
        report.note(f"{part} took {time.monotonic() - started:.0f} s")
    print(f"{report.violations} violations")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
