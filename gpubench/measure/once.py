"""One solve in a process of its own, for a profiler or a simulator to watch.

`python -m gpubench.measure.once ORDER` launches the workload's kernels and no others.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cloudpickle

from gpubench.backends.registry import list_devices, open_device
from gpubench.measure.harness import Harness
from gpubench.measure.link import Detached, Task, build_of
from gpubench.measure.probes.base import Invocation
from gpubench.measure.solver import Solver, Station
from gpubench.measure.workspace import Workspace
from gpubench.model.device import Device
from gpubench.model.status import PointError, Status, blamed_on
from gpubench.model.workload import Workload


@contextmanager
def invocation(workload: Workload, task: Task, device: Device | None) -> Iterator[Invocation]:
    """Without a device, the process solves on the simulator that it finds."""
    # A file with no name leaves nothing behind when its worker is killed.
    with tempfile.TemporaryFile() as order:
        cloudpickle.dump((workload.pickled, task, device), order)
        order.flush()
        path = f"/proc/{os.getpid()}/fd/{order.fileno()}"
        argv = [sys.executable, "-P", "-m", "gpubench.measure.once", path]
        yield Invocation(argv, dict(os.environ), marks_solve=device is not None)


def _solve(workload: Workload, task: Task, device: Device) -> None:
    if workload.hosted:
        from gpubench.measure.calls import call_for_a_profiler  # other workers start sooner without

        call_for_a_profiler(workload, task, device)
        return
    runtime = open_device(device, timed=False)
    harness = Harness(runtime)
    station = Station(runtime, Detached(), harness, Workspace(runtime, harness))
    with blamed_on("Making the inputs"):
        inputs = workload.inputs(task.config, task.protocol.seed)
        program = workload.app.program(task.config, device)
    module = runtime.build(build_of(program, task.protocol))
    solver = Solver(station, workload.app, module, task.config, inputs)
    if device.kind != "simulator":
        solver.solve()  # so that caches are as warm as when it was timed
    runtime.finish()
    runtime.mark(solving=True)
    solve = solver.solve(restore=device.kind != "simulator")
    runtime.mark(solving=False)
    solver.download(solve)


def _simulator() -> Device:
    for device in list_devices():
        if device.kind == "simulator":
            return device
    raise PointError(Status.LAUNCH_FAILED, "The simulator is not among OpenCL's devices.")


def main(order: str) -> None:
    pickled, task, device = cloudpickle.loads(Path(order).read_bytes())
    try:
        _solve(cloudpickle.loads(pickled), task, device or _simulator())
    except PointError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1])
