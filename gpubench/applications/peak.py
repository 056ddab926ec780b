"""A device's arithmetic ceiling, by chains of multiply-adds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.support.tiling import VECTOR_WIDTHS, knob, width_objection
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out
from gpubench.core.device import Device, group_objection
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

KNOBS = ("group_size", "chains", "vector_width", "unroll")
# (x * -2 + 4) * -0.5 + 3 is x + 1, so the result counts the rounds that were really done.
COEFFICIENTS = (-2.0, 4.0, -0.5, 3.0)
INTEGER_COEFFICIENTS = (-1, 4, -1, 5)
# With starts and rounds up to this, every value is a whole number that float32 holds exactly.
LARGEST_COUNT = 1 << 22
LARGEST_FLOAT16_COUNT = 1 << 10
# Each type, and the feature that a device needs for it.
DTYPES = {"float32": None, "float64": "fp64", "float16": "fp16", "int32": None}
# Measured roughly, for estimates only.
OPERATIONS_PER_CORE_SECOND = {"baseline": 8e8, "interleaved": 8e10, "tuned": 8e10}


class Peak(Tuned):
    name = "peak"
    dwarf = "microbenchmark"
    description = "multiply-add rate"
    variants = ("baseline", "interleaved", "tuned")
    knobs = {"baseline": KNOBS[:1], "interleaved": KNOBS, "tuned": KNOBS}
    parameters = (
        Parameter("n", "independent numbers", maximum=1 << 30),
        Parameter("rounds", "pairs of multiply-adds on each", maximum=LARGEST_COUNT),
        Parameter("dtype", "type of the numbers", default="float32", kind=str, values=(*DTYPES,)),
        knob("group_size", "work-items in a group", (1, 64, 128, 256), 1024),
        knob("chains", "registers in flight", (1, 2, 4, 8, 12, 16), 32),
        knob("vector_width", "numbers in a chain", VECTOR_WIDTHS, 16),
        knob("unroll", "rounds in the loop's body", (1, 4, 16, 64), 64),
    )
    presets = {
        "tiny": {"n": 3 << 10, "rounds": 1024},
        "small": {"n": 3 << 13, "rounds": 1024},
        "medium": {"n": 3 << 18, "rounds": 1024},
        "large": {"n": 3 << 21, "rounds": 1024},
        "huge": {"n": 3 << 23, "rounds": 16384},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        largest = LARGEST_FLOAT16_COUNT if problem.dtype == "float16" else LARGEST_COUNT
        return {"start": rng.integers(0, largest, problem.n, np.int32).astype(problem.dtype)}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        return {"end": Expected(inputs["start"] + problem.rounds, rtol=0)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        nbytes = inputs["start"].nbytes
        return Counts(4 * problem.n * problem.rounds, nbytes, nbytes)

    def footprint(self, config: Config) -> int:
        return 2 * np.dtype(config.dtype).itemsize * config.n

    def core_seconds(self, config: Config) -> float:
        return 4 * config.n * config.rounds / OPERATIONS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if config.variant == "baseline":
            return {"group_size": 256, "chains": 1, "vector_width": 1, "unroll": 1}
        if device.kind == "cpu":
            usual = {"group_size": 1, "chains": 12, "vector_width": 16, "unroll": 1}
        else:
            usual = {"group_size": 256, "chains": 16, "vector_width": 1, "unroll": 64}
        values = shipped(self, config, device, usual)
        if config.dtype == "float16" and not _is_paired(config, device):  # GPUs do two at once
            values["vector_width"] = max(2, values["vector_width"])
        return values

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": problem.n / device.compute_units}

    def objection(self, config: Config, device: Device) -> str | None:
        if (needed := DTYPES[config.dtype]) and needed not in device.features:
            return f"{device.name} has no {config.dtype} arithmetic. Choose another dtype."
        if config.dtype == "float16" and config.rounds > LARGEST_FLOAT16_COUNT:
            return f"float16 cannot count more than {LARGEST_FLOAT16_COUNT} rounds. Give fewer."
        if _is_paired(config, device) and (config.n % 2 or config.vector_width > 1):
            return "This card takes float16 in pairs. Give an even n, and vector_width=1."
        return width_objection(config.vector_width) or group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        defines = {"PAIRED_HALVES" if _is_paired(config, device) else config.dtype.upper(): 1}
        if config.variant == "baseline":
            return Program(kernel_source("peak/types.cl", "peak/baseline.cl"), defines)
        defines |= {name.upper(): config[name] for name in ("group_size", "chains", "unroll")}
        defines["NUMBER_BYTES"] = np.dtype(config.dtype).itemsize
        files = ("peak/types.cl", "peak/registers.cl", "support/vectors.cl", "peak/interleaved.cl")
        return Program(kernel_source(*files), defines | {"ITEM_WIDTH": config.vector_width})

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {"start": In(inputs["start"]), "end": Out(np.empty(config.n, config.dtype))}

    def solve(self, ctx: Context) -> None:
        c, b = ctx.config, ctx.buffers
        per_item = 1 if c.variant == "baseline" else c.chains * c.vector_width
        coefficients = np.array(INTEGER_COEFFICIENTS if c.dtype == "int32" else COEFFICIENTS)
        coefficients, n = coefficients.astype(c.dtype), c.n
        if _is_paired(c, ctx.device):
            coefficients, n = coefficients.repeat(2).view(np.uint32), c.n // 2
        items = -(-n // per_item)
        ctx.launch("peak", items, c.group_size, b.end, b.start, *coefficients, c.rounds, n)


def _is_paired(config: Config, device: Device) -> bool:
    return config.dtype == "float16" and "ptx" in device.features
