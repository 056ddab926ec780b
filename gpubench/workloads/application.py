"""Applications: the class that they subclass, and the workload that runs one."""

import inspect
import math
import typing
import uuid
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpubench.backends.base import Build
from gpubench.core.buffers import Buffer, axes_of, is_c_order, with_array
from gpubench.core.cores import THREADS
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError, refusing, unknown
from gpubench.core.fingerprint import fingerprint, is_bundled
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter, evaluate
from gpubench.core.program import Program
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads.base import CUSTOM, Counts, SharedInputs, Workload, place_of_class
from gpubench.workloads.device import DeviceWorkload

SIZES = ("tiny", "small", "medium", "large", "huge")
DEFAULT_SIZE = "small"


class Context(typing.Protocol):
    """What `Application.solve` works with. `ctx.buffers.name` is a buffer on the device."""

    config: Config
    inputs: Inputs
    device: Device
    buffers: Any

    def launch(
        self,
        kernel: str,
        global_size: int | Sequence[int],
        local_size: int | Sequence[int] | None,
        *args: Any,
    ) -> None:
        """Queue a kernel. The global size is rounded up to a multiple of the local size.

        Arguments are buffers, `Local`s, `Sampler`s and numpy scalars, vectors and structs. A Python
        int is passed as int32 and a float as float32.
        """

    def read(self, buffer: Any, count: int | None = None) -> np.ndarray:
        """Wait for the queue and return a buffer's array, or its first `count` elements, flat."""

    def write(self, buffer: Any, values: np.ndarray) -> None:
        """Overwrite the start of a buffer that is not an `In`."""

    def together(self) -> AbstractContextManager[None]:
        """The launches in this block are independent. With the feature "streams", they overlap."""

    def graph(self) -> AbstractContextManager[None]:
        """With the feature "graphs", this block's launches are built into one and timed as one."""


class Application:
    """A workload of any number of kernels. Subclass it, and write the five methods that raise.

    name, dwarf, description: what it is called, its class of algorithm, and a line about it.
    parameters: a `Parameter` for each size and each tuning value.
    presets: values of the problem parameters for each `problem_size`, such as "tiny".
    variants: the names of its implementations, the fastest last.
    input_names: the inputs that a user may give with `inputs=`.
    metrics: derived `Metric`s that come with every run.

    In the methods, `problem` holds the problem parameters, `config` adds `variant` and the tuning
    parameters, `inputs` and `outputs` are dicts by name, and `device` is a `Device`.

    Example:
        >>> class Double(gb.Application):
        ...     name = "double"
        ...     parameters = [gb.Parameter("n", default=1024)]
        ...     def make_inputs(self, problem, rng):
        ...         return {"x": rng.random(problem.n, np.float32)}
        ...     def reference(self, problem, inputs):
        ...         return {"x": 2 * inputs["x"]}
        ...     def program(self, config, device):
        ...         return gb.Program("__kernel void f(__global float *x) {"
        ...                           " x[get_global_id(0)] *= 2; }")
        ...     def buffers(self, config, inputs):
        ...         return {"x": gb.InOut(inputs["x"])}
        ...     def solve(self, ctx):
        ...         ctx.launch("f", ctx.config.n, None, ctx.buffers.x)
        >>> gb.run(Double()).status.item()
        'ok'
    """

    name: str = ""
    dwarf: str = ""
    description: str = ""
    parameters: Sequence[Parameter] = ()
    presets: Mapping[str, Mapping[str, Any]] = {}
    variants: Sequence[str] = ("baseline",)
    input_names: Sequence[str] = ()
    metrics: Sequence[Metric] = ()

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Random inputs for `problem`, by name, drawn from `rng` alone."""
        raise NotImplementedError(f"{self.name} has no make_inputs()")

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """By name, each output's right value for `problem` and `inputs`, or an `Expected`.

        Find them without the kernels, or the check proves nothing.
        """
        raise NotImplementedError(f"{self.name} has no reference()")

    def program(self, config: Config, device: Device) -> Program:
        """The source and macros of `config` on `device`."""
        raise NotImplementedError(f"{self.name} has no program()")

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        """The device's arrays for `config`, by name. Kernels get them in C order.

        One that is among `inputs` itself, and no copy, stays on the device between points.
        """
        raise NotImplementedError(f"{self.name} has no buffers()")

    def solve(self, ctx: Context) -> Outputs | None:
        """Launch one whole solve through `ctx`.

        Return the outputs by name, as buffers or host values. None means every `Out` and `InOut`.
        """
        raise NotImplementedError(f"{self.name} has no solve()")

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        """The work that the algorithm needs for `problem`, whatever the variant.

        Where that depends on the data, it can be read from `inputs` and the verified `outputs`.
        """
        return Counts()

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        """Turn the downloaded `outputs` into what users get, say by cutting off padding.

        `config` and `inputs` are those of the solve.
        """
        return outputs

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        """The arrays or files that were `given` in the form of `make_inputs`, and their sizes.

        Inputs that the user left out are generated. A size may be a function of other parameters.
        """
        return dict(given), {}

    def default_variant(self, problem: Config, device: Device) -> str:
        """The variant for `device` if none is asked for. `problem` adds any tuning values given."""
        return self.variants[-1]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        """Tuning values that suit `device`. `config` holds only those that were asked for."""
        return {}

    def objection(self, config: Config, device: Device) -> str | None:
        """Why `config` cannot run on `device`, if so. The point is `invalid` with this message."""
        return None

    def footprint(self, config: Config) -> int:
        """About how many bytes the buffers of `config` take, to refuse it before allocating."""
        return 0

    def core_seconds(self, config: Config) -> float:
        """About how long one CPU core takes to solve `config`, to announce it and wait for it."""
        return 0.0

    def __repr__(self) -> str:
        return f"<Application {self.name}: {self.description or self.dwarf}>"


class Tuned(Application):
    """An application whose variants read different tuning parameters, which `knobs` names."""

    knobs: Mapping[str, Sequence[str]] = {}
    # On NVIDIA, `tuned` has inline PTX, which a simulator cannot run, and `baseline` has none.
    only_tuned_uses_ptx = False
    # Sizes that `gb.check` takes in place of those of "tiny", if that is too slow to simulate.
    checked_sizes: Mapping[str, Any] = {}

    def default_variant(self, problem: Config, device: Device) -> str:
        """The fastest that reads every tuning parameter that was asked for."""
        return self.reading(problem)[-1]

    def reading(self, names: Collection[str]) -> list[str]:
        """The variants that read all the tuning parameters among `names`, or else every one."""
        asked = {p.name for p in self.parameters if p.tuning and p.name in names}
        able = [each for each in self.variants if asked.issubset(self.knobs.get(each, asked))]
        return able or list(self.variants)

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        """What its dispatch table is looked up by. Text must match; numbers need only be near.

        `share` is the work for each compute unit, so that a table serves devices of any size.
        """
        work = math.prod(problem[name] for name in self.presets[DEFAULT_SIZE])
        return {"share": work / device.compute_units}


class ApplicationWorkload(DeviceWorkload):
    """Runs an `Application`, whose subclasses are thus free to use any other attribute's name."""

    declares_parameters = has_reference = True
    constraints = ()
    rtol = atol = None

    def __init__(self, app: Application) -> None:
        self.app, self.name = app, app.name
        self.dwarf, self.description, self.input_names = app.dwarf, app.description, app.input_names
        self.presets, self.variants = app.presets, app.variants
        self.checked_sizes = app.checked_sizes if isinstance(app, Tuned) else {}
        self.declared = tuple(app.parameters)
        self.size_names = {name for preset in app.presets.values() for name in preset}
        self.is_seeded = is_bundled(type(app))
        self.converts_outputs = type(app).finish is not Application.finish
        self.has_host_code = True
        self._given_sizes: Mapping[str, Any] = {}

    def bind(
        self,
        names: Collection[str],
        inputs: Mapping[str, Any] | None = None,
        shared: SharedInputs | None = None,
    ) -> Self:
        app, read = self.app, None
        if not app.name:
            raise GpubenchError(f"{type(app).__name__} has no name. Set its `name` attribute.")
        if inputs:
            for name in inputs.keys() - set(app.input_names):
                raise unknown(f"input of {app.name}", name, app.input_names)
            read = app.read_inputs(inputs)
        bound = type(self)(app)  # only now, since reading may have set attributes
        bound.checkout, bound.defined_in = self.checkout, self.defined_in
        bound.given_inputs, bound._given_sizes = read or ({}, {})
        bound.token, bound.scales = uuid.uuid4().hex, self._is_scaled_by(names)
        size = Parameter("problem_size", kind=str, values=(*app.presets, CUSTOM))
        variant = Parameter("variant", kind=str, values=app.variants, tuning=True)
        bound._set_parameters(
            [*[size] * bool(app.presets), *app.parameters, *[variant] * bool(app.variants)]
        )
        return bound

    def _is_scaled_by(self, names: Collection[str]) -> bool:
        return THREADS.name in set(names) - {each.name for each in self.declared}

    @property
    def own_metrics(self) -> Sequence[Metric]:
        return self.app.metrics

    def offered_parameters(self, given: Collection[str]) -> list[Parameter]:
        return [*self.declared, *[THREADS] * self._is_scaled_by(given)]

    def suggested_values(self, asked: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        """The declared values of the tuning parameters that the request's variants read."""
        app = self.app
        declared = {p.name: list(p.values) for p in app.parameters if p.tuning and p.values}
        if not isinstance(app, Tuned):
            return declared
        variants = asked.get("variant") or app.reading(asked)[-1:]
        read = {name for variant in variants for name in app.knobs.get(variant, declared)}
        return {name: values for name, values in declared.items() if name in read}

    def for_a_simulator(self, asked: Collection[str], device: Device) -> dict[str, Any]:
        app = self.app
        if not isinstance(app, Tuned) or "variant" in asked or "ptx" not in device.features:
            return {}
        gives_way = app.only_tuned_uses_ptx and "baseline" in app.reading(asked)
        return {"variant": "baseline"} if gives_way else {}

    def problem_values(self, asked: Mapping[str, Any]) -> Config:
        explicit = super().problem_values(asked)
        preset = explicit.pop("problem_size", CUSTOM)
        problem = self._unstated(preset, explicit) | explicit
        for name, size in self._given_sizes.items():
            problem[name] = self.accept(name, evaluate(size, problem))
            if explicit.get(name, problem[name]) != problem[name]:
                raise GpubenchError(
                    f"{name}={explicit[name]!r} contradicts the inputs, which have "
                    f"{name}={problem[name]!r}. Leave {name} out."
                )
        for name, value in problem.items():
            if value is None and self.parameters[name].kind is not object:
                raise GpubenchError(f"{self.name} needs a value for {name!r} in params.")
        return Config(problem)

    def _unstated(self, preset: str, explicit: Mapping[str, Any]) -> dict[str, Any]:
        """The values of the problem parameters that were not given."""
        presets = self.presets
        declared = {p.name: p.default for p in self.declared if not p.tuning}
        if not presets:
            return declared
        fallback = DEFAULT_SIZE if DEFAULT_SIZE in presets else next(iter(presets))
        named = fallback if preset == CUSTOM else preset
        if not self.given_inputs and not self.size_names & explicit.keys():
            return {**declared, **presets[named], "problem_size": named}
        stated = {n: v for n, v in declared.items() if v is not None and preset == CUSTOM}
        return {**declared, **presets[named], **stated, "problem_size": CUSTOM}

    def _with_defaults(self, config: Config, device: Device) -> Config:
        with refusing(f"Choosing defaults for {self.name}", config):
            if self.variants and "variant" not in config:
                config = Config(config, variant=self.app.default_variant(config, device))
            return Config({**self.app.defaults(config, device), **config})

    def prefers_native(self, device: Device) -> bool:
        """The bundled ones are tested there. Another must bring a program that is not OpenCL C."""
        if self.is_seeded:
            return True
        try:
            return (
                self.program(self.resolve(self.first_values, device)[0], device).language
                != "opencl"
            )
        except Exception:  # its points will say why
            return False

    def objection(self, config: Config, device: Device) -> str | None:
        return super().objection(config, device) or self.app.objection(config, device)

    def footprint(self, config: Config) -> int:
        return int(self.app.footprint(config))

    def core_seconds(self, config: Config) -> float:
        return self.app.core_seconds(config)

    def places(self) -> list[Path]:
        return place_of_class(type(self.app))

    def identity(self) -> Any:
        return self.app, self.given_inputs

    def code_digest(self) -> str:
        """A bundled one is known by its own module, so that it outlives edits to the others."""
        if self.is_seeded:
            return fingerprint(Path(inspect.getfile(type(self.app))).read_bytes())
        digests = {fingerprint(type(self.app)) for _ in range(2)}
        return digests.pop() if len(digests) == 1 else ""  # it holds what cannot be looked into

    def observation_key(self, config: Config, build: Build) -> Hashable:
        """A bundled application reads nothing but what its fingerprint covers."""
        return None if self.is_seeded else super().observation_key(config, build)

    def inputs(self, config: Config, seed: int) -> Inputs:
        given = self.given_inputs
        if given and given.keys() >= set(self.input_names):
            return given
        return self.app.make_inputs(self.computed(config), np.random.default_rng(seed)) | given

    def shareable(self, inputs: Inputs) -> Inputs:
        """Optional inputs may be missing."""
        return {name: inputs[name] for name in self.input_names or inputs if name in inputs}

    def expected(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        return self.app.reference(problem, inputs)

    def counts(self, config: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        return self.app.counts(self.computed(config), inputs, outputs)

    def program(self, config: Config, device: Device) -> Program:
        return self.app.program(config, device)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        """In C order, since its kernels cannot know that of the arrays in a user's `inputs=`."""
        return {name: _in_c_order(each) for name, each in self.app.buffers(config, inputs).items()}

    def solve(self, ctx: Any) -> Outputs | None:
        return self.app.solve(ctx)

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        return self.app.finish(config, inputs, outputs)


def _in_c_order(buffer: Any) -> Any:
    if not isinstance(buffer, Buffer) or is_c_order(axes_of(buffer)):
        return buffer
    return with_array(buffer, np.ascontiguousarray(buffer.array))


Runnable = Application | Workload


def as_workload(what: Any) -> Workload:
    """Any of the things that users can run, as a Workload."""
    if isinstance(what, Workload):
        return what
    if isinstance(what, Application):
        return ApplicationWorkload(what)
    if isinstance(what, type) and issubclass(what, Application):
        hint = f"Pass an instance: {what.__name__}()."
    else:
        hint = "Wrap it in gb.Function." if callable(what) else "See gb.apps() and gb.Kernel."
    raise GpubenchError(f"Cannot run a {type(what).__name__}: it is no workload. {hint}")
