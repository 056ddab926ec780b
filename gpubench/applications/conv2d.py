"""A square filter slid over an image, with a tuning space in CLTune's manner."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import MAX_CHANNELS, read_array, read_image
from gpubench.applications.support.error_bounds import (
    LARGEST_FLOAT,
    SMALLEST_NORMAL,
    UNIT_ROUNDOFF,
)
from gpubench.applications.support.tiling import (
    VECTOR_WIDTHS,
    Tiling,
    index_objection,
    knob,
    staging_objection,
    switch,
)
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

KNOBS = ("group_size", "tile_x", "work_x", "work_y", "vector_width", "stage_image", "unroll")
PLAIN = dict(zip(KNOBS, (256, 32, 1, 1, 1, False, False), strict=True))
FOR_A_CPU = dict(zip(KNOBS, (64, 128, 16, 4, 16, True, False), strict=True))
FOR_A_GPU = dict(zip(KNOBS, (128, 32, 1, 8, 1, True, True), strict=True))
LARGEST_FILTER = 31
# Unrolled multiply-adds in a work-item's code, beyond which compilers take minutes.
MOST_UNROLLED = 2048
LARGEST_IN_REGISTERS = 9  # side of a filter
STRIP_COLUMNS = 4
STRIPS_ACROSS = 32
# Measured roughly, for estimates only.
OPERATIONS_PER_CORE_SECOND = {"baseline": 1.5e9, "tiled": 2e10, "tuned": 2e10}


class Conv2d(Tuned):
    name = "conv2d"
    dwarf = "structured grids"
    description = "2-D convolution"
    variants = ("baseline", "tiled", "tuned")
    knobs = {"baseline": KNOBS[:1], "tiled": KNOBS, "tuned": ("strip_rows", "strips")}
    input_names = ("image", "filter")
    parameters = (
        Parameter("rows", "height of the image"),
        Parameter("cols", "width of the image"),
        Parameter("channels", "values in a pixel", maximum=MAX_CHANNELS),
        Parameter("filter_size", "side of the filter, odd", maximum=LARGEST_FILTER),
        knob("group_size", "work-items in a group", (64, 128, 256, 512), 1024),
        knob("tile_x", "tiled: columns of a group's tile", (16, 32, 64, 128), 1024),
        knob("work_x", "tiled: columns for each work-item", (1, 2, 4, 8, 16), 32),
        knob("work_y", "tiled: rows for each work-item", (1, 2, 4, 8), 16),
        knob("vector_width", "tiled: columns in a vector", VECTOR_WIDTHS, 16),
        switch("stage_image", "tiled: copy the tile and its halo to local memory"),
        switch("unroll", "tiled: unroll the loops over the filter"),
        Parameter(
            "strip_rows",
            "tuned: rows for each work-item, or 0 for the kernel of tiled",
            default=0,
            tuning=True,
            values=(0, 4, 8, 12),
            minimum=0,
            maximum=32,
        ),
        Parameter(
            "strips",
            "tuned: rows of 32 work-items in a group",
            default=4,
            tuning=True,
            values=(2, 4, 8),
            maximum=32,
        ),
    )
    presets = {
        name: {"rows": rows, "cols": cols, "channels": 1, "filter_size": 7}
        for name, (rows, cols) in {
            "tiny": (48, 80),
            "small": (120, 240),
            "medium": (720, 1280),
            "large": (2160, 3840),
            "huge": (4096, 8192),
        }.items()
    }
    metrics = (
        Metric(
            "pixel_rate",
            "pixel/s",
            "pixel rate",
            lambda rows, cols, time: rows * cols / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Noise under a lopsided blur, so that a shifted, flipped or transposed index shows."""
        weights = 1 + rng.random((problem.filter_size,) * 2, np.float32)
        shape = (problem.rows, problem.cols, problem.channels)[: 3 if problem.channels > 1 else 2]
        return {"image": rng.random(shape, np.float32), "filter": weights / weights.sum()}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        arrays, sizes, largest = {}, {}, 1.0
        if "image" in given:
            pixels = read_image("image", given["image"])
            arrays["image"] = read_array("image", pixels, np.float32, ndim=pixels.ndim)
            sizes = dict(zip(("rows", "cols", "channels"), (*pixels.shape, 1), strict=False))
            largest *= float(np.abs(arrays["image"]).max())
        if "filter" in given:
            arrays["filter"] = _read_filter(given["filter"])
            sizes["filter_size"] = len(arrays["filter"])
            largest *= float(np.abs(arrays["filter"]).sum(dtype=np.float64))
        if largest > LARGEST_FLOAT:
            raise GpubenchError(
                f"The filtered image could reach {largest:.3g}, which overflows float32. "
                "Scale the image or the filter down."
            )
        return arrays, sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """scipy sums in float64. The bound is the worst case for a sum in any order."""
        from scipy.ndimage import correlate

        image, weights = inputs["image"], inputs["filter"].astype(np.float64)
        # scipy skips weights under 2e-16, whatever the size of the others.
        gain = np.abs(weights).sum() or 1.0
        taps = (weights / gain).reshape(weights.shape + (1,) * (image.ndim - 2))
        filtered = correlate(image, taps, output=np.float64, mode="constant")
        filtered *= gain
        each = UNIT_ROUNDOFF * gain * float(np.abs(image).max()) + SMALLEST_NORMAL
        tolerance = (weights.size + 2) * each
        return {"filtered": Expected(filtered.astype(np.float32), rtol=0, atol=tolerance)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        values, taps = _values(problem), problem.filter_size**2
        return Counts(2 * taps * values, 4 * (values + taps), 4 * values)

    def footprint(self, config: Config) -> int:
        return 4 * (2 * _values(config) + config.filter_size**2)

    def core_seconds(self, config: Config) -> float:
        operations = 2 * config.filter_size**2 * _values(config)
        return operations / OPERATIONS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if config.variant == "baseline":
            return PLAIN
        usual = FOR_A_CPU if device.kind == "cpu" else FOR_A_GPU
        # What was asked for must not clash with what was not.
        work_x = config.get("work_x", max(usual["work_x"], config.get("vector_width", 1)))
        suited = usual | {
            "work_x": work_x,
            "vector_width": math.gcd(usual["vector_width"], work_x),
            "tile_x": usual["tile_x"] // usual["work_x"] * work_x,
        }
        fits = _unrolled(Config(suited | config)) <= MOST_UNROLLED
        suited["unroll"] = usual["unroll"] and fits
        return shipped(self, config, device, suited)

    def objection(self, config: Config, device: Device) -> str | None:
        if config.filter_size % 2 == 0:
            return f"filter_size={config.filter_size} leaves the filter no centre: give an odd one."
        if reason := index_objection("The image", _values(config)):
            return reason
        if _in_strips(config):
            return _strips_objection(config, device)
        tiling = _tiling(config)
        if config.variant == "baseline":
            return tiling.objection(config.rows, device)
        if reason := tiling.objection(config.rows, device, config.vector_width):
            return reason
        if config.unroll and (count := _unrolled(config)) > MOST_UNROLLED:
            return (
                f"Unrolling gives {count:,} multiply-adds, over the limit of {MOST_UNROLLED:,}. "
                "Use unroll=False, or less work for each item."
            )
        halo, width = config.filter_size - 1, config.vector_width
        pitch = -(-(config.tile_x + halo * config.channels) // width) * width
        return staging_objection(config.stage_image * (tiling.rows + halo) * pitch, device)

    def program(self, config: Config, device: Device) -> Program:
        defines = {"SIZE": config.filter_size, "CHANNELS": config.channels}
        if config.variant == "baseline":
            return Program(kernel_source("conv2d/baseline.cl"), defines)
        if _in_strips(config):
            is_aligned = config.cols * config.channels % STRIP_COLUMNS == 0
            defines |= {"STRIP_ROWS": config.strip_rows, "STRIPS": config.strips}
            return Program(kernel_source("conv2d/strips.cl"), defines | {"ALIGNED": is_aligned})
        across, down = _tiling(config).group
        defines |= {"GROUP_X": across, "GROUP_Y": down}
        defines |= {n.upper(): config[n] for n in KNOBS if n not in ("group_size", "tile_x")}
        return Program(kernel_source("support/vectors.cl", "conv2d/tiled.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        image, weights = inputs["image"], inputs["filter"]
        return {"image": In(image), "filter": In(weights), "filtered": Out(np.empty_like(image))}

    def solve(self, ctx: Context) -> None:
        c, b, tiling = ctx.config, ctx.buffers, _tiling(ctx.config)
        shape = (c.rows, c.cols * c.channels)
        ctx.launch(
            "conv2d", tiling.items(*shape), tiling.group, b.filtered, b.image, b.filter, *shape
        )


def _read_filter(value: Any) -> np.ndarray:
    weights = read_array("filter", value, np.float32, ndim=2)
    side = len(weights)
    if weights.shape != (side, side) or side % 2 == 0 or side > LARGEST_FILTER:
        raise GpubenchError(
            f"filter must be square, with an odd side up to {LARGEST_FILTER}, not of shape "
            f"{weights.shape}. Pad it with zeros, or trim it."
        )
    return weights


def _values(problem: Config) -> int:
    return problem.rows * problem.cols * problem.channels


def _unrolled(config: Config) -> int:
    return config.filter_size**2 * config.work_y * config.work_x // config.vector_width


def _in_strips(config: Config) -> bool:
    return config.variant == "tuned" and config.strip_rows > 0


def _strips_objection(config: Config, device: Device) -> str | None:
    if not _in_strips(config):
        return None
    if config.filter_size > LARGEST_IN_REGISTERS:
        return (
            f"filter_size={config.filter_size} is over the {LARGEST_IN_REGISTERS} that strips "
            "keep in registers. Use strip_rows=0."
        )
    tiling, halo = _tiling(config), config.filter_size // 2
    margin = -(-halo * config.channels // STRIP_COLUMNS) * STRIP_COLUMNS
    staged = (tiling.rows + 2 * halo) * (tiling.columns + 2 * margin)
    return tiling.objection(config.rows, device) or staging_objection(staged, device)


def _tiling(config: Config) -> Tiling:
    if config.variant == "baseline":
        return Tiling.plain(config.group_size)
    if _in_strips(config):
        items, columns = STRIPS_ACROSS * config.strips, STRIPS_ACROSS * STRIP_COLUMNS
        return Tiling(items, columns, STRIP_COLUMNS, config.strip_rows)
    return Tiling(config.group_size, config.tile_x, config.work_x, config.work_y)
