"""One measurement at a time on a physical device, across threads and processes."""

import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpubench.engine.environment import IN_WORKER
from gpubench.engine.process import Cancelled

RETRY_SECONDS = 0.05


@contextmanager
def holding(physical: str, stop: threading.Event, *, shared: bool = False) -> Iterator[None]:
    """Compilers share the CPU with each other, but not with a measurement.

    The system releases the lock when its holder dies, so none is ever stale.
    """
    if IN_WORKER in os.environ:  # a reference that calls gpubench: its supervisor holds the lock
        yield
        return
    descriptor = _open(Path(tempfile.gettempdir(), f"gpubench-{physical}.lock"))
    try:
        while not _acquired(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            if stop.wait(RETRY_SECONDS):
                raise Cancelled
        yield
    finally:
        # Explicitly, since a process forked meanwhile shares the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _open(path: Path) -> int:
    """Read-only, and without O_CREAT where it exists, so that all users can share the file."""
    flags = os.O_RDONLY | os.O_NOFOLLOW
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT)
        os.fchmod(descriptor, 0o444)
        return descriptor


def _acquired(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
