"""The only visible card, as another library such as CuPy or PyTorch uses it in this process."""

import functools
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from cuda.bindings import driver

from gpubench.backends.base import NANOSECONDS, Timeline
from gpubench.backends.cuda import cupti
from gpubench.backends.cuda.driver import Memory, checked

# A fill with this word marks where gpubench's own work ends, and the caller's begins.
MARKER = 0x6B7A3C19


def in_use() -> "Card | None":
    """The card, with the context that this process is using made current. None if it has none."""
    failed, context = driver.cuCtxGetCurrent()
    if failed:  # nothing has started the driver
        return None
    if not int(context):
        card = checked(driver.cuDeviceGet(0))
        if not checked(driver.cuDevicePrimaryCtxGetState(card))[1]:
            return None
        context = checked(driver.cuDevicePrimaryCtxRetain(card))
        checked(driver.cuCtxSetCurrent(context))
    return _card_of(int(context))


@functools.cache
def _card_of(context: int) -> "Card":
    return Card()


class Card:
    """Waits for the work of every stream and thread, and reads its times from CUPTI.

    least_time: what CUPTI reads for the least work there is.
    """

    def __init__(self) -> None:
        self._ballast: Any = None
        self._marked = Memory.allocate(4)
        self._awaits_marker = False
        self.least_time = math.nan

    @functools.cached_property
    def _trace(self) -> cupti.Trace | None:
        trace = cupti.start_trace(cupti.KERNEL, cupti.COPY, cupti.FILL)
        if trace is None:
            return None
        self._write_marker(trace)
        return trace if any(a.word == MARKER and a.end for a in trace.take()) else None

    @property
    def is_traced(self) -> bool:
        """Whether CUPTI works here, which `begin` and `work` need."""
        return self._trace is not None

    def begin(self) -> None:
        """Leave all work so far out of `work`, and leave the card idle.

        The marker also has CUPTI ask for its buffer now, and not during the timed call.
        """
        assert self._trace is not None
        self._write_marker(self._trace)
        self._awaits_marker = True

    def _write_marker(self, trace: cupti.Trace) -> None:
        self.wait()
        trace.switch(True)
        checked(driver.cuMemsetD32(self._marked.address, MARKER, 1))
        self.wait()

    def work(self) -> tuple[Timeline, list[str]]:
        """The kernels, copies and fills since `begin`, or since the last call. Wait first.

        Those that have not finished are only named, apart from the others.
        """
        assert self._trace is not None
        timeline, taken = Timeline(), self._trace.take()
        found = sorted((each for each in taken if each.end), key=lambda each: each.start)
        markers = [at for at, each in enumerate(found) if each.word == MARKER]
        if self._trace.dropped() or (self._awaits_marker and not markers):
            timeline.refuse("CUPTI has lost records")
        elif self._awaits_marker:
            marker, *found = found[markers[-1] :]
            self.least_time = (marker.end - marker.start) / NANOSECONDS
        self._awaits_marker = False
        for each in found:
            timeline.add(each.name, each.start, each.end)
        return timeline, [each.name for each in taken if not each.end]

    def untraced(self) -> AbstractContextManager[None]:
        return self._trace.paused() if self._trace else nullcontext()

    def wait(self) -> None:
        checked(driver.cuCtxSynchronize())

    def evict_caches(self, nbytes: int) -> None:
        self._ballast = self._ballast or Memory.allocate(nbytes)
        checked(driver.cuMemsetD8(self._ballast.address, 1, nbytes))
        self.wait()

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        checked(driver.cuMemsetD8(address, byte, nbytes))

    def mark(self, solving: bool) -> None:
        """Tell a profiler, if one is watching, that the solve starts or has ended."""
        driver.cuProfilerStart() if solving else driver.cuProfilerStop()
