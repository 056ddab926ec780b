"""What differs between systems and installations. Windows can read results, but not measure."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpubench.core.errors import GpubenchError

fcntl: Any
resource: Any
try:
    import fcntl
    import resource
except ImportError:
    fcntl = resource = None

IS_POSIX = fcntl is not None
SWITCHED_OFF = ("", "0", "false", "no")


def require_posix() -> None:
    """Workers, their pipes and the locks on devices and journals all need it."""
    if not IS_POSIX:
        raise GpubenchError("Windows can only analyse results: to measure, run gpubench in WSL 2.")


@contextmanager
def noting_interrupts() -> Iterator[list[int]]:
    """Yields a list that gets an entry for each Ctrl-C. A run takes one, and returns as usual."""
    seen: list[int] = []
    before = signal.getsignal(signal.SIGINT)

    def note(number: int, frame: Any) -> None:
        seen.append(number)
        before(number, frame)  # type: ignore[misc, operator]

    # A background job ignores interrupts.
    is_handled = callable(before) and threading.current_thread() is threading.main_thread()
    if is_handled:
        signal.signal(signal.SIGINT, note)
    try:
        yield seen
    finally:
        if is_handled:
            signal.signal(signal.SIGINT, before)


def is_offline() -> bool:
    """Whether GPUBENCH_OFFLINE forbids downloads."""
    return os.environ.get("GPUBENCH_OFFLINE", "").strip().lower() not in SWITCHED_OFF
