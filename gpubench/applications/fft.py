"""The forward Fourier transform of one complex signal whose length is a power of two."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.readers.files import is_path
from gpubench.model.application import Application, Context, Counts, Expected, Inputs, Outputs
from gpubench.model.arguments import Buffer, InOut, Scratch
from gpubench.model.bundled import kernel_source
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.parameter import Config, Parameter
from gpubench.model.program import Program
from gpubench.model.shapes import group_objection

RADICES = (2, 4, 8, 16)
# What one level of butterflies may add to the relative error: 6 roundings in its arithmetic, and
# up to 30 in twiddle factors that are powers of a sine and cosine good to 4 ulp.
ERROR_PER_LEVEL = 36 * 2.0**-24
OPERATIONS_PER_CORE_SECOND = 1.5e9  # measured roughly, for estimates only


class Fft(Application):
    name = "fft"
    dwarf = "spectral methods"
    description = "complex fast Fourier transform"
    input_names = ("signal",)
    parameters = (
        Parameter("n", "points, a power of two", maximum=1 << 30),
        Parameter("radix", "points that a work-item combines", tuning=True, values=RADICES),
        Parameter("group_size", "work-items in a group", tuning=True, values=(32, 64, 128, 256)),
    )
    presets = {
        "tiny": {"n": 1 << 11},
        "small": {"n": 1 << 14},
        "medium": {"n": 1 << 19},
        "large": {"n": 1 << 21},
        "huge": {"n": 1 << 24},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """White noise, so that every frequency matters to the check."""
        return {"signal": rng.standard_normal(2 * problem.n, np.float32).view(np.complex64)}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        signal = read_array("signal", given["signal"], np.complex64, ndim=1)
        origin = given["signal"] if is_path(given["signal"]) else "The signal"
        if (n := signal.size).bit_count() != 1:
            raise GpubenchError(
                f"{origin} has {n:,} points, but fft needs a power of two. Cut or pad it to "
                f"{_nearest_lengths(n)}."
            )
        return {"signal": signal}, {"n": n}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        import scipy.fft

        spectrum = scipy.fft.fft(inputs["signal"].astype(np.complex128), overwrite_x=True)
        peak, limits = np.abs(spectrum).max(), np.finfo(np.float32)
        if peak > limits.max:
            raise GpubenchError(
                f"The spectrum reaches {peak:.3g}, beyond float32. Scale the signal."
            )
        atol = _levels(problem) * (ERROR_PER_LEVEL * peak + problem.n * float(limits.tiny))
        return {"spectrum": Expected(spectrum.astype(np.complex64), rtol=0, atol=atol)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        """The customary 5 n log2 n of radix 2, so that rates compare with other libraries'."""
        return Counts(5 * problem.n * _levels(problem), 8 * problem.n, 8 * problem.n)

    def footprint(self, config: Config) -> int:
        return 16 * config.n

    def core_seconds(self, config: Config) -> float:
        return 5 * config.n * _levels(config) / OPERATIONS_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        group_size = min(128 if device.kind == "gpu" else 64, device.max_group_size)
        return {"radix": 16, "group_size": group_size}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.n.bit_count() != 1:
            return f"fft needs a power of two, not n={config.n}. Use {_nearest_lengths(config.n)}."
        if config.radix not in RADICES:
            return f"radix={config.radix} cannot be used: give one of {RADICES}."
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        return Program(kernel_source("fft/baseline.cl"))

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {
            "signal": InOut(inputs["signal"]),
            "spare": Scratch(np.empty_like(inputs["signal"])),
        }

    def solve(self, ctx: Context) -> Outputs:
        n, source, target, span = ctx.config.n, ctx.buffers.signal, ctx.buffers.spare, 1
        while True:
            radix = min(ctx.config.radix, n // span)
            arguments = (source, target, n, span, -2 / (span * radix))
            ctx.launch(f"radix_{radix}", n // radix, ctx.config.group_size, *arguments)
            source, target, span = target, source, span * radix
            if span == n:
                return {"spectrum": source}


def _levels(problem: Config) -> int:
    return problem.n.bit_length() - 1


def _nearest_lengths(n: int) -> str:
    return f"{1 << n.bit_length() - 1} or {1 << n.bit_length()}"
