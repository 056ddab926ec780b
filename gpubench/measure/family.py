"""Ending all that a worker started, including processes that left its session or lost a parent."""

import contextlib
import ctypes
import os
import sys
import time

import psutil

# Each process that a worker starts inherits this variable, with a value of that worker's own.
MARK = "GPUBENCH_FAMILY"
PR_SET_CHILD_SUBREAPER = 36
# A killed process can sit in a GPU's driver for a while.
REAP_SECONDS = 5.0


def adopt_orphans() -> None:
    """A process whose parent ends then becomes our child, and can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def end_descendants(ancestor: int) -> None:
    """Again and again, since one may start another just before it is killed."""
    killed: set[psutil.Process] = set()
    with contextlib.suppress(psutil.Error):
        while found := set(psutil.Process(ancestor).children(recursive=True)) - killed:
            _kill(found)
            killed |= found


def end_marked(mark: str) -> None:
    """For a worker that has died, whose orphans belong to no one."""
    killed: set[psutil.Process] = set()
    while found := {each for each in psutil.process_iter() if _bears(each, mark)} - killed:
        _kill(found)
        killed |= found


def end_leftovers() -> None:
    """What a program left running would disturb the next one. It costs little if there is none."""
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        end_descendants(os.getpid())
        give_up_at = time.monotonic() + REAP_SECONDS
        while time.monotonic() < give_up_at:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.001)


def _bears(process: psutil.Process, mark: str) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        return process.environ().get(MARK) == mark
    return False


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
