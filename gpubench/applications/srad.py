"""Speckle-reducing anisotropic diffusion of an image."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_image
from gpubench.applications.support.error_bounds import UNIT_ROUNDOFF
from gpubench.applications.support.tiling import GROUP_SIZE, folded, group_size_objection
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

MAX_ROWS = 65_535  # the second dimension of a GPU's grid
LUMA = (0.299, 0.587, 0.114)
# Within these, the squares that the conductance needs neither overflow nor vanish in float32.
FAINTEST_PEAK, BRIGHTEST_PEAK = 1e-6, 1e9
BLACK = 1e-30  # so that a mean over the region has a reciprocal
# The conductance and the update, with divisions of 2.5 ulp. The region's sums add one a row.
ROUNDINGS = 64
# A dark pixel inherits rounding errors from bright neighbours.
DARKEST_SHARE = 1e-3
STRIP_PIXELS = 1 << 15  # keeps the reference's temporaries in the cache
OPERATIONS_PER_PIXEL = 35
OPERATIONS_PER_REGION_PIXEL = 4
PIXELS_PER_CORE_SECOND = {"baseline": 1e8, "tuned": 2e8}
LARGEST_TEAM = 512
WIDTH = 4  # columns of a work-item's strip


class Srad(Tuned):
    name = "srad"
    dwarf = "structured grids"
    description = "speckle-reducing anisotropic diffusion"
    input_names = ("image",)
    parameters = (
        Parameter("rows", "height of the image", maximum=MAX_ROWS),
        Parameter("cols", "width of the image", maximum=1 << 30),
        Parameter("iterations", "diffusion steps", default=1, maximum=1000),
        Parameter("time_step", "lambda", default=0.5, kind=float, minimum=0, maximum=1),
        Parameter("region", "side of the corner that shows the speckle", default=128, maximum=1024),
        GROUP_SIZE,
        Parameter(
            "strip_rows",
            "rows that a work-item walks down",
            tuning=True,
            values=(2, 4, 8, 16),
            default=4,
            maximum=32,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("group_size", "strip_rows")}
    presets = {
        "tiny": {"rows": 80, "cols": 16},
        "small": {"rows": 128, "cols": 80},
        "medium": {"rows": 1024, "cols": 336},
        "large": {"rows": 2048, "cols": 1024},
        "huge": {"rows": 8192, "cols": 8192},
    }
    metrics = (
        Metric(
            "pixel_update_rate",
            "pixel/s",
            "pixel update rate",
            lambda rows, cols, iterations, time: rows * cols * iterations / time,
            higher_is_better=True,
            time_exponent=-1,
        ),
    )

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return {"image": np.exp(rng.random((problem.rows, problem.cols), np.float32))}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        origin = given["image"] if is_path(given["image"]) else "The image"
        pixels = np.atleast_3d(read_image("image", given["image"]))
        grey = pixels[..., :3] @ LUMA if pixels.shape[2] >= 3 else pixels[..., 0]
        if (darkest := grey.min()) < 0:
            raise GpubenchError(
                f"{origin} has an intensity of {darkest:g}. Speckle is multiplicative, so none "
                "may be negative: convert decibels or logarithms to a linear scale."
            )
        if (peak := float(grey.max())) and not FAINTEST_PEAK <= peak <= BRIGHTEST_PEAK:
            raise GpubenchError(
                f"{origin} peaks at {peak:g}. Scale it so that its peak is between "
                f"{FAINTEST_PEAK:g} and {BRIGHTEST_PEAK:g}; the result scales with it."
            )
        image = grey.astype(np.float32, order="C")
        image[image < BLACK] = 0
        return {"image": image}, {"rows": image.shape[0], "cols": image.shape[1]}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        image = inputs["image"]
        for _ in range(problem.iterations):
            image = _iterate(image, problem)
        rtol = problem.iterations * (ROUNDINGS + max(_region(problem))) * UNIT_ROUNDOFF
        atol = rtol * DARKEST_SHARE * float(inputs["image"].max())
        return {"smoothed": Expected(image, rtol=rtol, atol=atol)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        pixels, (height, width) = problem.rows * problem.cols, _region(problem)
        operations = OPERATIONS_PER_PIXEL * pixels + OPERATIONS_PER_REGION_PIXEL * height * width
        moved = 4 * pixels * problem.iterations
        return Counts(operations * problem.iterations, moved, moved)

    def footprint(self, config: Config) -> int:
        images = 2 + (config.iterations > 1) + (config.variant == "baseline")
        return 4 * config.rows * config.cols * images + 4

    def core_seconds(self, config: Config) -> float:
        updates = config.rows * config.cols * config.iterations
        return updates / PIXELS_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return shipped(self, config, device, {"group_size": 64 if device.kind == "cpu" else 256})

    def objection(self, config: Config, device: Device) -> str | None:
        return group_size_objection(config.group_size, device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "baseline":
            return Program(kernel_source("srad/baseline.cl"), {"GROUP_SIZE": config.group_size})
        across, down = folded(config.group_size)
        defines = {
            "TEAM": _team(config, device),
            "ACROSS": across,
            "DOWN": down,
            "WIDTH": WIDTH,
            "STRIP_ROWS": config.strip_rows,
            "ALIGNED": config.cols % WIDTH == 0,
        }
        return Program(kernel_source("support/inlined.cl", "srad/tuned.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        image = inputs["image"]
        return {
            "image": In(image),
            "speckle": Scratch(np.empty(1, np.float32)),
            **({"conductance": Scratch(image)} if config.variant == "baseline" else {}),
            "smoothed": Out(image),
            **({"spare": Scratch(image)} if config.iterations > 1 else {}),
        }

    def solve(self, ctx: Context) -> None:
        config, b = ctx.config, ctx.buffers
        rows, cols, team = config.rows, config.cols, _team(config, ctx.device)
        group, rate = folded(config.group_size), config.time_step / 4
        source = b.image
        for remaining in reversed(range(config.iterations)):
            target = b.spare if remaining % 2 else b.smoothed
            ctx.launch("measure_speckle", team, team, source, b.speckle, cols, *_region(config))
            if config.variant == "baseline":
                grid = (cols, rows), group
                ctx.launch("conduct", *grid, source, b.speckle, b.conductance, rows, cols)
                ctx.launch("diffuse", *grid, source, b.conductance, target, rows, cols, rate)
            else:
                arguments = (source, b.speckle, target, rows, cols, rate)
                strips = -(-cols // WIDTH), -(-rows // config.strip_rows)
                ctx.launch("conduct_and_diffuse", strips, group, *arguments)
            source = target


def _team(config: Config, device: Device) -> int:
    """The size of the one group that measures the speckle, while the rest of a GPU waits."""
    if config.variant == "baseline" or device.kind != "gpu":
        return int(config.group_size)
    return min(LARGEST_TEAM, 1 << device.max_group_size.bit_length() - 1)


def _region(problem: Config) -> tuple[int, int]:
    return min(problem.region, problem.rows), min(problem.region, problem.cols)


def _iterate(image: np.ndarray, problem: Config) -> np.ndarray:
    """One step in float64, strip by strip."""
    corner = image[: problem.region, : problem.region].astype(np.float64)
    speckle = corner.var() / corner.mean() ** 2 if corner.any() else 0.0
    result = np.empty(image.shape)
    height = max(16, STRIP_PIXELS // problem.cols)
    for top in range(0, problem.rows, height):
        # A row depends on the one above it and the two below.
        first = max(top - 1, 0)
        strip = image[first : top + height + 2].astype(np.float64)
        strip += problem.time_step / 4 * _divergence(strip, speckle)
        result[top : top + height] = strip[top - first :][:height]
    return result


def _divergence(image: np.ndarray, speckle: float) -> np.ndarray:
    """The net flow into each pixel through its four edges, none crossing the border."""
    rows, cols = image.shape
    down, across = np.zeros((rows + 1, cols)), np.zeros((rows, cols + 1))
    down[1:-1], across[:, 1:-1] = np.diff(image, axis=0), np.diff(image, axis=1)
    laplacian = np.diff(down, axis=0) + np.diff(across, axis=1)
    gradient = down[1:] ** 2 + down[:-1] ** 2 + across[:, 1:] ** 2 + across[:, :-1] ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        variation = (gradient / 2 - laplacian**2 / 16) / (image + laplacian / 4) ** 2
        # Where this is 0 / 0, fmin gives 1.
        conductance = np.fmin(speckle * (1 + speckle) / (speckle**2 + variation), 1)
    down[:-1] *= conductance
    across[:, :-1] *= conductance
    return np.diff(down, axis=0) + np.diff(across, axis=1)
