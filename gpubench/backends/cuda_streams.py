"""What orders work on a CUDA device: streams, events, the gate and graphs."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpubench.backends.cuda_driver import Memory, checked, free_with
from gpubench.backends.cuda_kernels import Launch, Module

SIDE_STREAMS = 4
GATE_PATIENCE_NS = 250_000_000
NANOSECONDS_PER_MILLISECOND = 1e6
# Graph launches that wait behind the gate; the driver's queue is finite.
MOST_GATED = 32

Group = Sequence[Launch]  # launches that may overlap
Interval = tuple[Any, Any]  # a start event and an end event


def nanoseconds(start: Any, end: Any) -> int:
    return round(checked(driver.cuEventElapsedTime(start, end)) * NANOSECONDS_PER_MILLISECOND)


class Streams:
    """The main stream, and a few beside it for launches that may overlap."""

    def __init__(self) -> None:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.main, *self._sides = (
            checked(driver.cuStreamCreate(flags)) for _ in range(1 + SIDE_STREAMS)
        )
        self._spare: list[Any] = []
        self._order = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def stamp(self, stream: Any = None) -> Any:
        """An event, recorded now. Give it back with `recycle`."""
        event = self._spare.pop() if self._spare else checked(driver.cuEventCreate(0))
        checked(driver.cuEventRecord(event, stream or self.main))
        return event

    def recycle(self, events: Sequence[Any]) -> None:
        self._spare += events

    def overlap(self, group: Group, *, timed: bool) -> list[Interval]:
        """Issue the launches side by side, after the main stream's work and before its next."""
        intervals, sides = [], self._sides[: len(group)]
        for side in sides:
            self._follow(side, self.main)
        for number, launch in enumerate(group):
            side = sides[number % len(sides)]
            start = self.stamp(side) if timed else None
            launch.issue(side)
            intervals += [(start, self.stamp(side))] if timed else []
        for side in sides:
            self._follow(self.main, side)
        return intervals

    def _follow(self, follower: Any, leader: Any) -> None:
        checked(driver.cuEventRecord(self._order, leader))
        checked(driver.cuStreamWaitEvent(follower, self._order, 0))

    def issue(self, group: Group) -> None:
        if len(group) == 1:
            group[0].issue(self.main)
        else:
            self.overlap(group, timed=False)

    def wait(self) -> None:
        checked(driver.cuStreamSynchronize(self.main))


class Gate:
    """See kernels/harness/gate.cu."""

    def __init__(self, module: Module, streams: Streams) -> None:
        self._function, self._streams = module.function("gate"), streams
        host = checked(driver.cuMemHostAlloc(8, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        self._opened = ctypes.c_uint64.from_address(int(host))
        self._opened.value = self._ticket = 0
        self._flag = Memory(int(checked(driver.cuMemHostGetDevicePointer(host, 0))))

    @contextmanager
    def closed(self) -> Iterator[Callable[[], None]]:
        """It opens at the end of the block, or when what this yields is called."""
        self._ticket += 1
        arguments = [self._flag, np.uint64(self._ticket), np.uint64(GATE_PATIENCE_NS)]
        self._function.launch((1,), (1,), arguments).issue(self._streams.main)
        try:
            yield self._open
        finally:
            self._open()

    def _open(self) -> None:
        self._opened.value = self._ticket


class Graph:
    """Groups of launches, each after the one before, as one executable graph."""

    def __init__(self, groups: Sequence[Group], streams: Streams) -> None:
        self.launches = sum(map(len, groups))
        self._held = groups
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuStreamBeginCapture(streams.main, relaxed))
        for group in groups:
            streams.issue(group)
        captured = checked(driver.cuStreamEndCapture(streams.main))
        self._handle = checked(driver.cuGraphInstantiate(captured, 0))
        free_with(self, driver.cuGraphExecDestroy, self._handle)
        checked(driver.cuGraphDestroy(captured))
        checked(driver.cuGraphUpload(self._handle, streams.main))

    def issue(self, stream: Any) -> None:
        checked(driver.cuGraphLaunch(self._handle, stream))


class GraphReplay:
    """See `Replay`. One pair of events times many solves, so its own cost all but vanishes."""

    def __init__(self, solve: Sequence[Group], batch: int, streams: Streams, gate: Gate) -> None:
        self.batch = batch
        self._solve, self._streams, self._gate = list(solve), streams, gate
        self._graphs: dict[int, Graph] = {}

    def _graph(self, solves: int) -> Graph:
        if solves not in self._graphs:
            self._graphs[solves] = Graph(self._solve * solves, self._streams)
        return self._graphs[solves]

    def run(self, solves: int) -> float:
        sizes = [self.batch] * (solves // self.batch) + [1] * (solves % self.batch)
        graphs, streams = [self._graph(size) for size in sizes], self._streams
        with self._gate.closed() as open_gate:
            start = streams.stamp()
            for number, graph in enumerate(graphs):
                graph.issue(streams.main)
                if number == MOST_GATED:
                    open_gate()
            end = streams.stamp()
        streams.wait()
        elapsed = nanoseconds(start, end)
        streams.recycle([start, end])
        return elapsed / 1e9
