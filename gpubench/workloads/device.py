"""Running kernels on a device through its back end: what Kernels and applications share."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from gpubench.backends.base import (
    Build,
    Replay,
    Resources,
    Runtime,
    Shape,
    Timeline,
    languages,
    open_device,
)
from gpubench.backends.signatures import Given, check_types
from gpubench.core.buffers import (
    Buffer,
    In,
    InOut,
    Local,
    Out,
    Scratch,
    axes_of,
    form_of,
    is_c_order,
    laid_out,
    memory_axes,
    with_array,
)
from gpubench.core.device import Device, as_shape, group_objection
from gpubench.core.errors import GpubenchError, PointError, Status, blamed_on
from gpubench.core.fingerprint import fingerprint
from gpubench.core.parameters import Config
from gpubench.core.program import Program
from gpubench.core.protocol import Protocol
from gpubench.core.record import BATCHES, Record, estimate
from gpubench.measure.device_memory import DeviceBuffer, Harness, Workspace
from gpubench.measure.link import Link, NoLink, Phase
from gpubench.measure.loop import FEWEST_SAMPLES, MIN_SHARE_OF_BUDGET
from gpubench.measure.poison import POISONS
from gpubench.measure.runner import (
    Invocation,
    Meter,
    Prebuilt,
    Runner,
    Task,
    Timing,
    Usage,
    averaged,
)
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads import single_solve
from gpubench.workloads.base import WorkerContext, Workload
from gpubench.workloads.problem import Problem
from gpubench.workloads.varied_inputs import refuse_kept_answers

PYTHON_SCALARS: dict[type, Any] = {int: np.int32, bool: np.int32, float: np.float32}
# Enough for what a search builds ahead, and for most sweeps, which return to theirs in each round.
KEPT_MODULES = 64
MOST_ROUND_TRIPS = 5 * BATCHES
# Solves queued between two waits of a burst.
MOST_QUEUED = 256
# Verified outputs stay on the device only while the buffers take less than this share of it.
ROOM_FOR_COPIES = 0.2


class DeviceWorkload(Workload):
    """A workload whose kernels gpubench compiles and launches. See `Application` for the methods.

    converts_outputs: whether `finish` changes anything.
    has_host_code: whether `solve` runs the user's Python.
    """

    needs_driver = True
    converts_outputs = has_host_code = False

    def program(self, config: Config, device: Device) -> Program:
        raise NotImplementedError

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        raise NotImplementedError

    def solve(self, ctx: "SolveContext") -> Outputs | None:
        raise NotImplementedError

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        return outputs

    def plan(self, config: Config, device: Device, protocol: Protocol) -> tuple[Program, Build]:
        program = self.program(config, device)
        if program.language not in languages(device.backend):
            reason = f"CUDA C++ cannot run on {device.name}. Use device='cuda'."
            raise PointError(Status.INVALID, reason)
        build = build_of(program, protocol)
        if self.checkout and self.checkout.is_copy and build.includes_files:
            # Two commits' builds can differ in nothing but a header that only the compiler finds.
            place = f"-DGPUBENCH_CHECKOUT=0x{fingerprint(str(self.checkout.root))[:8]}"
            build = replace(build, options=(*build.options, place))
        return program, build

    def runner(self, context: WorkerContext, task: Task) -> Runner:
        assert isinstance(context, DeviceContext)
        return DeviceRunner(context, self, task)

    def solve_once(self, task: Task, device: Device, like: Device | None) -> None:
        context = DeviceContext(NoLink(), open_device(device, timed=False))
        runtime, is_real = context.runtime, device.kind != "simulator"
        with blamed_on("Making the inputs"):
            inputs = self.inputs(task.config, task.protocol.seed)
            program = self.program(task.config, like or device)
        build = build_of(program, task.protocol)
        try:
            module = runtime.build(replace(build, options=(*build.options, *runtime.line_options)))
        except PointError as error:
            raise self.with_hint(error) from error
        solver = Solver(context, self, module, task.config, inputs)
        solver.ctx.device = like or runtime.device
        if is_real:
            solver.solve()  # so that caches are as warm as when it was timed
        runtime.finish()
        runtime.mark(solving=True)
        solve = solver.solve(restore=is_real)
        runtime.mark(solving=False)
        solver.download(solve)


def build_of(program: Program, protocol: Protocol) -> Build:
    options = tuple(program.options)
    flags = (protocol.debug, protocol.fast_math)
    return Build(program.text(), options, *flags, program.language, tuple(program.kernels))


class DeviceContext(WorkerContext):
    """A worker's open device, with the buffers and the builds that outlive a point."""

    def __init__(self, link: Link, runtime: Runtime) -> None:
        super().__init__(link, runtime.device)
        self.runtime = runtime
        self.harness = Harness(runtime)
        self.workspace = Workspace(runtime, self.harness)
        self._modules: dict[Build, tuple[Any, float]] = {}
        self.types_passed: dict[str, set[Hashable]] = defaultdict(set)  # by workloads' tokens

    @classmethod
    def open(cls, link: Link, device: Device, threads: int | None) -> "DeviceContext":
        """Opening builds and runs a kernel, so it shows whether the driver works."""
        runtime = open_device(device)
        if threads and (units := runtime.device.compute_units) != threads:
            message = f"{device.driver} keeps {units} threads when asked for {threads}. Use PoCL."
            raise PointError(Status.INVALID, message)
        context = cls(link, runtime)
        context.harness.calibrate()
        return context

    def module(self, build: Build, prebuilt: Prebuilt | None = None) -> tuple[Any, float]:
        """The compiled kernels, and the seconds that building them took."""
        if build not in self._modules:
            self.link.enter(Phase.BUILD)
            binary, seconds = prebuilt or (None, 0.0)
            started = time.perf_counter()
            module = self.runtime.build(build, binary)
            self._modules[build] = module, seconds + time.perf_counter() - started
            while len(self._modules) > KEPT_MODULES:
                del self._modules[next(iter(self._modules))]
        return self._modules[build]

    def drop_problem(self) -> None:
        if self._problem:
            self._problem.drop_copies()
        super().drop_problem()
        self.workspace.bind({})

    def release(self) -> None:
        super().release()
        self.harness.release()
        self._modules.clear()
        self.types_passed.clear()


class SolveContext:
    """The `ctx` of `Application.solve`: see `Context` for its methods.

    compile_time: what the driver has spent compiling at first launches.
    needs_host: whether a solve has read or written a buffer.
    types_passed: while it is a set, the types of every launch's arguments are checked. It holds
        the types that have passed, about which the compiler need not be asked again.
    """

    def __init__(
        self,
        runtime: Runtime,
        link: Link,
        module: Any,
        buffers: Mapping[str, DeviceBuffer],
        config: Config,
        inputs: Inputs,
    ) -> None:
        self.config = config
        self.inputs = inputs
        self.device = runtime.device
        self.buffers = SimpleNamespace(**buffers)
        self.compile_time = 0.0
        self.needs_host = False
        self.types_passed: set[Hashable] | None = None
        self._checked: set[tuple[Any, ...]] = set()
        self.meter: Meter | None = None
        self.together, self.graph = runtime.together, runtime.graph
        self._runtime = runtime
        self._link = link
        self._module = module
        self._known: dict[tuple[Any, ...], tuple[Shape, Shape | None]] = {}

    def launch(
        self,
        kernel: str,
        global_size: int | Sequence[int],
        local_size: int | Sequence[int] | None,
        *args: Any,
    ) -> None:
        values = [_device_value(argument) for argument in args]
        if self.types_passed is not None:
            self._check_arguments(kernel, args, values, self.types_passed)
        key = (kernel, repr(global_size), repr(local_size))
        if shapes := self._known.get(key):
            self._runtime.launch(self._module, kernel, *shapes, values)
        else:
            self._known[key] = shapes = self._shapes(global_size, local_size)
            self._first_launch(kernel, *shapes, values)

    def _check_arguments(
        self, name: str, args: Sequence[Any], values: Sequence[Any], passed: set[Hashable]
    ) -> None:
        given = tuple(map(_type_of, args))
        key = (name, given, *(a if isinstance(a, DeviceBuffer | Local) else type(a) for a in args))
        if key in self._checked or not args:
            return
        self._checked.add(key)
        runtime, module = self._runtime, self._module
        runtime.check_launch(module, name, values)
        declared = runtime.parameter_types(module, name, ask_compiler=False)
        question = (name, tuple(declared), given)
        if question in passed:
            return
        if not declared or any(each.needs_resolving for each in declared):
            with self._compiling():
                declared = runtime.parameter_types(module, name, ask_compiler=True)
        if len(declared) < len(args):  # CUDA does not pass a Local
            given = tuple(_type_of(each) for each in args if type(each) is not Local)
        if len(declared) == len(given):
            check_types(name, declared, given)
        passed.add(question)

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        """What happens in this block belongs to the build: in its time, and under its deadline."""
        self._link.switch(Phase.FIRST_LAUNCH)
        started = time.perf_counter()
        yield
        self.compile_time += time.perf_counter() - started
        self._link.switch(Phase.SOLVE)

    def _shapes(self, global_size: Any, local_size: Any) -> tuple[Shape, Shape | None]:
        try:
            items, group = as_shape(global_size) or (), as_shape(local_size)
        except GpubenchError as error:
            raise PointError(Status.INVALID, str(error)) from error
        if objection := group_objection(group, self.device):
            raise PointError(Status.INVALID, objection)
        if not items or len(group or items) != len(items):
            message = f"The global size {items} and local size {group} need equally many numbers."
            raise PointError(Status.INVALID, message)
        if group is None:
            return items, None
        return tuple(-(-n // side) * side for n, side in zip(items, group, strict=True)), group

    def _first_launch(self, name: str, items: Shape, group: Shape | None, args: list[Any]) -> None:
        runtime = self._runtime
        runtime.check_launch(self._module, name, args)
        if not runtime.compiles_at_launch(self._module, name, items, group):
            runtime.launch(self._module, name, items, group, args)
            return
        runtime.finish()
        with self._compiling():
            runtime.launch(self._module, name, items, group, args)

    def read(self, buffer: DeviceBuffer, count: int | None = None) -> np.ndarray:
        with self._transferring():
            return buffer.read(count)

    def write(self, buffer: DeviceBuffer, values: np.ndarray) -> None:
        if isinstance(buffer.buffer, In):
            raise GpubenchError(f"{buffer.name} is an In. To write to it, declare it InOut.")
        copy = np.array(values, dtype=buffer.buffer.array.dtype, order="C")
        if copy.nbytes > buffer.nbytes:
            raise GpubenchError(f"{copy.size} elements do not fit into {buffer.name}.")
        with self._transferring():
            buffer.write(copy)

    @contextmanager
    def _transferring(self) -> Iterator[None]:
        """A CPU's driver copies in the threads that run the kernels, so a meter is paused."""
        self.needs_host = True
        if self.meter:
            self._runtime.finish()
            self.meter.stop()
        yield
        if self.meter:
            self._runtime.finish()
            self.meter.start()

    def resources(self, build: Build) -> dict[str, Resources]:
        kernels = dict.fromkeys(kernel for kernel, _, _ in self._known)
        return {name: self._runtime.resources(self._module, name, build) for name in kernels}

    def usage(self) -> Usage:
        buffers = vars(self.buffers).values()
        traffic = sum(each.nbytes * (1 + isinstance(each.buffer, InOut)) for each in buffers)
        usage = Usage(traffic=traffic, has_transfers=self.needs_host)
        for (kernel, _, _), (items, group) in self._known.items():
            usage.add(kernel, math.prod(items), math.prod(group) if group else None)
        return usage


def _device_value(argument: Any) -> Any:
    kind = type(argument)
    if kind in PYTHON_SCALARS:
        return PYTHON_SCALARS[kind](argument)
    return argument.view if isinstance(argument, DeviceBuffer) else by_value(argument)


def by_value(argument: Any) -> Any:
    """An array of no dimensions, as pyopencl's `make_float4` gives, is a scalar."""
    is_scalar = type(argument) is np.ndarray and not (argument.ndim or argument.dtype.hasobject)
    return argument.copy()[()] if is_scalar else argument


def _type_of(argument: Any) -> Given | None:
    """None for what has no C type to check. Working space may hold anything."""
    if isinstance(argument, DeviceBuffer):
        buffer = argument.buffer
        is_typed = not (buffer.image or isinstance(buffer, Scratch))
        return Given(buffer.array.dtype, is_array=True) if is_typed else None
    value = _device_value(argument)
    return Given(value.dtype, is_array=False) if isinstance(value, np.generic) else None


@dataclass
class Solve:
    """One solve. `outputs` are still on the device."""

    timeline: Timeline
    timing: Timing
    outputs: Outputs


class Solver:
    """Solves one configuration, with its buffers on the device. It checks nothing."""

    def __init__(
        self,
        context: DeviceContext,
        workload: DeviceWorkload,
        module: Any,
        config: Config,
        inputs: Inputs,
    ) -> None:
        self._context, self.workload = context, workload
        with blamed_on("Making the buffers"):
            context.workspace.bind(workload.buffers(config, inputs))
        buffers = self.buffers = context.workspace.buffers
        self._outputs = {n: b for n, b in buffers.items() if isinstance(b.buffer, Out | InOut)}
        self.needs_restoring = any(isinstance(each.buffer, InOut) for each in buffers.values())
        self.ctx = SolveContext(context.runtime, context.link, module, buffers, config, inputs)
        self._module, self._symbols = module, [b for b in buffers.values() if b.buffer.symbol]
        if not workload.is_seeded:  # bundled kernels pack and reinterpret their data at will
            self.ctx.types_passed = context.types_passed[workload.token]

    def reset(self, *, cold: bool, restore: bool = True) -> None:
        for each in self._symbols:  # each time, since other problems and values share the module
            self._context.runtime.set_symbol(
                self._module, each.buffer.symbol, each.view, each.nbytes
            )
        if restore:
            self._context.workspace.restore()
        if cold:
            self._context.harness.evict_caches()

    def solve(
        self, *, cold: bool = False, restore: bool = True, meter: Meter | None = None
    ) -> Solve:
        context, runtime, ctx = self._context, self._context.runtime, self.ctx
        self.reset(cold=cold, restore=restore)
        runtime.finish()
        context.link.enter(Phase.SOLVE)
        ctx.meter = meter
        if meter:
            meter.start()
        compiled_before, started = ctx.compile_time, time.perf_counter()
        outputs = self.queue()
        runtime.finish()
        elapsed = time.perf_counter() - started
        if meter:
            meter.stop()
        ctx.meter = ctx.types_passed = None
        timeline = runtime.collect()
        if not timeline.launches:
            raise PointError(Status.LAUNCH_FAILED, "The solve launched no kernel.")
        compiling = ctx.compile_time - compiled_before
        timing = Timing(
            time=timeline.time,
            span=max(timeline.time, timeline.span - compiling),
            timer=runtime.timer,
            host_time=elapsed - compiling,
            kernel_times=timeline.kernel_times,
            launches=timeline.launches,
            fault=timeline.fault(elapsed),
        )
        return Solve(timeline, timing, self._outputs if outputs is None else outputs)

    def queue(self) -> Outputs | None:
        """Launch one solve's kernels, without waiting for them."""
        try:
            with blamed_on("The solve", Status.LAUNCH_FAILED):
                return self.workload.solve(self.ctx)
        except PointError as error:
            if not error.tainted:
                self._context.runtime.collect()  # or the next point is charged these launches
            raise

    def download(self, solve: Solve) -> Outputs:
        self._context.link.enter(Phase.HOST)
        outputs = solve.outputs.items()
        return {n: v.read() if isinstance(v, DeviceBuffer) else v for n, v in outputs}


class DeviceProblem(Problem):
    """A problem whose reference may be a kernel, and whose right outputs can stay on the device.

    keeping_nothing: the builds that were found to keep no answer.
    """

    def __init__(self, context: DeviceContext, workload: DeviceWorkload, task: Task) -> None:
        self._context, self._converts_outputs = context, workload.converts_outputs
        self._copies: dict[str, tuple[DeviceBuffer, Any]] = {}
        self._copied: Outputs | None = None
        self._copied_for = Config()
        self.keeping_nothing: set[Build] = set()
        super().__init__(context, workload, task)

    def _protect_inputs(self) -> None:
        for value in self.inputs.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def _compute_reference(self) -> Mapping[str, Any]:
        kernel = self._reference_owner.reference_kernel()
        if not isinstance(kernel, DeviceWorkload):
            return super()._compute_reference()
        try:
            outputs = self._solve_with(kernel, self._arguments_of(kernel))
        except PointError as error:
            message = f"The reference kernel failed. {error}"
            raise PointError(Status.INVALID, message, tainted=error.tainted) from error
        names = [n for n, value in self._reference_inputs.items() if isinstance(value, Out | InOut)]
        return dict(zip(names, outputs.values(), strict=True))

    def _arguments_of(self, kernel: Workload) -> Inputs:
        """The reference kernel's arguments, holding our arrays wherever they correspond."""
        theirs = kernel.inputs(self._parameters, seed=0)
        if not theirs:
            return self._reference_inputs
        ours = (value for value in self._reference_inputs.values() if isinstance(value, Buffer))
        names = (name for name, value in theirs.items() if isinstance(value, Buffer))
        pairs = list(zip(names, ours, strict=False))
        if any(form_of(theirs[name]) != form_of(buffer) for name, buffer in pairs):
            return theirs
        return theirs | {name: _holding(theirs[name], buffer) for name, buffer in pairs}

    def _solve_with(self, kernel: DeviceWorkload, inputs: Inputs) -> Outputs:
        context = self._context
        program = kernel.program(self._parameters, context.device)
        context.link.enter(Phase.BUILD)
        module = context.runtime.build(build_of(program, Protocol()))
        solver = Solver(context, kernel, module, self._parameters, inputs)
        context.workspace.poison(POISONS[0])
        outputs = solver.download(solver.solve())
        context.workspace.inspect()
        return outputs

    def verify(self, outputs: Outputs, config: Config, initial: Inputs | None = None) -> None:
        try:
            super().verify(outputs, config, initial)
        except PointError as error:
            buffers = {n: each for n, each in self.inputs.items() if isinstance(each, Buffer)}
            names = ", ".join(
                name for name, each in buffers.items() if not is_c_order(axes_of(each))
            )
            if error.status is not Status.WRONG or not names:
                raise
            raise PointError(
                Status.WRONG,
                f"{error} The kernel got {names} in Fortran or another order, as given. If it "
                "expects C order, use np.ascontiguousarray.",
            ) from error

    def keep_on_device(self, solve: Solve, config: Config) -> None:
        """Copy outputs that have just passed, so that equal ones need not be downloaded."""
        context, outputs = self._context, solve.outputs
        has_room = context.workspace.footprint < ROOM_FOR_COPIES * context.device.memory
        are_there = all(isinstance(each, DeviceBuffer) for each in outputs.values())
        if has_room and are_there:
            self._copied, self._copied_for, self._copies = self.outputs, config, {}
            self._copies = {name: (each, each.duplicate()) for name, each in outputs.items()}

    def drop_copies(self) -> None:
        self._copied, self._copies = None, {}

    def passed_before(self, solve: Solve, config: Config) -> bool:
        """Whether the outputs on the device equal, bit for bit, some that have passed."""
        copies = self._copies
        if self._copied is not self.outputs or copies.keys() != solve.outputs.keys():
            return False
        if self._converts_outputs and config is not self._copied_for:
            return False
        if any(solve.outputs[name] is not buffer for name, (buffer, _) in copies.items()):
            return False
        with blamed_on("Checking the outputs"):
            if not self._same_tolerances(self._workload.tolerances(config)):
                return False
        pairs = [(buffer.current(), copy, buffer.allocated) for buffer, copy in copies.values()]
        return not any(self._context.harness.differ(pairs))


def _holding(theirs: Buffer, ours: Buffer) -> Buffer:
    """Our values, stored as theirs are: in another order, say, or as an image."""
    is_alike = axes_of(theirs) == memory_axes(ours.array)
    return with_array(theirs, ours.array if is_alike else laid_out(ours.array, axes_of(theirs)))


class DeviceRunner(Runner):
    """Nothing is built or uploaded until it is needed: some probes only wrap a process."""

    works_in = "driver"
    _first: Solve

    def __init__(self, context: DeviceContext, workload: DeviceWorkload, task: Task) -> None:
        super().__init__(context.link, context.device, task)
        self._context, self._workload = context, workload
        self.timer_floor = context.harness.timer_floor
        self._round_trips: list[tuple[float, float, Timing]] = []  # upload, download and solve

    @cached_property
    def _solver(self) -> Solver:
        module, self._build_time = self._context.module(self.task.build, self.task.prebuilt)
        self._problem = self._context.problem(DeviceProblem, self._workload, self.task)
        self.link.enter(Phase.HOST)
        return Solver(self._context, self._workload, module, self.task.config, self._problem.inputs)

    def verify(self) -> Timing:
        if self.task.is_brief:
            self._first = self._solve_and_compare_on_device()
        else:
            self._first, downloaded = self._round_trip(POISONS[0])
            self._checked(downloaded)
        seconds = self._first.timing.host_time
        # A download lets the device idle, after which only a long solve has left it warm.
        self.warmed_for = seconds if self.task.is_brief or seconds > self.protocol.budget else 0
        return self._first.timing

    def _solve_and_compare_on_device(self) -> Solve:
        solver, workspace = self._solver, self._context.workspace
        workspace.poison(POISONS[0])
        solve = solver.solve(cold=self.is_cold)
        self.link.enter(Phase.HOST)
        workspace.inspect()
        self._compare_on_device(solve)
        return solve

    def _compare_on_device(self, solve: Solve) -> None:
        """Outputs are downloaded only if they differ from those that passed last."""
        problem, config = self._problem, self.task.config
        if not problem.passed_before(solve, config):
            problem.verify(self._finished(self._solver.download(solve)), config)
            problem.keep_on_device(solve, config)

    def _round_trip(self, poison: int) -> tuple[Solve, Outputs]:
        """Upload, solve and download, and note how long each took."""
        solver, workspace = self._solver, self._context.workspace
        self.link.enter(Phase.HOST)
        workspace.poison(poison)
        self._context.runtime.finish()
        started = time.perf_counter()
        workspace.upload()
        upload = time.perf_counter() - started
        solve = solver.solve(cold=self.is_cold, restore=False)
        started = time.perf_counter()
        downloaded = solver.download(solve)
        download = time.perf_counter() - started
        self._round_trips.append((upload, download, solve.timing))
        return solve, downloaded

    def _checked(self, downloaded: Outputs) -> Outputs:
        self._context.workspace.inspect()
        outputs = self._finished(downloaded)
        self._problem.verify(outputs, self.task.config)
        return outputs

    def _finished(self, downloaded: Outputs) -> Outputs:
        with blamed_on("Converting the outputs", Status.WRONG):
            return self._workload.finish(self.task.config, self._problem.inputs, dict(downloaded))

    def sampler(self) -> Callable[[], Timing]:
        solver = self._solver
        resolution = 0 if self.task.screening else self._context.runtime.resolution
        return lambda: averaged(lambda: solver.solve(cold=self.is_cold).timing, resolution)

    def checked_sample(self) -> Timing:
        self._context.workspace.poison(POISONS[0])
        solve = self._solver.solve(cold=self.is_cold)
        self.link.enter(Phase.HOST)
        self._compare_on_device(solve)
        return solve.timing

    def time_fixed_work(self) -> float:
        self.link.enter(Phase.HOST)
        return self._context.harness.time_fixed_work()

    def verify_again(self) -> None:
        """This pass times the transfers too, apart from the samples, which they would disturb."""
        protocol, trips, started = self.protocol, self._round_trips, time.perf_counter()
        trips.clear()
        while True:
            _, downloaded = self._round_trip(POISONS[1])
            share = 1 if len(trips) < FEWEST_SAMPLES else MIN_SHARE_OF_BUDGET
            is_late = len(trips) > 1 and time.perf_counter() - started > share * protocol.budget
            if is_late or len(trips) in (MOST_ROUND_TRIPS, protocol.samples):
                break
        self._checked(downloaded)

    def verify_on_other_inputs(self, median: float) -> None:
        """Bundled kernels keep nothing, and a search's finalists get this in their first round."""
        problem, build = self._problem, self.task.build
        if self._workload.is_seeded or self.task.screening or build in problem.keeping_nothing:
            return
        workspace, solver = self._context.workspace, self._solver
        try:
            refuse_kept_answers(self, problem, median, self._first.timing.time)
        finally:
            workspace.buffers, solver.ctx.inputs = solver.buffers, problem.inputs
            workspace.upload()
        try:
            workspace.inspect()
        except PointError:  # values that it was not written for led it astray
            workspace.bind({})
        if not self._workload.has_host_code:
            problem.keeping_nothing.add(build)

    def solve_on(self, inputs: Inputs | None, *, afresh: bool = False) -> tuple[float, Outputs]:
        solver, workspace, config = self._solver, self._context.workspace, self.task.config
        solver.ctx.inputs = inputs = inputs or self._problem.inputs
        workspace.buffers = solver.buffers  # a reference kernel has its own
        try:
            if afresh:
                solver.workload = cast(DeviceWorkload, Workload.unpickle(self._workload.pickled))
                workspace.poison(POISONS[0])
            workspace.upload(solver.workload.buffers(config, inputs))
            solve = solver.solve(cold=self.is_cold, restore=False)
            return solve.timing.time, solver.workload.finish(config, inputs, solver.download(solve))
        finally:
            solver.workload = self._workload

    def conclude(self, record: Record) -> None:
        # A round trip's kernels may have been quicker than the samples, which it must contain.
        record.wall_time = estimate(
            [
                upload + download + solve.host_time + max(record.time.median - solve.time, 0)
                for upload, download, solve in self._round_trips
            ]
        )
        if self._round_trips:
            uploads, downloads, _ = zip(*self._round_trips, strict=True)
            record.upload_time = statistics.median(uploads)
            record.download_time = statistics.median(downloads)
        record.build_time = self._build_time + self._solver.ctx.compile_time
        record.footprint = sum(each.nbytes for each in self._solver.buffers.values())
        self._problem.describe(self.task.config, record)

    def compute(self) -> Outputs:
        return self._checked(self._round_trip(POISONS[0])[1])

    @cached_property
    def _warm_solver(self) -> Solver:
        """For probes: it has solved once, since a driver may compile at the first launch."""
        self._solver.solve()
        return self._solver

    @cached_property
    def _replay(self) -> Replay | None:
        """A device that waits for Python spends energy on that too."""
        solver = self._warm_solver
        if solver.ctx.needs_host:
            return None
        return self._context.runtime.replay(solver.queue, solver.solve().timeline)

    @property
    def needs_reset(self) -> bool:
        return self.is_cold or self._warm_solver.needs_restoring

    def solve(self, meter: Meter | None = None) -> None:
        self._warm_solver.solve(cold=self.is_cold, meter=meter)

    def burst(self, count: int, *, solving: bool = True) -> float:
        if replay := self._replay:
            with self._context.runtime.untimed():
                busy = self._burst_of_replays(replay, count, solving)
        else:
            busy = self._burst_of_launches(count, solving)
        self.link.enter(Phase.PROBE)
        return busy

    def _burst_of_replays(self, replay: Replay, count: int, solving: bool) -> float:
        def reset() -> None:
            self.link.enter(Phase.SOLVE)
            self._warm_solver.reset(cold=self.is_cold)

        if not solving:
            return self._burst_of_launches(count, solving)
        if not self.needs_reset:
            self.link.enter(Phase.SOLVE)
            return replay.run(count)
        starts = range(0, count, MOST_QUEUED)
        return sum(replay.run(min(MOST_QUEUED, count - start), reset) for start in starts)

    def _burst_of_launches(self, count: int, solving: bool) -> float:
        solver, busy = self._warm_solver, 0.0
        for number in range(1, count + 1):
            self.link.enter(Phase.SOLVE)
            solver.reset(cold=self.is_cold)
            if solving:
                solver.queue()
            if self.is_cold or number == count or number % MOST_QUEUED == 0:
                busy += self._context.runtime.collect().time
        return busy

    def invocation(self, *, simulated: bool = False) -> AbstractContextManager[Invocation]:
        self.link.enter(Phase.PROBE)
        if simulated:
            like = single_solve.simulable(self.device)
            return single_solve.invocation(self._workload, self.task, None, like)
        return single_solve.invocation(self._workload, self.task, self.device)

    def resources(self) -> Mapping[str, Resources]:
        ctx = self._warm_solver.ctx
        self.link.enter(Phase.BUILD)
        return ctx.resources(self.task.build)

    def usage(self) -> Usage:
        return self._warm_solver.ctx.usage()

    def compiled(self, *, disassembled: bool = False) -> dict[str, str | bytes]:
        module, _ = self._context.module(self.task.build, self.task.prebuilt)
        self.link.enter(Phase.BUILD)
        return self._context.runtime.compiled(module, disassembled=disassembled)

    def source_for(self, device: Device) -> str:
        with blamed_on("Making the program"):
            return self._workload.program(self.task.config, device).text()

    def solve_through(self, wrap: Callable[[Any], Any]) -> None:
        solver = self._solver
        self.link.enter(Phase.PROBE)
        solver.reset(cold=False)
        try:
            with blamed_on("The solve", Status.LAUNCH_FAILED):
                self._workload.solve(wrap(solver.ctx))
        finally:
            self._context.runtime.collect()
