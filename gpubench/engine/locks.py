"""Locks that all the processes of a host share: on devices, journals and temporary folders.

They are the system's locks on open files, which end with their holder, so none is ever stale.
filelock will not do here: it has no shared mode of that kind, and its locks outlive a killed
process in any child that it forked.
"""

import atexit
import math
import os
import platform
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpubench.core.device import Device
from gpubench.core.errors import Cancelled, GpubenchError
from gpubench.core.system import fcntl, require_posix
from gpubench.engine.environment import IN_WORKER

PREFIX = "gpubench-"
# Not TMPDIR: batch systems and macOS give each job or user another.
FOLDER, FOLDER_VARIABLE = "/tmp", "GPUBENCH_LOCK_DIR"
RETRY_SECONDS = 0.05
CPU = "cpu"
CPU_QUEUE = "cpu-queue"
# The queue only keeps things fair, so a run of quick points joins it this seldom.
QUEUE_SECONDS = 0.1

# Descriptors that a forked child must not keep: a notebook's `multiprocessing` pool can outlive it.
not_for_children: set[int] = set()
_lock_files: set[Path] = set()
_queued_at = {True: -math.inf, False: -math.inf}  # by whether the lock was shared


@contextmanager
def trying_to_lock(descriptor: int, *, shared: bool = False) -> Iterator[bool]:
    """Lock an open file without waiting, and yield whether that worked. Closes it afterwards."""
    with ExitStack() as stack:
        not_for_children.add(descriptor)
        stack.callback(os.close, descriptor)
        stack.callback(not_for_children.discard, descriptor)
        is_locked = False
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            # Explicitly, since a process that is being started shares the descriptor.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            is_locked = True
        yield is_locked


def _drop_descriptors() -> None:
    """They are replaced, not closed, because objects in the child still know their numbers."""
    nothing = os.open(os.devnull, os.O_RDWR)
    while not_for_children:
        os.dup2(nothing, not_for_children.pop(), inheritable=False)
    os.close(nothing)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_drop_descriptors)


@contextmanager
def alone_on(device: Device, stop: threading.Event) -> Iterator[None]:
    """Wait until nothing else uses the device, under any back end, and keep it so.

    A card's worker keeps a core busy too, with inputs, references and launches.
    """
    if device.physical == CPU:
        with _on_the_cores(stop, shared=False):
            yield
    else:
        with holding(device.physical, stop), sharing_the_cores(stop):
            yield


@contextmanager
def sharing_the_cores(stop: threading.Event) -> Iterator[None]:
    """For work that is not timed on the CPU but would disturb what is, such as compiling."""
    with _on_the_cores(stop, shared=True):
        yield


@contextmanager
def _on_the_cores(stop: threading.Event, *, shared: bool) -> Iterator[None]:
    """Whoever waits holds the queue, so that the other side cannot keep the cores for ever."""
    with ExitStack() as held:
        if time.monotonic() - _queued_at[shared] < QUEUE_SECONDS:
            held.enter_context(holding(CPU, stop, shared=shared))
        else:
            with holding(CPU_QUEUE, stop, shared=shared):
                held.enter_context(holding(CPU, stop, shared=shared))
            _queued_at[shared] = time.monotonic()
        yield


@contextmanager
def holding(name: str, stop: threading.Event, *, shared: bool = False) -> Iterator[None]:
    """Wait for the host's lock of this name. Raises `Cancelled` once `stop` is set."""
    if IN_WORKER in os.environ:  # a reference that calls gpubench: its supervisor holds the lock
        yield
        return
    require_posix()
    path = Path(os.environ.get(FOLDER_VARIABLE) or FOLDER, f"{PREFIX}{name}.lock")
    _lock_files.add(path)
    while True:
        descriptor = _open_lock_file(path)
        with trying_to_lock(descriptor, shared=shared) as is_locked:
            if is_locked and _is_still_at(path, descriptor):
                yield
                return
        if stop.wait(RETRY_SECONDS):
            raise Cancelled


def _open_lock_file(path: Path) -> int:
    """Read-only, and without O_CREAT where it exists, so that all users can share the file."""
    flags = os.O_RDONLY | os.O_NOFOLLOW
    try:
        with suppress(FileNotFoundError):
            return os.open(path, flags)
        descriptor = os.open(path, flags | os.O_CREAT, 0o444)
    except OSError as error:
        raise GpubenchError(
            f"Cannot make the device's lock {path}: {error.strerror}. Free some space there, or "
            f"set {FOLDER_VARIABLE} to another folder, for all who share the device."
        ) from error
    with suppress(PermissionError):  # another user made it meanwhile
        os.fchmod(descriptor, 0o444)
    return descriptor


def _is_still_at(path: Path, descriptor: int) -> bool:
    """A file that was removed since it was opened keeps no one out."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@atexit.register
def _remove_lock_files() -> None:
    """Those that no one holds. Whoever comes next makes a new one."""
    for path in list(_lock_files):
        with suppress(GpubenchError, OSError):
            descriptor = _open_lock_file(path)
            with trying_to_lock(descriptor) as is_locked:
                if is_locked and _is_still_at(path, descriptor):
                    path.unlink()


class TemporaryFolder:
    """A folder that is cleared away even after its process was killed.

    Its owner holds a lock inside it, and making one removes those whose lock nobody holds. A batch
    system ends all of a job's processes at once, which leaves none to tidy up.

    With a `name` its path is the same each time, and FileExistsError says that it is in use.
    """

    def __init__(self, purpose: str, name: str = "") -> None:
        require_posix()
        # Hosts that share a folder may not see each other's locks, so each minds its own.
        lock_name = f".owned-on-{platform.node()}"
        _remove_abandoned_folders(lock_name)
        owned = ExitStack()
        self.close = weakref.finalize(self, owned.close)
        folder = f"{PREFIX}{purpose}-{name or uuid.uuid4().hex[:8]}"
        self.path = Path(tempfile.gettempdir()).resolve() / folder
        self.path.mkdir(0o700)
        owned.callback(_remove_folder, self.path)
        descriptor, draft = tempfile.mkstemp(dir=self.path)
        with suppress(OSError):  # on a file system without locks, only its owner removes it
            owned.enter_context(trying_to_lock(descriptor))
            Path(draft).rename(self.path / lock_name)


def _remove_folder(folder: Path) -> None:
    """A build may have left folders that cannot be written to."""
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned_folders(lock_name: str) -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is no `TemporaryFolder`
            if folder.lstat().st_uid == os.getuid():
                with trying_to_lock(os.open(folder / lock_name, os.O_RDWR)) as is_abandoned:
                    pass
                if is_abandoned:
                    _remove_folder(folder)
