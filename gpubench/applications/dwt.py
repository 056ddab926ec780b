"""JPEG 2000's reversible 5/3 wavelet transform of an image."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import MAX_CHANNELS, read_image
from gpubench.applications.support.tiling import (
    GROUP_SIZE,
    folded,
    group_size_objection,
    staging_objection,
)
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

SAMPLE_TYPES = {8: "uchar", 16: "ushort"}
MAX_ROWS = 65_535  # the second dimension of a GPU's grid
SAMPLES_PER_CORE_SECOND = {"baseline": 1e8, "tuned": 3e8}
# As in tuned.cl: the pixels across a work-item's strip, and the strips across a tile.
WIDTH, TILE_STRIPS = 8, 32
# A level widens the low-low band's range by at most 2.25 times, so 16 bits hold it for 8-bit
# samples through six levels. The last level stores none.
NARROW_LEVELS = 7


class Dwt(Tuned):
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
        Parameter(
            "strip_pairs",
            "pairs of rows that a work-item walks down",
            tuning=True,
            values=(1, 2, 4, 8, 16),
            default=4,
            maximum=1024,
        ),
        Parameter(
            "tile_pairs",
            "pairs of rows in a tile that does several levels at once, or 0",
            tuning=True,
            values=(0, 18, 24, 32),
            default=0,
            minimum=0,
            maximum=1024,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("group_size", "strip_pairs", "tile_pairs")}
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
        if config.variant == "baseline":
            return _samples(config) * (config.bits // 8 + 8)
        bands = sum(_band_sizes(config)) * np.dtype(_band_type(config)).itemsize
        return _samples(config) * (config.bits // 8 + 4) + bands

    def core_seconds(self, config: Config) -> float:
        return _samples(config) / SAMPLES_PER_CORE_SECOND[config.variant]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return shipped(self, config, device, {"group_size": 64 if device.kind == "cpu" else 256})

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        suits_tiles = problem.levels > 1 and problem.cols % (2 * WIDTH) == 0
        return super().table_sizes(problem, device) | {"suits_tiles": suits_tiles}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.bits not in SAMPLE_TYPES:
            return f"bits={config.bits} cannot be used: give 8 or 16."
        if config.tile_pairs % 2:
            return f"tile_pairs={config.tile_pairs} cannot be used: give an even number."
        return group_size_objection(config.group_size, device) or staging_objection(
            _tile_bytes(config) // 4, device
        )

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "baseline":
            return Program(kernel_source("dwt/baseline.cl"), {"SAMPLE": SAMPLE_TYPES[config.bits]})
        band = "ushort" if _band_type(config) is np.uint16 else "int"
        across, down = folded(config.group_size)
        defines = {
            "ACROSS": across,
            "DOWN": down,
            "TILE_PAIRS": config.tile_pairs if _tile_levels(config) else 0,
            "TILE_LEVELS": _tile_levels(config),
            "CHANNELS": config.channels,
            "SAMPLE_BYTES": config.bits // 8,
            "BAND": band,
            "BAND4": f"{band}4",
        }
        # So that two groups share a multiprocessor, and one works while the other waits.
        is_capped = "ptx" in device.features and _tile_levels(config) and config.group_size == 256
        options = ["-cl-nv-maxrregcount=128"] if is_capped else []
        return Program(kernel_source("support/inlined.cl", "dwt/tuned.cl"), defines, options)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        planes = np.empty((config.channels, config.rows, config.cols), np.int32)
        if config.variant == "tuned":
            odd, even = (Scratch(np.empty(n, _band_type(config))) for n in _band_sizes(config))
            image = In(inputs["image"])
            return {"image": image, "odd_band": odd, "even_band": even, "coefficients": Out(planes)}
        return {
            "image": In(inputs["image"]),
            "halfway": Scratch(planes),
            "coefficients": Out(planes),
        }

    def solve(self, ctx: Context) -> None:
        if ctx.config.variant == "tuned":
            return _split_levels(ctx)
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


def _split_levels(ctx: Context) -> None:
    config, b = ctx.config, ctx.buffers
    group, pairs = (*folded(config.group_size), 1), config.strip_pairs
    bands, shape = (b.even_band, b.odd_band), (config.rows, config.cols)
    if done := _tile_levels(config):
        tiles = -(-config.cols // (WIDTH * TILE_STRIPS)), -(-config.rows // (2 * config.tile_pairs))
        items = (tiles[0] * group[0], tiles[1] * group[1], 1)
        ends = (_shift(config, 1), _shift(config, done), int(done == config.levels))
        arrays = (b.image, bands[done % 2], b.coefficients)
        ctx.launch("split_tiles", items, group, *arrays, *shape, *ends)
    for level, (height, width) in list(enumerate(_blocks(config), 1))[done:]:
        source, kind = (b.image, "image") if level == 1 else (bands[1 - level % 2], "band")
        is_aligned = width % WIDTH == config.cols % WIDTH == 0
        planes = 1 if level == 1 else config.channels
        strips = (-(-width // WIDTH), -(-_lows(height) // pairs), planes)
        sizes = (*shape, height, width, pairs, _shift(config, level), int(level == config.levels))
        name = f"split_{'aligned_' * is_aligned}{kind}"
        ctx.launch(name, strips, group, source, bands[level % 2], b.coefficients, *sizes)


def _shift(problem: Config, level: int) -> int:
    """What a level adds to its low-low band, to leave it unsigned or, at the end, centred."""
    in_a_band = 2**15 if _band_type(problem) is np.uint16 else 0
    read = 2 ** (problem.bits - 1) if level == 1 else in_a_band
    return (0 if level == problem.levels else in_a_band) - read


def _most_tile_levels(config: Config) -> int:
    """Each level halves a tile's pairs of rows, which must stay whole."""
    if config.variant != "tuned" or not config.tile_pairs:
        return 0
    return 2 if config.tile_pairs % 4 else 3


def _tile_levels(config: Config) -> int:
    """How many levels tiles do: 3, 2 or none. The width of each must be whole strips."""
    most = min(config.levels, _most_tile_levels(config))
    return max((n for n in range(2, most + 1) if config.cols % (WIDTH << n - 1) == 0), default=0)


def _tile_bytes(config: Config) -> int:
    """The most local memory that the bands between a tile's levels take, with their margins."""
    samples = 0
    for level in range(1, levels := _most_tile_levels(config)):
        rows = (2 * config.tile_pairs >> level) + 3 * (2 ** (levels - level) - 1)
        samples += rows * WIDTH * ((TILE_STRIPS >> level) + 2 * (levels - level))
    return samples and config.channels * samples * np.dtype(_band_type(config)).itemsize


def _band_type(problem: Config) -> type:
    return np.uint16 if problem.bits == 8 and problem.levels <= NARROW_LEVELS else np.int32


def _band_sizes(problem: Config) -> list[int]:
    """The samples in the low-low bands of the first two levels. Later ones take turns in them."""
    return [problem.channels * -(-problem.rows // by) * -(-problem.cols // by) for by in (2, 4)]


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
