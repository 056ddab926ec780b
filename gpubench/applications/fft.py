"""The forward Fourier transform of one complex signal whose length is a power of two."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, InOut, Out, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

RADICES = (2, 4, 8, 16)
POINTS = 16  # that a work-item of the tuned kernels holds
TILES = (256, 512, 1024, 2048, 4096)
LANES = 8  # columns in a CPU's vectors
PASS_BITS, MOST_PASSES = 8, 4
# What one level of butterflies may add to the relative error: 6 roundings in its arithmetic, and
# up to 30 in twiddle factors that are powers of a sine and cosine good to 4 ulp.
ERROR_PER_LEVEL = 36 * 2.0**-24
# Measured roughly, for estimates only.
OPERATIONS_PER_CORE_SECOND = {"baseline": 1.5e9, "tuned": 8e9}


class Fft(Tuned):
    name = "fft"
    dwarf = "spectral methods"
    description = "complex fast Fourier transform"
    input_names = ("signal",)
    parameters = (
        Parameter("n", "points, a power of two", maximum=1 << 30),
        Parameter("radix", "points that a work-item combines", tuning=True, values=RADICES),
        Parameter("group_size", "work-items in a group", tuning=True, values=(32, 64, 128, 256)),
        Parameter(
            "tile", "points that a group transforms", tuning=True, values=TILES, default=2048
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("radix", "group_size"), "tuned": ("tile",)}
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
        return 5 * config.n * _levels(config) / OPERATIONS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        group_size = min(128 if device.kind == "gpu" else 64, device.max_group_size)
        usual = {"radix": 16, "group_size": group_size, "tile": TILES[0]}
        return shipped(self, config, device, usual)

    def objection(self, config: Config, device: Device) -> str | None:
        if config.n.bit_count() != 1:
            return f"fft needs a power of two, not n={config.n}. Use {_nearest_lengths(config.n)}."
        if config.variant == "tuned":
            return _tile_objection(config.tile, device)
        if config.radix not in RADICES:
            return f"radix={config.radix} cannot be used: give one of {RADICES}."
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "baseline" or config.n <= POINTS:
            return Program(kernel_source("fft/baseline.cl"))
        shared = ("support/inlined.cl", "fft/butterflies.cl")
        if self._in_lanes(config, device):
            return Program(kernel_source(*shared, "fft/lanes.cl"), {"REAL": "float8"})
        defines = {f"BITS_{i}": bits for i, bits in enumerate(self._passes(config), 1)}
        return Program(
            kernel_source(*shared, "fft/tiles.cl"),
            {"REAL": "float", "GROUP_SIZE": _tile_group(config), **defines},
        )

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        if config.variant == "tuned":
            return {"signal": In(inputs["signal"]), "spectrum": Out(inputs["signal"])}
        return {
            "signal": InOut(inputs["signal"]),
            "spare": Scratch(np.empty_like(inputs["signal"])),
        }

    def solve(self, ctx: Context) -> Outputs:
        n, b = ctx.config.n, ctx.buffers
        if ctx.config.variant == "baseline":
            return _stockham_passes(ctx)
        if n <= POINTS:
            ctx.launch(f"radix_{n}", 1, 1, b.signal, b.spectrum, n, 1, -2 / n)
        elif self._in_lanes(ctx.config, ctx.device):
            _lane_passes(ctx, self._passes(ctx.config))
        else:
            _tile_passes(ctx, self._passes(ctx.config))
        return {"spectrum": b.spectrum}

    def _in_lanes(self, config: Config, device: Device) -> bool:
        """A transform of one pass has a single column, which cannot fill a vector."""
        return device.kind == "cpu" and _levels(config) > PASS_BITS

    def _passes(self, config: Config) -> list[int]:
        """log2 of the points in each pass: as few and as even as can be, and 0 for the rest."""
        count = -(-_levels(config) // PASS_BITS)
        bits = [(_levels(config) + i) // count for i in reversed(range(count))]
        return bits + [0] * (MOST_PASSES - count)


def _stockham_passes(ctx: Context) -> Outputs:
    n, source, target, span = ctx.config.n, ctx.buffers.signal, ctx.buffers.spare, 1
    while True:
        radix = min(ctx.config.radix, n // span)
        arguments = (source, target, n, span, -2 / (span * radix))
        ctx.launch(f"radix_{radix}", n // radix, ctx.config.group_size, *arguments)
        source, target, span = target, source, span * radix
        if span == n:
            return {"spectrum": source}


def _tile_passes(ctx: Context, passes: list[int]) -> None:
    grid = ctx.config.n // POINTS, _tile_group(ctx.config)
    ctx.launch("pass_1", *grid, ctx.buffers.signal, ctx.buffers.spectrum)
    for number, bits in enumerate(passes[1:], 2):
        if bits:
            ctx.launch(f"pass_{number}", *grid, ctx.buffers.spectrum)


def _lane_passes(ctx: Context, passes: list[int]) -> None:
    n, source, target, span = ctx.config.n, ctx.buffers.signal, ctx.buffers.spectrum, 1
    for radix in (1 << bits for bits in passes if bits):
        columns = max(LANES, min(ctx.config.tile, n) // radix)
        sizes = (n, span, radix, columns, *passes[1:])
        ctx.launch("pass", n // radix // columns, 1, source, target, *sizes)
        source, span = target, span * radix


def _tile_group(config: Config) -> int:
    return min(config.tile, config.n) // POINTS


def _tile_objection(tile: int, device: Device) -> str | None:
    if tile not in TILES:
        return f"tile={tile} cannot be used: give one of {TILES}."
    if (needed := 8 * (tile + (1 << PASS_BITS))) > device.local_memory:
        return (
            f"tile={tile} needs {needed:,} bytes of local memory, but the device has "
            f"{device.local_memory:,}. Give a smaller one."
        )
    return group_objection((tile // POINTS,), device)


def _levels(problem: Config) -> int:
    return problem.n.bit_length() - 1


def _nearest_lengths(n: int) -> str:
    return f"{1 << n.bit_length() - 1} or {1 << n.bit_length()}"
