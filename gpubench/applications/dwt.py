"""JPEG 2000's reversible 5/3 wavelet transform of an image."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.files import is_path
from gpubench.applications.readers.images import MAX_CHANNELS, read_image
from gpubench.applications.support.group_sizes import GROUP_SIZE, folded, group_size_objection
from gpubench.model.application import Application, Context, Counts, Inputs, Outputs
from gpubench.model.arguments import Buffer, In, Out, Scratch
from gpubench.model.bundled import kernel_source
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.metric import Metric
from gpubench.model.parameter import Config, Parameter
from gpubench.model.program import Program

SAMPLE_TYPES = {8: "uchar", 16: "ushort"}
MAX_ROWS = 65_535  # the second dimension of a GPU's grid
SAMPLES_PER_CORE_SECOND = 1e8


class Dwt(Application):
    name = "dwt"
    dwarf = "spectral methods"
    description = "2-D integer 5/3 wavelet transform"
    input_names = ("image",)
    parameters = (
        Parameter("rows", "height of the image", maximum=MAX_ROWS),
        Parameter("cols", "width of the image", maximum=1 << 30),
        Parameter("channels", "colour channels", default=3, maximum=MAX_CHANNELS),
        Parameter("bits", "width of a sample, 8 or 16", default=8, minimum=8, maximum=16),
        Parameter("levels", "times the low-low band is split", default=3, maximum=32),
        GROUP_SIZE,
    )
    presets = {
        "tiny": {"rows": 54, "cols": 72},
        "small": {"rows": 150, "cols": 200},
        "medium": {"rows": 864, "cols": 1152},
        "large": {"rows": 2736, "cols": 3648},
        "huge": {"rows": 4096, "cols": 8192},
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
        """Waves of brightness under noise, over the whole range of a sample."""
        dtype, third = np.dtype(f"uint{problem.bits}"), (2**problem.bits - 1) // 3
        image = rng.integers(0, third + 1, (problem.rows, problem.cols, problem.channels), dtype)
        for shape in ((problem.rows, 1, problem.channels), (1, problem.cols, problem.channels)):
            phases = rng.normal(0.1, 0.1, shape).cumsum(axis=0).cumsum(axis=1)
            image += (third * np.sin(phases) ** 2).astype(dtype)
        return {"image": image[..., 0] if problem.channels == 1 else image}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        image = read_image("image", given["image"])
        if image.dtype not in (np.uint8, np.uint16):
            if (unfit := (image < 0) | (image > 255) | (image % 1 != 0)).any():
                origin = given["image"] if is_path(given["image"]) else "The image"
                raise GpubenchError(
                    f"{origin} has a sample of {image[unfit][0]}. Scale and round it to whole "
                    "numbers from 0 to 255, or give uint16 for a deeper image."
                )
            image = image.astype(np.uint8)
        sizes = zip(("rows", "cols", "channels"), np.atleast_3d(image).shape, strict=True)
        return {"image": image}, dict(sizes, bits=8 * image.itemsize)

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        planes = np.moveaxis(np.atleast_3d(inputs["image"]), 2, 0).astype(np.int32, order="C")
        planes -= 2 ** (problem.bits - 1)
        for plane in planes:
            for height, width in _blocks(problem):
                _lift(plane[:height, :width])
                _lift(plane[:height, :width].T)
        return {"coefficients": _like(inputs["image"], planes)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        def along(n: int) -> int:
            return 3 * (n // 2) + 4 * _lows(n) if n > 1 else 0

        lifting = sum(
            width * along(height) + height * along(width) for height, width in _blocks(problem)
        )
        samples = _samples(problem)
        return Counts(
            samples + problem.channels * lifting, samples * problem.bits // 8, 4 * samples
        )

    def footprint(self, config: Config) -> int:
        return _samples(config) * (config.bits // 8 + 8)

    def core_seconds(self, config: Config) -> float:
        return _samples(config) / SAMPLES_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return {"group_size": 64 if device.kind == "cpu" else 256}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.bits not in SAMPLE_TYPES:
            return f"bits={config.bits} cannot be used: give 8 or 16."
        return group_size_objection(config.group_size, device)

    def program(self, config: Config, device: Device) -> Program:
        return Program(kernel_source("dwt/baseline.cl"), {"SAMPLE": SAMPLE_TYPES[config.bits]})

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        planes = np.empty((config.channels, config.rows, config.cols), np.int32)
        return {
            "image": In(inputs["image"]),
            "halfway": Scratch(planes),
            "coefficients": Out(planes),
        }

    def solve(self, ctx: Context) -> None:
        config, b = ctx.config, ctx.buffers
        rows, cols, channels = config.rows, config.cols, config.channels
        group = (*folded(config.group_size), 1)
        sizes = (rows, cols, channels, 2 ** (config.bits - 1))
        ctx.launch("split_channels", (cols, rows, 1), group, b.image, b.coefficients, *sizes)
        for height, width in _blocks(config):
            sizes = (rows, cols, height, width)
            down, across = (width, _lows(height), channels), (_lows(width), height, channels)
            ctx.launch("lift_columns", down, group, b.coefficients, b.halfway, *sizes)
            ctx.launch("lift_rows", across, group, b.halfway, b.coefficients, *sizes)

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        return {"coefficients": _like(inputs["image"], outputs["coefficients"])}


def _samples(problem: Config) -> int:
    return problem.rows * problem.cols * problem.channels


def _lows(n: int) -> int:
    return (n + 1) // 2


def _blocks(problem: Config) -> Iterator[tuple[int, int]]:
    """The height and width that each level transforms."""
    height, width = problem.rows, problem.cols
    for _ in range(problem.levels):
        yield height, width
        height, width = _lows(height), _lows(width)


def _like(image: np.ndarray, planes: np.ndarray) -> np.ndarray:
    return np.moveaxis(planes, 0, 2).reshape(image.shape)


def _lift(lines: np.ndarray) -> None:
    """One step along the first axis, in place."""
    n = len(lines)
    if n == 1:
        return
    even, odd = lines[0::2], lines[1::2]
    following = _edged(even, 0, 1 - n % 2)[1:]
    high = odd - (even[: n // 2] + following) // 2
    around = _edged(high, 1, n % 2)
    lines[: _lows(n)] = even + (around[:-1] + around[1:] + 2) // 4
    lines[_lows(n) :] = high


def _edged(lines: np.ndarray, before: int, after: int) -> np.ndarray:
    """Mirroring a whole line repeats the outermost of its even samples, and of its odd ones."""
    return np.concatenate([lines[:before], lines, lines[len(lines) - after :]])
