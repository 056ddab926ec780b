"""How time and memory grow from one number of points to ten times as many."""

import json
import subprocess
import sys
from pathlib import Path

FULL, SHORT = (10_000, 100_000), (500, 5_000)
# Beyond linear, for caches that a larger table no longer fits in. Quadratic growth would be 10.
SLACK = 1.6
# Differences below these are the machine's noise.
NOISE = {"seconds": 0.3, "bytes": 20e6}
# In CPU seconds: how long a widget may take to show something, and to let a click through.
LONGEST_REFRESH, LONGEST_STALL = 10.0, 1.0
MOST_SECONDS = 3000


def costs(points):
    """In a new process, so that neither size inherits the other's heap."""
    printed = subprocess.run(
        [sys.executable, "-m", "soaking.steps", str(points)],
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        check=True,
        timeout=MOST_SECONDS,
    ).stdout
    return json.loads(printed)


def soak(report, options):
    few, many = SHORT if options.short else FULL
    small, large = costs(few), costs(many)
    report.note(f"{'CPU time, and added memory':<28}{few:>19,}{many:>19,}")
    for step in small:
        cells = (
            f"{c[step]['seconds']:8.2f} s {c[step]['bytes'] / 1e6:5.0f} MB" for c in (small, large)
        )
        report.note(f"{step:<28}{''.join(cells)}")
    for kind, noise in NOISE.items():
        bound = {step: SLACK * many / few * cost[kind] + noise for step, cost in small.items()}
        steep = (step for step in small if large[step][kind] > bound[step])
        report.none(steep, f"no step's {kind} grow faster than the points")
    refreshes = {step: cost for step, cost in large.items() if "stall" in cost}
    for key, name, limit in (
        ("seconds", "refresh", LONGEST_REFRESH),
        ("stall", "stall", LONGEST_STALL),
    ):
        worst = max(refreshes, key=lambda step: refreshes[step][key])
        found = refreshes[worst][key]
        promise = f"the widgets' longest {name} is within {limit:g} s ({found:.2f} s, {worst})"
        report.check(found <= limit, promise, "it is not")
