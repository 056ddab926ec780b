"""One solve in a process of its own, for a profiler or a simulator to watch.

`python -m gpubench.workloads.single_solve FILE [SECONDS PARENT]` launches the workload's kernels
and no others. With SECONDS, the system ends it then, by SIGALRM, or when PARENT dies.
"""

import ctypes
import dataclasses
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cloudpickle

from gpubench.backends.base import list_devices
from gpubench.core.device import Device
from gpubench.core.errors import PointError, Status
from gpubench.measure.runner import Invocation, Task
from gpubench.workloads import pickling
from gpubench.workloads.base import Workload

PR_SET_PDEATHSIG = 1
# With a timeout, the exit status after a whole solve. A user's function may itself exit with 0.
SOLVED = 77


@contextmanager
def invocation(
    workload: Workload,
    task: Task,
    device: Device | None,
    like: Device | None = None,
    timeout: float | None = None,
) -> Iterator[Invocation]:
    """The command line of such a process.

    device: where to solve; if None, on the simulator that the process finds.
    like: the device that an application chooses its kernels for, if that is another.
    timeout: for a process that has no worker to watch over it.
    """
    # A file with no name leaves nothing behind when its worker is killed.
    with tempfile.TemporaryFile() as file:
        file.write(pickling.dumps((workload.pickled, task, device, like)))
        file.flush()
        argv = [sys.executable, "-P", "-m", __name__, f"/proc/{os.getpid()}/fd/{file.fileno()}"]
        argv += [repr(timeout), str(os.getpid())] if timeout else []
        marks_solve, kernels = device is not None, task.build.kernels
        yield Invocation(argv, dict(os.environ), marks_solve=marks_solve, kernels=kernels)


def simulable(device: Device) -> Device:
    """The device without the features that a simulator lacks."""
    return dataclasses.replace(device, features=device.features & {"fp64"})


def find_simulator() -> Device:
    for device in list_devices():
        if device.kind == "simulator":
            return device
    raise PointError(Status.LAUNCH_FAILED, "The simulator is not among OpenCL's devices.")


def _limit_lifetime(seconds: float, parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it died before that
        sys.exit()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)


def main(path: str, seconds: str = "", parent: str = "") -> None:
    if seconds:
        _limit_lifetime(float(seconds), int(parent))
    pickled, task, device, like = cloudpickle.loads(Path(path).read_bytes())
    try:
        Workload.unpickle(pickled).solve_once(task, device or find_simulator(), like)
    except PointError as error:
        sys.exit(str(error))
    sys.exit(SOLVED if seconds else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
