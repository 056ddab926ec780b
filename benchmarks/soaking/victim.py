"""The run that gets killed: `python -m soaking.victim POINTS SEED`. It prints its progress."""

import sys

import gpubench as gb
from soaking.faults import planned_faults, sweep

JOURNAL, RESULTS = "run.journal", "results.nc"


def announce(job):
    print(job.progress[0], flush=True)


if __name__ == "__main__":
    points, seed = map(int, sys.argv[1:])
    gb.save(sweep(points, planned_faults(points, seed), store=JOURNAL, progress=announce), RESULTS)
