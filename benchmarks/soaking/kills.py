"""A sweep with faulty points, whose workers and parent are killed at random moments."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

import gpubench as gb
from gpubench.engine.journal import read_journal
from gpubench.measure.processes import adopt_orphans
from soaking import leftovers
from soaking.faults import STATUSES, planned_faults
from soaking.victim import JOURNAL, RESULTS

FULL, SHORT = (2000, 20), (140, 6)  # points, kills
MOST_SECONDS = 1800
# A kill comes up to this long after the point that was drawn for it: a few points later.
LONGEST_DELAY = 0.02
# These are found again on every resumption, so no journal holds them.
NOT_JOURNALLED = ("invalid", "launch_failed")


class Parent:
    """One life of the process that runs the sweep."""

    def __init__(self, root, points, seed):
        package = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        own = {"TMPDIR": str(root / "tmp"), "POCL_CACHE_DIR": str(root / "cache")}
        own["GPUBENCH_LOCK_DIR"] = own["TMPDIR"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "soaking.victim", str(points), str(seed)],
            cwd=root / "work",
            env=os.environ | own | {"PYTHONPATH": os.pathsep.join(filter(None, package))},
            stdout=subprocess.PIPE,
        )
        self.done = 0
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        with self.process.stdout as lines:
            for line in lines:
                self.done = int(line)

    def wait_for(self, condition, deadline):
        """What `condition` gave, or None if the process ended first."""
        while self.process.poll() is None:
            if found := condition():
                return found
            if time.monotonic() > deadline:
                raise TimeoutError(f"The sweep is stuck after {self.done} points.")
            time.sleep(0.002)
        return None

    def kill_a_worker(self):
        for child in leftovers.descendants(psutil.Process(self.process.pid)):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "gpubench.engine.worker" in child.cmdline():
                    child.kill()
                    return True
        return False

    def kill(self):
        self.process.kill()
        self._listener.join()
        return self.process.wait() == -signal.SIGKILL


class Trial:
    """The sweep across all its lives, and what was seen after each."""

    def __init__(self, root, points, seed):
        self.root, self.points, self.seed = root, points, seed
        self.faults = planned_faults(points, seed)
        self.expected = [STATUSES.get(self.faults.get(p), "ok") for p in range(points)]
        self.landed = Counter()
        self.first_seen = {}
        self.lost, self.doubled, self.processes, self.locks = [], [], [], []

    def run(self, kills):
        rng, deadline = random.Random(self.seed), time.monotonic() + MOST_SECONDS
        targets = rng.sample(["parent", "worker"] * (kills // 2), kills)
        parent = Parent(self.root, self.points, self.seed)
        try:
            for target, moment in zip(targets, self._moments(rng, kills), strict=True):
                parent.wait_for(lambda: parent.done >= moment, deadline)  # noqa: B023
                time.sleep(rng.uniform(0, LONGEST_DELAY))
                if target == "worker":
                    self.landed[target] += bool(parent.wait_for(parent.kill_a_worker, deadline))
                else:
                    self.landed[target] += parent.kill()
                    self._inspect(parent.done)
                    parent = Parent(self.root, self.points, self.seed)
            parent.wait_for(lambda: False, deadline)
        finally:
            parent.kill()
        self._inspect(parent.done)
        return parent.process.returncode

    def _moments(self, rng, kills):
        """One in each stretch: a point that sees three kills is taken to have caused them.

        The last stretch has none, so that no kill comes after the end.
        """
        stretch = self.points // (kills + 1)
        return [turn * stretch + rng.randint(1, stretch) for turn in range(kills)]

    def _inspect(self, done):
        self.processes += leftovers.surviving_processes()
        self.locks += leftovers.held_locks(self.root / "tmp")
        entries = read_journal(self.root / "work" / JOURNAL).entries
        stored = Counter(place["point"] for place, _ in entries)
        self.doubled += [point for point, count in stored.items() if count > 1]
        finished = (p for p in range(done) if self.expected[p] not in NOT_JOURNALLED)
        self.lost += sorted({*finished, *self.first_seen} - set(stored))
        for place, record in entries:
            self.first_seen.setdefault(place["point"], record.measured_at)


def soak(report, options):
    points, kills = SHORT if options.short else FULL
    adopt_orphans()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("work", "tmp", "cache"):
            (root / name).mkdir()
        trial = Trial(root, points, options.seed)
        code = trial.run(kills)
        report.check(code == 0, "the sweep ran to its end", f"exit status {code}")
        landed = f"{trial.landed['worker']} of a worker, {trial.landed['parent']} of the parent"
        report.check(trial.landed.total() == kills, f"{kills} kills landed ({landed})")
        _check_points(report, trial, gb.load(root / "work" / RESULTS))
        report.none(trial.processes, "no process outlived its parent")
        report.none(trial.locks, "no lock outlived its holder")
        files = leftovers.files_in(root / "tmp") + leftovers.files_in(root / "work")
        report.none(set(files) - {JOURNAL, RESULTS}, "only the journal and the results are left")


def _check_points(report, trial, ds):
    found, points = ds.status.values.tolist(), range(trial.points)
    report.note(", ".join(f"{count:,} {status}" for status, count in Counter(found).most_common()))
    report.check(ds.point.values.tolist() == list(points), f"all {trial.points:,} points are there")
    wrong = (p for p in points if found[p] != trial.expected[p])
    report.none(
        ((p, trial.faults.get(p), found[p], ds.message.values[p]) for p in wrong),
        "each has the right status",
    )
    is_own = ds.verified & (ds.time > 0) & (ds.operations == ds.point + 1)
    report.none(
        ds.point.values[is_own != (ds.status == "ok")], "just the good ones have their own numbers"
    )
    report.none(trial.lost, "every finished point was in the journal after each kill")
    report.none(trial.doubled, "none is in the journal twice")
    again = (p for p, moment in trial.first_seen.items() if ds.measured_at.values[p] != moment)
    report.none(again, "none was measured again once it was recorded")
