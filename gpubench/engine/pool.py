"""Worker processes, seen from outside: starting them, asking them, and keeping the idle ones."""

import atexit
import contextlib
import math
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import IO, Any

import cloudpickle
import psutil

from gpubench.backends.base import backend_named
from gpubench.core.device import Device
from gpubench.core.errors import Cancelled, GpubenchError, Killed, PointError, Status
from gpubench.core.system import require_posix
from gpubench.engine.environment import DEFAULT_SETTINGS, WorkerSettings, inherited
from gpubench.engine.locks import not_for_children
from gpubench.measure import processes
from gpubench.measure.link import LAYOUT, Phase, PhaseClock
from gpubench.workloads import pickling

WORKER_MODULE = "gpubench.engine.worker"
TRACER = str(Path(__file__).with_name("tracer.py"))
POLL_SECONDS = 0.1
# Starting a driver takes a second or two; far longer means that it hangs.
START_DEADLINE = {Phase.START: 120.0}
# An idle worker still holds a context on its device.
IDLE_SECONDS = 15.0
# A killed GPU process can sit in its driver for a while; Stop does not wait for that.
REAP_SECONDS = 1.0
# How a worker died decides whether its point is to blame, so that is worth a longer wait.
VERDICT_SECONDS = 20.0
# A worker killed this often at one task is being killed for it, most likely for its memory.
ATTEMPTS = 3
KILLED_OFTEN = (
    f"That happened {ATTEMPTS} times: it is being killed from outside, "
    "or the host is out of memory."
)
KEPT_OUTPUT_BYTES = 2000
# Of a driver's complaint, which lists of devices show. Its start holds the cause.
QUOTED_CHARACTERS = 300
SHARED_CACHE_BYTES = 2 << 30
# A compiler that runs out of room deletes what it wrote, so a little is free again.
COMPILER_BYTES = 4 << 20
NEVER = threading.Event()


class CompilerCrashed(PointError):
    """A worker died while its driver compiled. A damaged cache can do that, but only once."""


class SharedCache:
    """Pickled inputs and references that all of a job's workers on one host share.

    Each is made once: whoever asks while another worker is making it waits. Otherwise two devices
    that start together would each draw their own random inputs.
    """

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._bytes = 0
        self._changed = threading.Condition()
        self._being_made: dict[Worker, str] = {}

    def get(self, key: str, worker: "Worker", stop: threading.Event) -> bytes | None:
        """None leaves it to the worker to make."""
        self.give_up(worker)  # so that two never wait for each other
        with self._changed:
            while key in self._being_made.values():
                if stop.is_set():
                    raise Cancelled
                self._changed.wait(POLL_SECONDS)
            if key not in self._values:
                self._being_made[worker] = key
            return self._values.get(key)

    def put(self, key: str, pickled: bytes, worker: "Worker") -> None:
        with self._changed:
            self._values[key] = pickled
            self._bytes += len(pickled)
            while len(self._values) > 1 and self._bytes > SHARED_CACHE_BYTES:
                self._bytes -= len(self._values.pop(next(iter(self._values))))
        self.give_up(worker)

    def give_up(self, worker: "Worker") -> None:
        """The worker is no longer making anything."""
        with self._changed:
            if self._being_made.pop(worker, None):
                self._changed.notify_all()

    def clear(self) -> None:
        self._values, self._bytes = {}, 0


class Worker:
    """A fresh interpreter in its own process group, so that an interrupt reaches only us.

    device: the one that it measures or compiles for, once it has one.
    loaded: the tokens of the workloads that it has been sent.
    generation: which it is of the workers that a workload has had, one after another.
    """

    def __init__(
        self, settings: WorkerSettings = DEFAULT_SETTINGS, device: Device | None = None
    ) -> None:
        require_posix()
        self.settings, self.device, self.inherited = settings, device, inherited(settings)
        self.loaded: set[str] = set()
        self.generation = 1
        # A user's function or program may start processes that leave the group.
        self._mark = uuid.uuid4().hex if settings.workload else ""
        self._pipe, theirs = Pipe()
        watched, self._parent_pipe = Pipe(duplex=False)
        with theirs, watched, _shared_memory() as shared:
            self._clock = PhaseClock(shared.fileno())
            descriptors = (theirs.fileno(), watched.fileno(), shared.fileno())
            tracer = [sys.executable, "-I", "-S", TRACER, settings.log] if settings.log else []
            self._process = subprocess.Popen(
                [*tracer, sys.executable, "-P", "-m", WORKER_MODULE, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env=self.inherited[0] | ({processes.MARK: self._mark} if self._mark else {}),
                start_new_session=True,
            )
        assert self._process.stdout is not None
        self._printed, self._output = self._process.stdout, b""
        os.set_blocking(self._printed.fileno(), False)
        self._selector = selectors.PollSelector()
        self._selector.register(self._pipe, selectors.EVENT_READ)
        self._selector.register(self._printed, selectors.EVENT_READ)
        descriptor = self._parent_pipe.fileno()
        not_for_children.add(descriptor)
        # Also if the worker is dropped without being closed.
        self._forget_descriptor = weakref.finalize(self, not_for_children.discard, descriptor)

    @property
    def alive(self) -> bool:
        return not self._pipe.closed and self._process.poll() is None

    def call(
        self,
        method: str,
        *arguments: Any,
        stop: threading.Event = NEVER,
        deadlines: Mapping[Phase, float] | None = None,
        cache: SharedCache | None = None,
        on_progress: Callable[[float], None] | None = None,
    ) -> Any:
        """Have the worker run one of its `Requests`. `deadlines` has the seconds for each phase.

        A worker that is stopped, late, dead or no longer to be trusted is closed.
        """
        request, cache = pickling.dumps((method, arguments)), cache or SharedCache()
        self._output = b""
        self._clock.enter(Phase.START)
        try:
            self._pipe.send_bytes(request)
            while True:
                kind, content = self._receive(stop, deadlines or {})
                if kind == "recall":
                    self._pipe.send_bytes(cloudpickle.dumps(cache.get(content, self, stop)))
                elif kind == "remember":
                    cache.put(content[0], content[1], self)
                elif kind != "progress":
                    break
                elif on_progress:
                    on_progress(content)
        except (EOFError, OSError):
            raise self._death(stop) from None
        except BaseException:
            self.close()
            raise
        finally:
            cache.give_up(self)
        if kind != "done":
            raise self._failure(kind, *content)
        return content

    def _receive(self, stop: threading.Event, deadlines: Mapping[Phase, float]) -> tuple[str, Any]:
        while not stop.is_set():
            ready = [key.fileobj for key, _ in self._selector.select(POLL_SECONDS)]
            if self._printed in ready:
                self._keep_output()
            if self._pipe in ready:
                return cloudpickle.loads(self._pipe.recv_bytes())
            if not ready and self._process.poll() is not None:
                raise EOFError  # a process that it forked holds the pipe open
            phase, seconds = self._clock.read()
            if seconds > (limit := deadlines.get(phase, math.inf)):
                setting = "timeout" if phase is Phase.SOLVE else "build_timeout"
                raise PointError(
                    Status.TIMEOUT,
                    f"Still {phase} after {limit:g} s. If it needs longer, "
                    f"raise Protocol({setting}=...).",
                )
        raise Cancelled

    def _keep_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            chunk = os.read(self._printed.fileno(), 1 << 16)
            self._output = (self._output + chunk)[-KEPT_OUTPUT_BYTES:]

    def _failure(self, kind: str, status: Status, message: str, tainted: bool) -> PointError:
        if tainted:
            self.close()
        if kind == "killed":
            return Killed(status, message)
        if status is Status.BUILD_FAILED:
            self._check_disk()
        return PointError(status, message)

    def _death(self, stop: threading.Event) -> PointError:
        code = self._exit_code(stop)
        self._keep_output()
        phase, _ = self._clock.read()
        self.close()
        printed = self._output.decode(errors="replace").strip()
        ending = "stopped answering" if code is None else processes.how_it_ended(code)
        message = f"The worker {ending} while {phase}."
        message += f" It printed:\n{printed}" if printed else ""
        status = Status.BUILD_FAILED if phase is Phase.BUILD else Status.CRASHED
        if processes.was_killed(code):
            return Killed(status, message)
        if phase in (Phase.START, Phase.BUILD, Phase.FIRST_LAUNCH):
            self._check_disk()
        is_compiler = phase in (Phase.START, Phase.BUILD) and not self.settings.workload
        return (CompilerCrashed if is_compiler else PointError)(status, message)

    def _exit_code(self, stop: threading.Event) -> int | None:
        """None if it lives on without its pipe."""
        for _ in range(round(VERDICT_SECONDS / POLL_SECONDS)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._process.wait(POLL_SECONDS)
            if stop.is_set():
                self.close()
                raise Cancelled
        return None

    def _check_disk(self) -> None:
        """A full disk ends the run, or every point would be recorded as failing to build."""
        if self.settings.folder:
            folder, variable = Path(self.settings.folder), "TMPDIR"
        elif self.device and self.device.driver.startswith("PoCL"):
            folder, variable = _pocl_cache(self.inherited[0]), "POCL_CACHE_DIR"
        else:
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as trial:
                trial.write(os.urandom(COMPILER_BYTES))  # zeros could be compressed to nothing
        except OSError as error:
            self.close()
            raise GpubenchError(
                f"The compiler cannot write in {folder}: {error.strerror}. Free some space there, "
                f"or set {variable} to another folder, and repeat the call."
            ) from error

    def kill(self) -> None:
        """End the worker and whatever it started, such as a linker."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._mark and self._process.poll() is None:
                os.killpg(self._process.pid, signal.SIGSTOP)  # so that it starts no more
                processes.end_descendants(self._process.pid)
            os.killpg(self._process.pid, signal.SIGKILL)
        if self._mark:
            processes.end_marked(self._mark)

    def close(self) -> None:
        if self._pipe.closed:
            return
        self.kill()
        try:
            self._process.wait(REAP_SECONDS)
        except subprocess.TimeoutExpired:
            threading.Thread(target=self._process.wait, daemon=True).start()
        self._forget_descriptor()
        for resource in (self._selector, self._pipe, self._parent_pipe, self._printed, self._clock):
            resource.close()


def _shared_memory() -> IO[bytes]:
    """Never a file with a hole: on a full disk, writing to its mapping would kill this process."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("gpubench"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(bytes(LAYOUT.size))
    file.flush()
    return file


def _pocl_cache(environment: Mapping[str, str]) -> Path:
    if named := environment.get("POCL_CACHE_DIR"):
        return Path(named)
    home = Path(environment.get("HOME", "/tmp"), ".cache")
    return Path(environment.get("XDG_CACHE_HOME") or home, "pocl")


def key_for(device: Device, settings: WorkerSettings = DEFAULT_SETTINGS) -> Hashable:
    """Under which a worker waits for later calls. A function's device also names its packages."""
    return device.id if settings.workload else device, settings


def open_worker(
    device: Device,
    stop: threading.Event = NEVER,
    settings: WorkerSettings = DEFAULT_SETTINGS,
    *,
    fresh: bool = False,
) -> Worker:
    """A worker with `device` open. Unless `fresh`, it may be one that an earlier call left."""
    if settings.is_reusable and not fresh and (idle := take(key_for(device, settings))):
        return idle
    worker = Worker(settings) if settings != DEFAULT_SETTINGS else take(None) or Worker()
    worker.device = device
    try:
        worker.call("open", device, settings, stop=stop, deadlines=START_DEADLINE)
    except PointError as error:
        worker.close()
        if settings.workload or error.status is Status.INVALID:
            raise
        if isinstance(error, CompilerCrashed) and not fresh:
            with contextlib.suppress(PointError):
                return open_worker(device, stop, settings, fresh=True)
        cause = textwrap.shorten(str(error), QUOTED_CHARACTERS)
        remedy = backend_named(device.backend).remedy(device)
        message = f"{device.name} cannot run kernels: {remedy}. {cause}"
        raise type(error)(error.status, message) from error
    return worker


@dataclass(eq=False)
class _Idle:
    worker: Worker
    key: Hashable
    owner: object
    timer: threading.Timer | None = None


_idle: list[_Idle] = []
_idle_lock = threading.Lock()


def keep(
    worker: Worker,
    key: Hashable,
    owner: object = None,
    most: int = sys.maxsize,
    seconds: float | None = None,
) -> None:
    """Put an idle worker in the pool.

    key: what `take` must be given to get it: `key_for` its device, say, or None.
    owner: who may take it. It stays until `close_all(owner)`, and only the owner's latest `most`
        do. With no owner any later call may take it, for some `seconds`, and one is kept for a key.
    """
    entry = _Idle(worker, key, owner)
    if owner is None:
        entry.timer = threading.Timer(seconds or IDLE_SECONDS, _close, ([entry],))
        entry.timer.daemon = True
        entry.timer.start()
    with _idle_lock:
        _idle.append(entry)
        alike = [e for e in _idle if e.owner is owner and (owner is not None or e.key == key)]
    _close(alike[: -1 if owner is None else -most])


def take(key: Hashable, owner: object = None) -> Worker | None:
    """An idle worker, if there is one that would behave as a new one would."""
    with _idle_lock:
        entry = next((each for each in _idle if each.owner is owner and each.key == key), None)
        if entry is None:
            return None
        _remove(entry)
    worker = entry.worker
    with contextlib.suppress(PointError):
        if worker.alive and (owner is not None or _is_current(worker)):
            return worker
    worker.close()
    return None


def _is_current(worker: Worker) -> bool:
    return worker.inherited == inherited(worker.settings) and worker.call("is_current")


def close_all(owner: object = None) -> None:
    """End an owner's idle workers, or those that have none."""
    _close([entry for entry in _idle.copy() if entry.owner is owner])


atexit.register(close_all)


def _close(entries: list[_Idle]) -> None:
    with _idle_lock:
        workers = [_remove(entry) for entry in entries if entry in _idle]
    for worker in workers[1:]:
        worker.kill()  # all at once, since each takes a while to leave its driver
    for worker in workers:
        worker.close()


def _remove(entry: _Idle) -> Worker:
    _idle.remove(entry)
    if entry.timer:
        entry.timer.cancel()
    return entry.worker


def host_room() -> int:
    """Free memory, counting what our workers hold for their last problem and will give up."""
    held = 0
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            held += child.memory_info().rss if WORKER_MODULE in child.cmdline() else 0
    return psutil.virtual_memory().available + held
