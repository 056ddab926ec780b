"""Ordering launches on a CUDA device, and timing them: streams, graphs and the queue."""

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from cuda.bindings import driver

from gpubench.backends.base import Timeline
from gpubench.backends.cuda.cupti import Trace, plain_name
from gpubench.backends.cuda.driver import Launch, Memory, Module, checked, free_with
from gpubench.core.units import MILLISECOND

SIDE_STREAMS = 4
GATE_PATIENCE_NS = 250_000_000
# Launches that wait behind the gate; the driver's queue is finite.
MOST_GATED = 64
# Records are read and dropped past this many launches, so that a long solve holds no more.
MOST_UNREAD = 1 << 17
GRAPH_NAME, GATE = "graph", "gate"

Group = Sequence[Launch]  # launches that may overlap


class Streams:
    """The main stream, and a few beside it for launches that may overlap."""

    def __init__(self) -> None:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.main, *self._sides = (
            checked(driver.cuStreamCreate(flags)) for _ in range(1 + SIDE_STREAMS)
        )
        self._order = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def issue(self, group: Group) -> None:
        """The launches run side by side, after the main stream's work and before its next."""
        if len(group) == 1:
            group[0].issue(self.main)
            return
        sides = self._sides[: len(group)]
        self._follow(sides, self.main)
        for number, launch in enumerate(group):
            launch.issue(sides[number % len(sides)])
        for side in sides:
            self._follow([self.main], side)

    def _follow(self, followers: Sequence[Any], leader: Any) -> None:
        checked(driver.cuEventRecord(self._order, leader))
        for follower in followers:
            checked(driver.cuStreamWaitEvent(follower, self._order, 0))

    def wait(self) -> None:
        checked(driver.cuStreamSynchronize(self.main))


class Gate:
    """Holds the main stream back while the host issues work. See kernels/harness/gate.cu."""

    def __init__(self, module: Module, streams: Streams) -> None:
        self._function, self._streams = module.function(GATE), streams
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
    """See `Replay`. Its graphs hold up to `batch` solves each."""

    def __init__(self, solve: Sequence[Group], batch: int, streams: Streams, gate: Gate) -> None:
        self._solve, self._batch, self._streams, self._gate = list(solve), batch, streams, gate
        self._graphs: dict[int, Graph] = {}
        self._events: list[Any] = []

    def _graph(self, solves: int) -> Graph:
        if solves not in self._graphs:
            self._graphs[solves] = Graph(self._solve * solves, self._streams)
        return self._graphs[solves]

    def run(self, solves: int, reset: Callable[[], Any] | None = None) -> float:
        if reset is None:
            sizes = [self._batch] * (solves // self._batch) + [1] * (solves % self._batch)
            self._issue([self._graph(size) for size in sizes], pair=0)
            return self._seconds(pairs=1)
        for number in range(solves):
            reset()
            self._issue([self._graph(1)], pair=number)
        return self._seconds(pairs=solves)

    def _issue(self, graphs: Sequence[Graph], pair: int) -> None:
        """Between a pair of events, which the gate keeps from seeing the host's delays."""
        main, events = self._streams.main, self._events
        while len(events) < 2 * (pair + 1):
            events.append(checked(driver.cuEventCreate(0)))
            free_with(self, driver.cuEventDestroy, events[-1])
        with self._gate.closed() as open_gate:
            checked(driver.cuEventRecord(events[2 * pair], main))
            for number, graph in enumerate(graphs):
                graph.issue(main)
                if number == MOST_GATED // 2:
                    open_gate()
            checked(driver.cuEventRecord(events[2 * pair + 1], main))

    def _seconds(self, pairs: int) -> float:
        self._streams.wait()
        ends = (self._events[2 * pair : 2 * pair + 2] for pair in range(pairs))
        return MILLISECOND * sum(checked(driver.cuEventElapsedTime(*each)) for each in ends)


class Queue:
    """Issues launches, and reads their times from the trace.

    With no trace, it waits for each launch and reads the host's clock. It has no gate while a
    profiler is watching, which must see nothing but the solve.
    """

    def __init__(self, streams: Streams, trace: Trace | None, gate: Gate | None) -> None:
        self._streams, self.trace, self._gate = streams, trace, gate
        self._group: list[Launch] | None = None
        self._recorded: list[Group] | None = None
        self._unread: list[str] = []  # the name of each launch; the gate has none
        self._symbols = {GATE}
        self._running: list[Graph] = []
        self._timeline = Timeline()

    def add(self, launch: Launch) -> None:
        self._symbols.add(launch.function.symbol)
        if self._group is None:
            self._add_group([launch])
        else:
            self._group.append(launch)

    def _add_group(self, group: Group) -> None:
        if self._recorded is not None:
            self._recorded.append(group)
            return
        names = [launch.function.name for launch in group]
        # Whether launches overlap must not depend on how quickly the host can issue them.
        gate = self._gate if len(group) > 1 and self.trace else None
        with self._timing([""] * bool(gate) + names), gate.closed() if gate else nullcontext():
            self._streams.issue(group)

    @contextmanager
    def _timing(self, names: list[str]) -> Iterator[None]:
        """For a block that launches these kernels, in this order."""
        if self.trace and self.trace.is_on:
            yield
            self._unread += names
            if len(self._unread) > MOST_UNREAD:
                self._read()
            return
        self._streams.wait()
        start = time.perf_counter_ns()
        yield
        self._streams.wait()
        end = time.perf_counter_ns()
        for name in set(names) - {""}:
            self._timeline.add(name, start, end, names.count(name))

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._group is not None:
            yield
            return
        group = self._group = []
        try:
            yield
        finally:
            self._group = None
        for start in range(0, len(group), MOST_GATED):
            self._add_group(group[start : start + MOST_GATED])

    @contextmanager
    def graph(self) -> Iterator[None]:
        if self.is_in_block:
            yield
            return
        with self.recording() as groups:
            yield
        if groups:
            self._running.append(graph := Graph(groups, self._streams))
            with self._timing([GRAPH_NAME] * graph.launches):
                graph.issue(self._streams.main)

    @contextmanager
    def recording(self) -> Iterator[list[Group]]:
        """The launches in this block are listed, and not issued."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    @property
    def is_in_block(self) -> bool:
        return self._recorded is not None or self._group is not None

    def _read(self) -> None:
        self._streams.wait()
        names, self._unread, self._running = self._unread, [], []
        if not (self.trace and self.trace.is_on):
            return
        found = sorted(self.trace.take(), key=lambda each: each.call)
        if len(found) > len(names):  # a reference may use the card too, through another library
            ours = {plain_name(symbol.encode()) for symbol in self._symbols}
            found = [each for each in found if each.name in ours]
        if len(found) != len(names) or not all(each.end for each in found):
            self._timeline.refuse(f"CUPTI timed {len(found)} of {len(names)} launches")
        stamps = [(each.start, each.end) for each in found] + [(0, 0)] * len(names)
        for (start, end), name in sorted(zip(stamps, names, strict=False)):
            if name:
                self._timeline.add(name, start, end)

    def collect(self) -> Timeline:
        self._read()
        timeline, self._timeline = self._timeline, Timeline()
        return timeline
