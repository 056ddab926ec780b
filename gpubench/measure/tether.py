"""`python -m gpubench.measure.tether SECONDS PARENT ORDER` is `once` with no worker over it.

The system ends it after SECONDS, by SIGALRM, or when PARENT dies, whatever it is doing.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Sequence

from gpubench.measure import once

PR_SET_PDEATHSIG = 1
# The exit status after a whole solve. 0 would prove nothing: a user's function may call exit().
SOLVED = 77


def tethered(argv: Sequence[str], seconds: float) -> list[str]:
    """`argv` is that of `once.invocation`."""
    module = "gpubench.measure.tether"
    return [sys.executable, "-P", "-m", module, repr(seconds), str(os.getpid()), argv[-1]]


def main(seconds: float, parent: int, order: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it died before that
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)
    once.main(order)
    sys.exit(SOLVED)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
