"""The worker process, which holds a device and answers its supervisor's requests.

It is started as `python -m gpubench.engine.worker PIPE PARENT CLOCK`, with three descriptors.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gpubench.backends.base import Build, Runtime, list_devices, open_device
from gpubench.core import observation
from gpubench.core.arrays import on_host
from gpubench.core.checkout import Checkout, switch_to
from gpubench.core.device import HOST, Device
from gpubench.core.errors import Killed, PointError, Status, blamed_on
from gpubench.core.fingerprint import INSTALLED, fingerprint
from gpubench.core.record import Readings, Record
from gpubench.core.system import fcntl, resource
from gpubench.engine.environment import DEFAULT_SETTINGS, SHARED, WorkerSettings
from gpubench.measure.link import Link, Phase, PhaseClock
from gpubench.measure.loop import measure
from gpubench.measure.runner import Prebuilt, Runner, Task
from gpubench.measure.verification import Outputs
from gpubench.probes import probes
from gpubench.workloads.base import WorkerContext, Workload
from gpubench.workloads.device import DeviceContext
from gpubench.workloads.free_memory import empty_pools
from gpubench.workloads.problem import inputs_identity

NVIDIA_DRIVER = Path("/dev/nvidiactl")
TASKS = Path("/proc/self/task")
# Thread pools spin for up to 0.2 s after their work, unless they are told to do so for ever.
SPINNING_SECONDS = 0.5


class Requests:
    """What a supervisor can ask for, by method name. `token` names a workload that was loaded."""

    _context: WorkerContext

    def __init__(self, link: Link, watchdog: "ParentWatchdog") -> None:
        self._link, self._watchdog = link, watchdog
        self._current_at = time.time()
        self._settings = DEFAULT_SETTINGS
        self._compiler: Runtime | None = None
        self._workloads: dict[str, Workload] = {}
        # Kept to the end, so that a workload which is loaded again finds its modules imported.
        self._checkouts: set[Checkout | None] = set()
        self._batch = self._resident = self._kept = 0

    def devices(self) -> list[Device]:
        return list_devices()

    def open(self, device: Device, settings: WorkerSettings) -> None:
        self._settings = settings
        settings.pin()
        self._open(device, settings)
        if settings.log:
            observation.start(settings.log)

    def _open(self, device: Device, settings: WorkerSettings) -> None:
        if not settings.workload and device.backend != HOST:
            self._context = DeviceContext.open(self._link, device, settings.threads)
            return
        from gpubench.measure.processes import adopt_orphans  # other workers start sooner without

        adopt_orphans()
        # A crash would leave a core file in the user's folder.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        if settings.folder:
            self._watchdog.clean_up_first(settings.folder)
        self._context = WorkerContext(self._link, device, settings.folder)

    def load(self, token: str, pickled: bytes) -> None:
        with blamed_on("Loading the workload in the worker"):
            self._workloads[token] = Workload.unpickle(pickled)
        self._checkouts.add(self._workloads[token].checkout)

    def attempt(self, function: Callable[[], Any]) -> Any:
        """Call what could crash or hang the user's own process, under the deadline of a build."""
        self._link.enter(Phase.BUILD)
        return function()

    def _workload(self, token: str) -> Workload:
        switch_to(self._workloads[token].checkout)
        return self._workloads[token]

    def _runner(self, token: str, task: Task) -> Runner:
        return self._workload(token).runner(self._context, task)

    def measure(self, token: str, task: Task) -> Record:
        runner = None
        try:
            record = measure(runner := self._runner(token, task))
        except PointError as error:
            if runner and runner.has_solved:
                raise
            hides_a_gpu = self._settings.hides_all_cards and NVIDIA_DRIVER.exists()
            if not hides_a_gpu or error.status not in (Status.INVALID, Status.LAUNCH_FAILED):
                raise
            advice = "On the CPU it sees no GPU. If it needs one, give device='gpu'."
            raise PointError(error.status, f"{error}\n{advice}", tainted=error.tainted) from error
        if task.visit.batch:
            record.memory_kept = self._growth(task.visit.batch)
        return record

    def _growth(self, batch: int) -> int:
        """The bytes that the last point added to those held. A new batch drops earlier problems."""
        resident, kept = _resident_bytes(), self._context.kept_bytes
        kept_before = self._kept if batch == self._batch else 0
        growth = max(0, resident - self._resident, kept - kept_before)
        self._batch, self._resident, self._kept = batch, resident, kept
        return growth

    def uses_card(self, token: str, task: Task) -> bool:
        answer = self._workload(token).uses_card(self._context, task)
        self._current_at = time.time()  # the call may have generated modules
        return answer

    def compute(self, token: str, task: Task) -> Outputs:
        return self._runner(token, task).compute()

    def compiled(self, token: str, task: Task) -> dict[str, str | bytes]:
        return self._runner(token, task).compiled(disassembled=True)

    def solve(self, token: str, task: Task, times: int) -> dict[str, str]:
        """Verify a point without timing it.

        With no reference, solve it `times` times for a digest of each output that repeats.
        """
        try:
            runner, digests = self._runner(token, task), {}
            if times and not self._workloads[token].has_reference:
                digests = _repeating_outputs(runner, times)
            else:
                runner.verify()
            with contextlib.suppress(Exception):  # only for what counting the work reads
                runner.conclude(Record())
            return digests
        finally:
            observation.note_libraries()

    def obstacles(self, device: Device, probe: str, names: list[str]) -> dict[str, str]:
        self._link.enter(Phase.PROBE)
        return probes()[probe].obstacles(device, names)

    def probe(
        self, token: str, task: Task, device: Device, probe: str, names: list[str], seconds: float
    ) -> Readings:
        readings = Readings(missing=self.obstacles(device, probe, names))
        if possible := [name for name in names if name not in readings.missing]:
            runner = self._runner(token, task)
            runner.seconds = seconds
            readings |= probes()[probe].read(runner, possible)
        return readings

    def identify_inputs(self, token: str, task: Task) -> str:
        self._link.enter(Phase.HOST)
        return inputs_identity(self._workload(token), task.config, task.protocol.seed)

    def builds(self, token: str, _: Task, tasks: list[Task]) -> Any:
        return self._workload(token).builds(self._context, tasks)

    def build(self, device: Device, build: Build | Callable[[], None]) -> Prebuilt | None:
        """Compile ahead. Another worker gets the binary, or finds it in the compiler's cache."""
        if callable(build):
            self._link.enter(Phase.BUILD)
            return build()
        if isinstance(context := getattr(self, "_context", None), DeviceContext):
            module, seconds = context.module(build)  # it may well measure this one itself
            return context.runtime.binary(module), seconds
        self._compiler = self._compiler or open_device(device)
        self._link.enter(Phase.BUILD)
        started = time.perf_counter()
        binary = self._compiler.binary(self._compiler.build(build))
        return binary, time.perf_counter() - started

    def set_aside(self) -> None:
        """Leave the device's memory and the cores to another worker, until the next round."""
        self._context.drop_problem()
        self.comes_to_rest()

    def release(self) -> None:
        """Forget the last job, and give back its memory."""
        self._workloads.clear()
        self._context.release()
        self._kept = 0
        switch_to(None)
        if self._settings.workload == SHARED:
            empty_pools()
            self._current_at = time.time()  # what libraries have generated meanwhile is no edit

    def comes_to_rest(self) -> bool:
        """Wait until no other thread here is running. False if one goes on."""
        give_up_at = time.monotonic() + SPINNING_SECONDS
        while _running_threads() > 1:
            if time.monotonic() > give_up_at:
                return False
            time.sleep(0.002)
        return True

    def is_current(self) -> bool:
        """False once a user's module has been edited since it could have been imported here."""
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        own = (Path(file) for file in files if file and not file.startswith(INSTALLED))
        real = (path for path in own if path.is_absolute())  # PyTorch makes some names up
        return all(path.exists() and path.stat().st_mtime < self._current_at for path in real)


def _resident_bytes() -> int:
    import psutil  # a worker starts sooner without

    return psutil.Process().memory_info().rss


def _running_threads() -> int:
    count = 0
    for task in TASKS.iterdir() if TASKS.exists() else ():
        with contextlib.suppress(OSError):
            count += (task / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
    return count


def _repeating_outputs(runner: Runner, times: int) -> dict[str, str]:
    found: list[set[tuple[str, str]]] = []
    for _ in range(times):
        outputs = runner.compute()
        found.append({(name, fingerprint(on_host(value))[:16]) for name, value in outputs.items()})
    # A printed time can repeat by chance.
    timings = ("time", "stdout") if "time" in outputs else ()
    return {name: digest for name, digest in set.intersection(*found) if name not in timings}


class ParentWatchdog(threading.Thread):
    """Ends the worker when the supervisor's process ends, which closes the other end of a pipe."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(daemon=True)
        self._descriptor, self._folder = descriptor, ""
        if sys.platform == "linux":  # the system then does it, even while a reference holds the GIL
            fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
        self.start()

    def clean_up_first(self, folder: str) -> None:
        """For a worker that runs programs: they and their builds must not outlast it."""
        self._folder = folder
        if sys.platform == "linux":  # the supervisor may die having only stopped this process
            fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGCONT)

    def run(self) -> None:
        os.read(self._descriptor, 1)  # nothing is ever written
        try:
            if self._folder:
                from gpubench.measure.processes import end_descendants

                end_descendants(os.getpid())
                shutil.rmtree(self._folder, ignore_errors=True)
        finally:
            os.killpg(0, signal.SIGKILL)


def _serve_one(link: Link, requests: Requests) -> Any:
    with blamed_on("Loading the parameters in the worker"):
        method, arguments = link.receive()
    with blamed_on("The worker", Status.CRASHED, tainted=True):
        return getattr(requests, method)(*arguments)


def main(pipe: int, parent: int, clock: int) -> None:
    watchdog = ParentWatchdog(parent)
    link = Link(Connection(pipe), PhaseClock(clock))
    requests = Requests(link, watchdog)
    try:
        while True:
            try:
                link.send("done", _serve_one(link, requests))
            except PointError as error:
                kind = "killed" if isinstance(error, Killed) else "failed"
                link.send(kind, (error.status, str(error), error.tainted))
    except ConnectionError:
        watchdog.join()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
