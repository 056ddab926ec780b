"""What a worker is doing, kept in memory that it shares with its supervisor.

A message for each solve would wake the supervisor in the middle of what is being timed.
"""

import mmap
import struct
import time
from collections import defaultdict
from enum import StrEnum

LAYOUT = struct.Struct("qd")  # the phase's number, and when its clock started


class Phase(StrEnum):
    """It sets the worker's deadline, and names the culprit of a crash."""

    START = "opening the device"
    BUILD = "building"
    FIRST_LAUNCH = "compiling or starting the kernel"
    SOLVE = "running"
    HOST = "preparing or checking data"
    PROBE = "being probed"


PHASES = list(Phase)


class PhaseClock:
    def __init__(self, descriptor: int) -> None:
        self._shared = mmap.mmap(descriptor, LAYOUT.size)
        self._spent: dict[Phase, float] = defaultdict(float)

    def enter(self, phase: Phase) -> None:
        self._spent.clear()
        self._show(phase)

    def switch(self, phase: Phase) -> None:
        """Change phase within one solve. Unlike `enter`, this renews no deadline."""
        current, seconds = self.read()
        self._spent[current] = seconds
        self._show(phase)

    def read(self) -> tuple[Phase, float]:
        """The phase, and the seconds spent in it."""
        while (content := self._shared[:]) != self._shared[:]:
            pass  # it is being written
        number, since = LAYOUT.unpack(content)
        return PHASES[number], _now() - since

    def _show(self, phase: Phase) -> None:
        self._shared[:] = LAYOUT.pack(PHASES.index(phase), _now() - self._spent[phase])

    def close(self) -> None:
        self._shared.close()


def _now() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # the same in every process
