"""Kernel timestamps, folded as they arrive so that memory stays flat."""

from collections import Counter

NANOSECONDS = 10**9
# How far a device's clock may run ahead of the host's before it is disbelieved.
CLOCK_TOLERANCE = 1.05
CLOCK_SLACK = 1e-3


class Timeline:
    """The launches of one solve. Stamps count ticks of `tick` ns, and come in order of start."""

    def __init__(self, tick: float = 1) -> None:
        self._per_second = NANOSECONDS / tick
        self.launches: Counter[str] = Counter()
        self._by_kernel: Counter[str] = Counter()
        self._busy = 0
        self._first_start: int | None = None
        self._last_end = 0
        self._fault: str | None = None

    def add(self, kernel: str, start: int, end: int, launches: int = 1) -> None:
        if end < start:
            early = (start - end) * NANOSECONDS / self._per_second
            self._fault = f"the driver says that {kernel} ended {early:.0f} ns before it started"
        if self._first_start is None:
            self._first_start = self._last_end = start
        self._busy += max(0, end - max(start, self._last_end))
        self._last_end = max(end, self._last_end)
        self._by_kernel[kernel] += end - start
        self.launches[kernel] += launches

    @property
    def time(self) -> float:
        """The union of the kernels' intervals."""
        return self._busy / self._per_second

    @property
    def span(self) -> float:
        return (self._last_end - (self._first_start or 0)) / self._per_second

    @property
    def kernel_times(self) -> dict[str, float]:
        return {kernel: total / self._per_second for kernel, total in self._by_kernel.items()}

    def fault(self, host_seconds: float) -> str | None:
        """Why these stamps cannot be true, given how long the host waited for them."""
        if self._fault:
            return self._fault
        if self.span > host_seconds * CLOCK_TOLERANCE + CLOCK_SLACK:
            return f"the driver reports {self.span:.3g} s for what took {host_seconds:.3g} s"
        if self._busy == 0:
            return "the driver reports a time of zero"
        return None
