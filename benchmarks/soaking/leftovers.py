"""Processes, files and locks that a run left behind."""

import contextlib
import fcntl
import time

import psutil

PATIENCE_SECONDS = 10


def descendants(process=None):
    """The living ones."""
    found = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in (process or psutil.Process()).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [child] * (child.status() != psutil.STATUS_ZOMBIE)
    return found


def surviving_processes():
    """Those of ours that do not end by themselves, which are then killed. Adopt orphans first."""
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while descendants() and time.monotonic() < give_up_at:
        time.sleep(0.02)
    found = []
    for process in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(" ".join(process.cmdline()))
            process.kill()
    return found


def held_locks(folder):
    for path in folder.glob("*.lock"):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield path.name


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
