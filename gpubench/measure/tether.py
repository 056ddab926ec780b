"""`python -m gpubench.measure.tether SECONDS PARENT PROGRAM...` becomes the program.

The system then ends it after SECONDS, by SIGALRM, or when PARENT dies, whatever it is doing.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Sequence

PR_SET_PDEATHSIG = 1


def tethered(argv: Sequence[str], seconds: float) -> list[str]:
    module = "gpubench.measure.tether"
    return [sys.executable, "-P", "-m", module, repr(seconds), str(os.getpid()), *argv]


def main(seconds: float, parent: int, argv: list[str]) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it died before that
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)
    os.execv(argv[0], argv)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
