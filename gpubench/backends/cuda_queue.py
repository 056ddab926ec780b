"""Launches on their way to a CUDA device, and their times on the way back.

CUDA does not stamp kernels as OpenCL does: an event marks a place in a stream, and a pair would
also measure any wait for the host. So launches are held back and sent in batches, behind a gate.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from cuda.bindings import driver

from gpubench.backends.cuda_driver import checked
from gpubench.backends.cuda_kernels import Launch
from gpubench.backends.cuda_streams import Gate, Graph, Group, Streams, nanoseconds
from gpubench.backends.timeline import Timeline

# With their events, these fit into the driver's queue of about a thousand commands.
BATCH_LAUNCHES = 64
# Batches are read and dropped past this many, so that a long solve holds no more.
MOST_UNREAD = 32
GRAPH_NAME = "graph"


@dataclass
class _Batch:
    """`spans` holds (kernel, launches, start, end). `steps` keeps what is running alive."""

    steps: list[Group | Graph]
    spans: list[tuple[str, int, Any, Any]] = field(default_factory=list)
    events: list[Any] = field(default_factory=list)


class Queue:
    """Without a gate nothing is timed, and launches are only counted."""

    def __init__(self, streams: Streams, gate: Gate | None) -> None:
        self._streams, self._gate = streams, gate
        self._steps: list[Group | Graph] = []
        self._waiting = 0
        self._group: list[Launch] | None = None
        self._is_recording = False
        self._unread: deque[_Batch] = deque()
        self._latest: tuple[_Batch, int] | None = None  # the last batch read, and its start
        self._timeline = Timeline()

    def add(self, launch: Launch) -> None:
        if self._group is None:
            self._add_step([launch], 1)
        else:
            self._group.append(launch)

    def add_graph(self, graph: Graph) -> None:
        self._add_step(graph, 1)

    def _add_step(self, step: Group | Graph, commands: int) -> None:
        self._steps.append(step)
        self._waiting += commands
        if self._waiting >= BATCH_LAUNCHES and not self._is_recording:
            self.send()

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
        for start in range(0, len(group), BATCH_LAUNCHES):
            part = group[start : start + BATCH_LAUNCHES]
            self._add_step(part, 2 * len(part))

    @contextmanager
    def graph(self) -> Iterator[None]:
        if self._is_recording or self._group is not None:
            yield
            return
        with self._recording() as groups:
            yield
        if groups:
            self.add_graph(Graph(groups, self._streams))

    def record(self, queue: Callable[[], Any]) -> list[Group]:
        """What `queue` would launch."""
        with self._recording() as groups:
            queue()
        return groups

    @contextmanager
    def _recording(self) -> Iterator[list[Any]]:
        self.send()
        self._is_recording = True
        try:
            yield self._steps
        finally:
            self._steps, self._waiting, self._is_recording = [], 0, False

    @property
    def is_in_block(self) -> bool:
        return self._is_recording or self._group is not None

    def send(self) -> None:
        if not self._steps:
            return
        batch, self._steps, self._waiting = _Batch(self._steps), [], 0
        if self._gate is None:
            self._send_untimed(batch)
            return
        with self._gate.closed():
            self._send_timed(batch)
        self._unread.append(batch)
        if len(self._unread) > MOST_UNREAD:
            self._read(self._unread.popleft())

    def _send_untimed(self, batch: _Batch) -> None:
        for step in batch.steps:
            if isinstance(step, Graph):
                step.issue(self._streams.main)
                self._timeline.add(GRAPH_NAME, 0, 0, step.launches)
                continue
            self._streams.issue(step)
            for launch in step:
                self._timeline.add(launch.function.name, 0, 0)
        self._streams.wait()

    def _send_timed(self, batch: _Batch) -> None:
        """One launch's end is the next one's start."""
        streams, events = self._streams, batch.events
        events.append(streams.stamp())
        for step in batch.steps:
            start = events[-1]
            if not isinstance(step, Graph) and len(step) > 1:
                for launch, interval in zip(step, streams.overlap(step, timed=True), strict=True):
                    batch.spans.append((launch.function.name, 1, *interval))
                    events += interval
                events.append(streams.stamp())
                continue
            is_graph = isinstance(step, Graph)
            work: Any = step if isinstance(step, Graph) else step[0]
            work.issue(streams.main)
            events.append(streams.stamp())
            named = (GRAPH_NAME, work.launches) if is_graph else (work.function.name, 1)
            batch.spans.append((*named, start, events[-1]))

    def _read(self, batch: _Batch) -> None:
        """Differences come as 32-bit floats, so each is taken from an event nearby."""
        checked(driver.cuEventSynchronize(batch.events[-1]))
        origin = 0
        if self._latest:
            before, its_origin = self._latest
            origin = its_origin + nanoseconds(before.events[0], batch.events[0])
            self._streams.recycle(before.events)
        self._latest = batch, origin
        stamps, previous, moment = [], batch.events[0], origin
        for kernel, launches, start, end in batch.spans:
            began = moment if start is previous else moment + nanoseconds(previous, start)
            previous, moment = end, began + nanoseconds(start, end)
            stamps.append((began, moment, kernel, launches))
        for began, ended, kernel, launches in sorted(stamps):
            self._timeline.add(kernel, began, ended, launches)

    def collect(self) -> Timeline:
        self.send()
        self._streams.wait()
        while self._unread:
            self._read(self._unread.popleft())
        if self._latest:
            self._streams.recycle(self._latest[0].events)
        timeline, self._timeline, self._latest = self._timeline, Timeline(), None
        return timeline
