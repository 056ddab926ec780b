"""A device's memory bandwidth, by the four loops of McCalpin's STREAM."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.support.error_bounds import SMALLEST_NORMAL
from gpubench.applications.support.tiling import VECTOR_WIDTHS, knob, switch, width_objection
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

OPERANDS = {"copy": ("x",), "scale": ("x",), "add": ("x", "y"), "triad": ("x", "y")}
OPERATIONS = {"copy": 0, "scale": 1, "add": 1, "triad": 2}
KNOBS = ("group_size", "vector_width", "nontemporal")
# A power of two multiplies exactly, so triad has one right answer, fused or not.
SCALAR = 0.5
BYTES_PER_CORE_SECOND = 1e10  # measured roughly, for estimates only


class Stream(Tuned):
    name = "stream"
    dwarf = "microbenchmark"
    description = "memory bandwidth"
    variants = ("baseline", "vectors", "tuned")
    knobs = {"baseline": KNOBS[:1], "vectors": KNOBS, "tuned": KNOBS}
    input_names = ("x", "y")
    parameters = (
        Parameter("n", "elements of each array", maximum=1 << 30),
        Parameter("operation", "which loop", default="triad", kind=str, values=tuple(OPERANDS)),
        knob("group_size", "work-items in a group", (64, 128, 256, 512, 1024), 4096),
        knob("vector_width", "floats for each work-item", VECTOR_WIDTHS, 16),
        switch("nontemporal", "store past a CPU's caches"),
    )
    presets = {
        "tiny": {"n": 1 << 11},
        "small": {"n": 1 << 14},
        "medium": {"n": 1 << 19},
        "large": {"n": 1 << 24},
        "huge": {"n": 1 << 27},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Random, so that memory compression gains nothing."""
        return {name: rng.random(problem.n, np.float32) for name in OPERANDS[problem.operation]}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        arrays = {name: read_array(name, v, np.float32, ndim=1) for name, v in given.items()}
        n, *others = (array.size for array in arrays.values())
        if others and others != [n]:
            raise GpubenchError(f"x and y must be equally long, not {n:,} and {others[0]:,}.")
        return arrays, {"n": n}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        x, scalar = inputs["x"], np.float32(SCALAR)
        loops = {
            "copy": lambda: x,
            "scale": lambda: scalar * x,
            "add": lambda: x + inputs["y"],
            "triad": lambda: x + scalar * inputs["y"],
        }
        return {"z": Expected(loops[problem.operation](), rtol=0, atol=4 * SMALLEST_NORMAL)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        n, operation = problem.n, problem.operation
        return Counts(OPERATIONS[operation] * n, 4 * n * len(OPERANDS[operation]), 4 * n)

    def footprint(self, config: Config) -> int:
        return 4 * config.n * (len(OPERANDS[config.operation]) + 1)

    def core_seconds(self, config: Config) -> float:
        return self.footprint(config) / BYTES_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if config.variant == "baseline":
            return {"group_size": 256, "vector_width": 1, "nontemporal": False}
        width = 16 if device.kind == "cpu" else 4
        usual = {"group_size": 256, "vector_width": width, "nontemporal": False}
        # `vectors` is the same kernel, so it shares the table.
        return shipped(self, Config(config, variant="tuned"), device, usual)

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        """Here `share` is the footprint over the size of the last cache."""
        return {"share": self.footprint(problem) / max(1, device.cache_size)}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.nontemporal and device.kind == "gpu":
            return "nontemporal=True is for CPUs. Leave it out on a GPU."
        return width_objection(config.vector_width) or group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        defines = {config.operation.upper(): 1}
        if config.variant == "baseline":
            return Program(kernel_source("stream/common.cl", "stream/baseline.cl"), defines)
        defines |= {"VECTOR_WIDTH": config.vector_width, "NONTEMPORAL": config.nontemporal}
        source = kernel_source("support/vectors.cl", "stream/common.cl", "stream/vectors.cl")
        return Program(source, defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        operands = {name: In(inputs[name]) for name in OPERANDS[config.operation]}
        return {**operands, "z": Out(np.empty(config.n, np.float32))}

    def solve(self, ctx: Context) -> None:
        c, b = ctx.config, ctx.buffers
        items = c.n if c.variant == "baseline" else -(-c.n // c.vector_width)
        ctx.launch("stream", items, c.group_size, b.z, b.x, getattr(b, "y", b.x), SCALAR, c.n)
