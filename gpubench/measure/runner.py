"""The interface between a kind of workload and the code that measures or probes it."""

import math
import statistics
import time
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gpubench.backends.base import Build, Resources
from gpubench.core.device import Device
from gpubench.core.errors import PointError, Status
from gpubench.core.parameters import Config
from gpubench.core.protocol import Protocol
from gpubench.core.record import Record
from gpubench.measure.link import Link
from gpubench.measure.verification import Outputs

# The name of the timer that reads `time.perf_counter`.
HOST_CLOCK = "host clock"
# Short solves are averaged until they span this many steps of the clock, or for this long.
AVERAGED_STEPS, AVERAGING_SECONDS = 1000, 1e-3
FIXED_ADDITIONS = 3000
NOT_COMPILED = "only kernels that gpubench compiles have this"

# A build's binary, where the driver's cache does not pass it on, and the seconds that it took.
Prebuilt = tuple[bytes | None, float]


class Visit(typing.NamedTuple):
    """Which of a point's rounds a task is.

    number, planned: it counts from 0, and `planned` rounds share the protocol's budget.
    samples, median: what the first round took and found. Later ones take as many.
    batch: names the points that take their rounds in turns. Workers keep their problems meanwhile.
    processes: how many processes' worth of rounds the point will then have had. Each time that
        this passes a whole number, the worker is replaced.
    """

    number: int = 0
    planned: int = 1
    samples: int = 0
    median: float = 0.0
    batch: int = 0
    processes: float = 1.0


@dataclass(frozen=True)
class Task:
    """What a worker is told about one point.

    screening: it is one of a search's many trials, so it is verified only once and its transfers
        are not timed.
    cutoff: sampling stops early if the first samples all take longer than this.
    prebuilt: a binary that another process compiled, and the seconds that took.
    """

    config: Config
    build: Build
    protocol: Protocol
    screening: bool = False
    cutoff: float = math.inf
    prebuilt: Prebuilt | None = None
    visit: Visit = Visit()  # noqa: RUF009

    @property
    def is_brief(self) -> bool:
        """Whether the checks and the transfers that a point needs once are left to another task."""
        return self.screening or self.visit.number > 0


@dataclass
class Timing:
    """The seconds of one solve, by the named timer. `fault` says why to disbelieve them.

    `span` runs from the first kernel's start to the last one's end, and `host_time` is how long
    the host waited.
    """

    time: float
    span: float
    timer: str
    host_time: float = math.nan
    kernel_times: Mapping[str, float] = field(default_factory=dict)
    launches: Mapping[str, int] = field(default_factory=dict)
    fault: str | None = None


def averaged(timed: Callable[[], Timing], resolution: float) -> Timing:
    """One sample. A median of single short solves could only move in the steps of their clock."""
    give_up_at, timings = time.perf_counter() + AVERAGING_SECONDS, [first := timed()]
    while len(timings) * first.time < AVERAGED_STEPS * resolution:
        if timings[-1].fault or time.perf_counter() > give_up_at:
            break
        timings.append(timed())
    if len(timings) == 1 or timings[-1].fault:
        return timings[-1]
    mean, kernels = statistics.fmean, first.kernel_times
    return Timing(
        time=mean(each.time for each in timings),
        span=mean(each.span for each in timings),
        timer=first.timer,
        host_time=mean(each.host_time for each in timings),
        kernel_times={k: mean(each.kernel_times.get(k, 0) for each in timings) for k in kernels},
        launches=first.launches,
    )


class Meter(typing.Protocol):
    """Something that counts between `start` and `stop`, and adds up over several such periods."""

    def start(self) -> None: ...

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Invocation:
    """A command line, with its whole environment.

    For a process that does one solve under a profiler: `marks_solve` says that it brackets the
    solve with CUDA's profiler calls, and `kernels` are the names that results give to its
    kernels, where they are known.
    """

    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    cwd: Path | None = None
    marks_solve: bool = False
    kernels: Sequence[str] = ()


@dataclass
class Usage:
    """How one solve uses its device, as far as that can be seen.

    items, group_sizes: of each kernel's largest launch. A driver's own choice of size is left out.
    traffic: the bytes that move if each buffer is read or written once, and an `InOut` both.
    has_transfers: whether the solve itself reads or writes buffers from the host.
    """

    items: dict[str, int] = field(default_factory=dict)
    group_sizes: dict[str, int] = field(default_factory=dict)
    traffic: float = math.nan
    has_transfers: bool = False

    def add(self, kernel: str, items: int, group_size: int | None) -> None:
        if items > self.items.get(kernel, 0):
            self.items[kernel] = items
            self.group_sizes |= {kernel: group_size} if group_size else {}


class Runner(ABC):
    """One point, made ready inside a worker. Every failure is raised as a `PointError`.

    works_in: where the host's share of a solve is done: in the "driver"'s threads, which are all
        but the caller's; in every thread of this "process"; or in a "child" process that the
        caller's thread starts.
    can_check: whether there is anything to check the outputs for.
    checks_every_solve: whether its sampler does so anyway.
    has_solved: whether `verify` has passed.
    warmed_for: the seconds of `verify` that count as warm-up.
    timer_floor: what the timer reads for a solve that does nothing.
    seconds: for probes, the point's measured `time`.
    """

    works_in: Literal["driver", "process", "child"]
    can_check, checks_every_solve = True, False
    has_solved = False
    warmed_for = 0.0
    timer_floor = seconds = math.nan

    def __init__(self, link: Link, device: Device, task: Task) -> None:
        self.link, self.device, self.task, self.protocol = link, device, task, task.protocol
        self.is_cold = task.protocol.cache == "cold"

    # The measuring loop calls these, in this order.

    @abstractmethod
    def verify(self) -> Timing | None:
        """Solve once and check the outputs. Returns the timing, if that can serve as a sample."""

    @abstractmethod
    def sampler(self) -> Callable[[], Timing]:
        """A function that resets the inputs and times one more solve."""

    @abstractmethod
    def checked_sample(self) -> Timing:
        """Poison the outputs, time one solve as the sampler does, and check what it gives."""

    def time_fixed_work(self) -> float:
        """The seconds of a short piece of work that never changes, done as a solve is."""
        started = time.perf_counter()
        sum(range(FIXED_ADDITIONS))
        return time.perf_counter() - started

    @abstractmethod
    def verify_again(self) -> None:
        """Check a solve that follows many others, whose outputs start as the other poison."""

    @abstractmethod
    def verify_on_other_inputs(self, median: float) -> None:
        """Check that solves, which take `median` seconds, do not give an answer that they kept."""

    @abstractmethod
    def conclude(self, record: Record) -> None:
        """Add the counts of work, and whatever else the samples do not show."""

    @abstractmethod
    def compute(self) -> Outputs:
        """The verified outputs of one solve, for `gb.compute`."""

    # Probes call these, on a point that has been verified and timed.

    @property
    @abstractmethod
    def needs_reset(self) -> bool:
        """Whether inputs are put back, or caches evicted, before each solve."""

    @abstractmethod
    def solve(self, meter: Meter | None = None) -> None:
        """Reset, and solve once. The meter runs during the kernels alone."""

    @abstractmethod
    def burst(self, count: int, *, solving: bool = True) -> float:
        """Reset and solve `count` times with as few pauses as can be, and wait.

        Returns the seconds for which the solves kept the device busy. Without `solving`, only the
        resets are done.
        """

    @abstractmethod
    def invocation(self, *, simulated: bool = False) -> AbstractContextManager[Invocation]:
        """A process that does one solve, for a tool to wrap; if `simulated`, on a simulator."""

    def resources(self) -> Mapping[str, Resources]:
        """What the compiler gave each kernel of the solve."""
        raise PointError(Status.INVALID, NOT_COMPILED)

    def usage(self) -> Usage:
        return Usage()

    def compiled(self, *, disassembled: bool = False) -> dict[str, str | bytes]:
        """The kernels' compiled code by its form, such as "ptx"; "sass" if `disassembled`."""
        raise PointError(Status.INVALID, NOT_COMPILED)

    def source_for(self, device: Device) -> str:
        """The text that the workload would compile on another device."""
        raise PointError(Status.INVALID, NOT_COMPILED)

    def solve_through(self, wrap: Callable[[Any], Any]) -> None:
        """Solve once with `wrap(ctx)` in place of the solve's `ctx`, to watch its launches."""
        raise PointError(Status.INVALID, NOT_COMPILED)

    def report(self, share: float) -> None:
        """Tell the user how much of a long pass is done."""
        self.link.send("progress", share)
