"""The only way to a device: it takes the locks, compiles ahead, and replaces workers that die.

A supervisor runs on the device's own host, in the user's process or in a Dask worker.
"""

import contextlib
import dataclasses
import functools
import math
import sys
import threading
import typing
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from gpubench.backends.base import Build
from gpubench.core.cores import core_count, first_cores
from gpubench.core.device import Device
from gpubench.core.errors import Cancelled, Killed, PointError, Status
from gpubench.core.parameters import to_json
from gpubench.core.protocol import Protocol
from gpubench.core.record import Record
from gpubench.engine import limits, pool
from gpubench.engine.discovery import showing_only, with_the_host
from gpubench.engine.environment import DEFAULT_SETTINGS, SHARED, WorkerSettings
from gpubench.engine.locks import TemporaryFolder, alone_on, sharing_the_cores
from gpubench.engine.pool import ATTEMPTS, KILLED_OFTEN, CompilerCrashed, SharedCache, Worker
from gpubench.measure.link import Phase
from gpubench.measure.runner import Prebuilt, Task
from gpubench.workloads.base import Point

# A probe waits for many short solves at once, for about a quarter of this.
BURST_SECONDS = 1.0
# Other failures are cheap to find again, and may have been the machine's: it was out of memory.
LASTING = (Status.WRONG, Status.BUILD_FAILED, Status.CRASHED, Status.TIMEOUT)
# Of workers with settings of their own: enough for a search's finalists. Each may hold a GPU.
MOST_IDLE = 5
# A shared worker has loaded the user's libraries, so it takes many seconds to replace.
SHARED_IDLE_SECONDS = 900.0
# How long a worker that has found its function to use the card waits for the job that follows.
TRIAL_KEPT_SECONDS = 60.0
MOST_COMPILERS = 14
# Each compiler holds a context, which takes about this much of the host and of a GPU.
BYTES_PER_COMPILER = 600 << 20
SHARE_OF_MEMORY = 0.2
# With a GPU, the supervisor and the measuring worker need a core each. A CPU's worker builds too.
CORES_LEFT_FREE = {"gpu": 2, "cpu": 1}

# A function is asked what this many points will compile, so that the compilers start soon.
ASKED_AT_ONCE = 16

# What a driver is to compile, or a function that compiles into a library's own cache.
Buildable = Build | Callable[[], None]
WorkerKey = tuple[Device, WorkerSettings, int]  # the last is the repeat


class Unusable(PointError):
    """The device cannot be opened, whatever the point."""


class Supervising(typing.Protocol):
    """A supervisor here, or the proxy of one on another host. One thread at a time uses it."""

    def compile_ahead(self, point: Point, task: Task, cards: int) -> None:
        """Start a build that is needed soon. `cards` devices share the host's cores for that."""

    def stop_compiling(self) -> None: ...

    def measure(self, point: Point, task: Task) -> tuple[Record, bool]:
        """The outcome, and whether it is the point's own doing rather than the machine's."""

    def request(
        self,
        method: str,
        point: Point,
        task: Task,
        *more: Any,
        on_progress: Callable[[float], None] | None = None,
    ) -> Any:
        """Any other of a worker's `Requests`."""

    def release(self) -> None:
        """Give back the cores and the memory, until the next request."""

    def close(self) -> None: ...


class Supervisor:
    """Serves one physical device for one job, with one measuring worker at a time."""

    def __init__(self, stop: threading.Event, cache: SharedCache) -> None:
        self._stop, self._cache = stop, cache
        self._worker: Worker | None = None
        self._worker_key: WorkerKey | None = None
        self._batch = 0
        self._in_batch: set[WorkerKey] = set()
        self._unusable: dict[Device, PointError] = {}
        self._preparing_on_gpu: set[str] = set()  # tokens of workloads that the CPU runs
        self._folder: TemporaryFolder | None = None
        self._compilers: Compilers | None = None
        self._last_ahead: Build | None = None
        self._cards = 1
        # For workloads that compile when called: the points to come, and what some will compile.
        self._unasked: dict[tuple[str, str], tuple[Point, Task]] = {}
        self._builds: dict[tuple[str, str], list[Buildable]] = {}

    def measure(self, point: Point, task: Task) -> tuple[Record, bool]:
        try:
            self._ask_for_builds(point, task)
            self._await_builds(point)
            record = self.request("measure", point, task)
        except Unusable:
            raise
        except PointError as error:
            lasting = error.status in LASTING and not isinstance(error, Killed)
            return Record(status=error.status, message=str(error)), lasting
        record.samples = np.asarray(record.samples)
        return record, True

    def request(
        self,
        method: str,
        point: Point,
        task: Task,
        *more: Any,
        on_progress: Callable[[float], None] | None = None,
    ) -> Any:
        """A worker that is killed from outside, or by its compiler, is given another try."""
        for _ in range(ATTEMPTS):
            try:
                if method == "measure" and not task.prebuilt:
                    task = dataclasses.replace(task, prebuilt=self._prebuilt(point, task))
                with contextlib.suppress(CompilerCrashed):
                    return self._call(method, point, task, more, on_progress)
                return self._call(method, point, task, more, on_progress)
            except Killed as error:
                death = str(error)
            except PointError as error:
                if point.device in self._unusable:
                    raise Unusable(error.status, str(error)) from error
                if self._shows_the_cards_after(error, point):
                    return Supervisor.request(self, method, point, task, *more)
                if error.status is Status.BUILD_FAILED:
                    raise point.workload.with_hint(error) from None
                raise
        raise Killed(Status.CRASHED, f"{death} {KILLED_OFTEN}")

    def _prebuilt(self, point: Point, task: Task, *, keep: bool = False) -> Prebuilt | None:
        """Wait for the task's build, if it was submitted. A CPU's worker builds meanwhile."""
        compilers, worker = self._compilers, self._worker
        if not compilers or compilers.device != point.device:
            return None
        is_open = worker and worker.device == point.device and not worker.settings.workload
        if worker and is_open and point.device.kind == "cpu":
            compilers.share_with(worker, task.protocol.build_timeout, self._stop)
        return compilers.take(task.build, self._stop, keep=keep)

    def _shows_the_cards_after(self, error: PointError, point: Point) -> bool:
        """Where inputs or a reference cannot be made with the GPUs hidden, try once with them."""
        workload, is_cpu = point.workload, point.device.kind == "cpu"
        if not (error.status is Status.INVALID and workload.may_prepare_on_gpu and is_cpu):
            return False
        if any(device.kind == "gpu" for device in with_the_host()):
            self._preparing_on_gpu ^= {workload.token}
        return workload.token in self._preparing_on_gpu

    def _call(self, method: str, point: Point, task: Task, more: Any, on_progress: Any) -> Any:
        slack, token = BURST_SECONDS if method == "probe" else 0, point.workload.token
        deadlines = {
            Phase.BUILD: task.protocol.build_timeout,
            Phase.FIRST_LAUNCH: task.protocol.build_timeout,
            Phase.SOLVE: limits.solve_timeout(point, task.protocol) + slack,
        }
        with alone_on(point.device, self._stop):
            if method == "measure" and task.visit.batch != self._batch:
                self._end_batch()
                self._batch = task.visit.batch
            worker = self._worker_for(point, task.protocol)
            process = math.ceil(task.visit.processes)
            if process > worker.generation:
                if worker.loaded:
                    worker.close()
                    worker = self._worker_for(point, task.protocol)
                worker.generation = process
            if self._batch and self._worker_key:
                self._in_batch.add(self._worker_key)
            if token not in worker.loaded:
                worker.call("load", token, point.workload.pickled, stop=self._stop)
                worker.loaded.add(token)
            answer = worker.call(
                method,
                *(token, task, *more),
                stop=self._stop,
                deadlines=deadlines,
                cache=self._cache,
                on_progress=on_progress,
            )
        if method == "uses_card" and answer:  # it has imported libraries, which takes seconds
            pool.keep(worker, self._worker_key, seconds=TRIAL_KEPT_SECONDS)
            self._worker = None
        return answer

    def _worker_for(self, point: Point, protocol: Protocol) -> Worker:
        """Each repeat of a sweep gets a fresh one."""
        if failure := self._unusable.get(point.device):
            raise PointError(failure.status, str(failure))
        key = device, settings, repeat = point.device, self._settings(point, protocol), point.repeat
        if self._worker and self._worker.alive and key == self._worker_key:
            return self._worker
        self._release_worker()
        try:
            idle = pool.take(key, owner=self) or pool.take(key)
            self._worker = idle or pool.open_worker(device, self._stop, settings, fresh=repeat > 0)
        except PointError as error:
            if not isinstance(error, Killed) and settings == DEFAULT_SETTINGS:
                self._unusable[device] = error
            raise
        self._worker_key = key
        return self._worker

    def _settings(self, point: Point, protocol: Protocol) -> WorkerSettings:
        workload, is_pinned = point.workload, protocol.pin and point.device.kind == "cpu"
        if is_pinned and sys.platform != "linux":
            raise PointError(Status.INVALID, "pin=True works on Linux alone. Leave it out.")
        threads = workload.threads(point.config)
        cores = first_cores(threads) if is_pinned else ()
        checkout = workload.checkout
        if workload.needs_driver:  # commits share a worker where they can, and so its bias
            project = tuple(checkout.own_variables.items()) if checkout else ()
            return WorkerSettings(threads, cores, project=project)
        # What is labelled with the CPU must not find a GPU to work on.
        sees_all = workload.token in self._preparing_on_gpu and point.device.kind != "gpu"
        cards = () if sees_all else tuple(showing_only(point.device).items())
        if workload.needs_folder:
            self._folder = self._folder or TemporaryFolder("builds")
        folder = str(self._folder.path) if self._folder and workload.needs_folder else ""
        project = tuple(checkout.variables.items()) if checkout else ()
        owner = SHARED if workload.shares_a_worker else workload.token
        return WorkerSettings(threads, cores, owner, folder, cards, project=project)

    def _release_worker(self) -> None:
        """One with settings of its own is kept until the job ends; any other, for any call."""
        worker, self._worker = self._worker, None
        if worker is None:
            return
        with contextlib.suppress(PointError, Cancelled):
            if worker.alive and self._worker_key in self._in_batch:
                worker.call("set_aside", stop=self._stop)
                pool.keep(worker, self._worker_key, owner=self)
                return
            if worker.alive and worker.device:
                worker.call("release", stop=self._stop)
                worker.loaded.clear()
                worker.generation = 1
                if worker.settings.is_reusable:
                    seconds = SHARED_IDLE_SECONDS if worker.settings.workload else None
                    pool.keep(worker, pool.key_for(worker.device, worker.settings), seconds=seconds)
                else:
                    pool.keep(worker, self._worker_key, owner=self, most=MOST_IDLE)
                return
        worker.close()

    def _end_batch(self) -> None:
        """Release the workers that were set aside between its rounds."""
        keys, self._in_batch, self._batch = self._in_batch, set(), 0
        current = self._worker, self._worker_key
        for key in keys - {self._worker_key}:
            self._worker, self._worker_key = pool.take(key, owner=self), key
            self._release_worker()
        self._worker, self._worker_key = current

    def compile_ahead(self, point: Point, task: Task, cards: int) -> None:
        if self._compilers and self._compilers.device != point.device:
            self._close_compilers()
        self._cards = cards
        if point.workload.compiles_when_called:
            if _key_of(point) not in self._builds:
                self._unasked[_key_of(point)] = point, task
            # The first two points compile for themselves, and meanwhile the compilers start.
            if (load := point.workload.load_compiler) and len(self._unasked) > 2:
                self._compilers_for(point).start_one(load, task.protocol.build_timeout)
            return
        if self._last_ahead is None:
            # The measuring worker does the first build. It opens the device now, since drivers
            # make contexts one at a time and it would queue behind all the compilers.
            with contextlib.suppress(PointError), alone_on(point.device, self._stop):
                self._worker_for(point, task.protocol)
        elif self._last_ahead != task.build and point.device not in self._unusable:
            self._compilers_for(point).submit(task.build, task.protocol.build_timeout)
        self._last_ahead = task.build

    def _compilers_for(self, point: Point) -> "Compilers":
        if self._compilers is None:
            self._compilers = Compilers(point.device, _compiler_count(point.device, self._cards))
        return self._compilers

    def _ask_for_builds(self, point: Point, task: Task) -> None:
        """Have the worker say what the points that share this one's inputs will compile.

        Only a call can show that, since it depends on the arguments' types and alignments.
        """
        self._unasked.pop(_key_of(point), None)
        try:
            if not self._unasked or self.request("builds", point, task, []) is None:
                return
            inputs = _inputs_of(point)
            alike = [pair for pair in self._unasked.values() if _inputs_of(pair[0]) == inputs]
            for start in range(0, len(alike), ASKED_AT_ONCE):
                points, tasks = zip(*alike[start : start + ASKED_AT_ONCE], strict=True)
                found = self.request("builds", point, task, tasks) or [[]] * len(tasks)
                for each, builds in zip(points, found, strict=True):
                    del self._unasked[_key_of(each)]
                    self._builds[_key_of(each)] = builds
                    for build in builds:
                        self._compilers_for(each).submit(build, task.protocol.build_timeout)
        except PointError:  # each point then compiles for itself, and the culprit fails alone
            self._unasked.clear()

    def _await_builds(self, point: Point) -> None:
        for build in self._builds.pop(_key_of(point), ()):
            assert self._compilers is not None
            self._compilers.withdraw(build)
            self._compilers.take(build, self._stop)

    def stop_compiling(self) -> None:
        """A library's compilers take seconds to start and hold no device, so idle ones stay."""
        self._unasked, self._builds, self._last_ahead = {}, {}, None
        if self._compilers and not self._compilers.are_harmless:
            self._close_compilers()

    def _close_compilers(self) -> None:
        compilers, self._compilers, self._last_ahead = self._compilers, None, None
        self._unasked, self._builds = {}, {}
        if compilers:
            compilers.close()

    def release(self) -> None:
        self._close_compilers()
        self._end_batch()
        self._release_worker()

    def close(self) -> None:
        try:
            self.release()
        finally:
            pool.close_all(owner=self)
            if self._folder:
                self._folder.close()


def _key_of(point: Point) -> tuple[str, str]:
    return point.workload.token, to_json(point.config)


def _inputs_of(point: Point) -> tuple[Any, ...]:
    workload, config = point.workload, point.config
    return workload.token, point.device, to_json(workload.data_parameters(config))


def _compiler_count(device: Device, cards: int) -> int:
    """How many may work for one device, where `cards` devices of the host each have their own."""
    shares = cards if device.kind == "gpu" else 1
    room = SHARE_OF_MEMORY * min(device.memory, pool.host_room() // shares) // BYTES_PER_COMPILER
    cores = core_count() // shares - CORES_LEFT_FREE.get(device.kind, 0)
    return max(1, min(MOST_COMPILERS, cores, int(room)))


class Compilers:
    """Compiles ahead in up to `count` workers. Threads would not do: drivers build one at a time.

    Workers start as builds pile up, so a search that looks little ahead starts few.
    """

    def __init__(self, device: Device, count: int) -> None:
        self.device = device
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="gpubench compiler")
        self._builds: dict[Buildable, Future[Prebuilt | None]] = {}
        self._hold_the_device = False
        self._unstarted = count

    @property
    def are_harmless(self) -> bool:
        """Whether they use neither cores nor the device."""
        return not self._hold_the_device and all(each.done() for each in self._builds.values())

    def submit(self, build: Buildable, timeout: float) -> None:
        self._hold_the_device |= not callable(build)
        if build not in self._builds:
            self._builds[build] = self._threads.submit(self._build, build, timeout)

    def start_one(self, load: Callable[[], None], timeout: float) -> None:
        """Have one more worker load a library's compiler, unless all have."""
        if self._unstarted:
            self._unstarted -= 1
            self.submit(functools.partial(load), timeout)  # each is another build

    def withdraw(self, build: Buildable) -> None:
        """Drop a build that has not begun: a GPU's worker would only wait behind the others."""
        if self.device.kind == "gpu" and build in self._builds and self._builds[build].cancel():
            del self._builds[build]

    def share_with(self, worker: Worker, timeout: float, stop: threading.Event) -> None:
        """Have a measuring worker take builds that have not begun, until none is left."""
        for build, queued in self._builds.items():
            if worker.alive and not callable(build) and queued.cancel():
                self._builds[build] = future = Future[Prebuilt | None]()
                try:
                    with sharing_the_cores(stop):
                        future.set_result(self._build_in(worker, build, timeout, stop))
                except PointError as error:
                    future.set_exception(error)

    def take(
        self, build: Buildable, stop: threading.Event, *, keep: bool = False
    ) -> Prebuilt | None:
        """A submitted build's binary and seconds, or its failure; None if it is yet to be built."""
        future = self._builds.get(build) if keep else self._builds.pop(build, None)
        if future is None:
            return None
        # A CPU is timed only once all builds are over.
        awaited = [future, *(self._builds.values() if self.device.kind == "cpu" else ())]
        while wait(awaited, pool.POLL_SECONDS).not_done:
            if stop.is_set():
                raise Cancelled
        return future.result()

    def _build(self, build: Buildable, timeout: float) -> Prebuilt | None:
        with sharing_the_cores(self._stop):
            worker = pool.take(self.device, owner=self) or Worker(device=self.device)
            try:
                return self._build_in(worker, build, timeout, self._stop)
            finally:
                if worker.alive:
                    pool.keep(worker, self.device, owner=self)

    def _build_in(
        self, worker: Worker, build: Buildable, timeout: float, stop: threading.Event
    ) -> Prebuilt | None:
        deadlines = pool.START_DEADLINE | {Phase.BUILD: timeout}
        try:
            return worker.call("build", self.device, build, stop=stop, deadlines=deadlines)
        except PointError as error:
            is_the_source = error.status in (Status.BUILD_FAILED, Status.TIMEOUT)
            if is_the_source and not isinstance(error, Killed | CompilerCrashed):
                raise
            return None

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)
        pool.close_all(owner=self)
