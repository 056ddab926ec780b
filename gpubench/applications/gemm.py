"""The product of two matrices: float32 with a tuning space in CLTune's manner, or float16."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.support.error_bounds import (
    DEVIATIONS,
    LARGEST_FLOAT,
    SMALLEST_NORMAL,
    SUPPLIED,
    UNIT_ROUNDOFF,
)
from gpubench.applications.support.tiling import (
    TILE,
    TILES,
    VECTOR_WIDTHS,
    Tile,
    Tiling,
    index_objection,
    knob,
    staging_objection,
    switch,
)
from gpubench.applications.support.tuned import is_hopper, shipped
from gpubench.core.buffers import Buffer, In, Local, Out
from gpubench.core.device import Device
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.units import over_limit
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

KNOBS = ("group_size", "tile_n", "tile_k", "work_m", "work_n", "vector_width", "stage_a", "stage_b")
PLAIN = dict(zip(KNOBS, (256, 32, 1, 1, 1, 1, False, False), strict=True))
FOR_A_CPU = dict(zip(KNOBS, (64, 32, 64, 4, 16, 16, False, True), strict=True))
FOR_A_GPU = dict(zip(KNOBS, (256, 64, 16, 4, 4, 4, True, True), strict=True))
FOR_A_FULL_GPU = FOR_A_GPU | {"tile_n": 128, "work_m": 8, "work_n": 8}
FILLS_A_GPU = 2048**2  # elements of c
PADDING_A = 4  # floats after each staged row of a, which keeps the rows aligned
FLOAT16 = np.finfo(np.float16)
# A tensor core truncates its sum, rather than round it, after this many products or more.
PRODUCTS_IN_A_STEP = 8
STAGE_DEPTH = 64  # DEPTH in panels.cl
LEAST_STAGES, MOST_STAGES = 2, 4
DRIVERS_BYTES = 16  # of local memory, which NVIDIA's OpenCL adds to a kernel's own
LEAST_TENSOR_ROWS = 64
TENSOR_TILES = [
    name for name, tile in TILES.items() if tile.work and tile.rows >= LEAST_TENSOR_ROWS
]
WGMMA_TILE = TILES["128x256"]
# Measured roughly, for estimates only.
OPERATIONS_PER_CORE_SECOND = {"baseline": 4e8, "tiled": 2e10, "tuned": 5e10}


class Gemm(Tuned):
    name = "gemm"
    dwarf = "dense linear algebra"
    description = "matrix multiplication"
    variants = ("baseline", "tiled", "tuned")
    knobs = {"baseline": ("group_size",), "tiled": KNOBS, "tuned": ("tile",)}
    input_names = ("a", "b")
    parameters = (
        Parameter("n", "columns of b and c"),
        Parameter("m", "rows of a and c; 0 means n", minimum=0),
        Parameter("k", "columns of a and rows of b; 0 means n", minimum=0),
        Parameter(
            "dtype",
            "type of a, b and c",
            default="float32",
            kind=str,
            values=("float32", "float16"),
        ),
        knob("group_size", "work-items in a group", (64, 128, 256), 1024),
        knob("tile_n", "tiled: columns of a group's tile", (16, 32, 64, 128), 1024),
        knob("tile_k", "tiled: depth of a slice", (8, 16, 32, 64), 1024),
        knob("work_m", "tiled: rows for each work-item", (1, 2, 4, 8), 16),
        knob("work_n", "tiled: columns for each work-item", (1, 2, 4, 8, 16), 32),
        knob("vector_width", "tiled: columns in a vector", VECTOR_WIDTHS, 16),
        switch("stage_a", "tiled: copy slices of a to local memory"),
        switch("stage_b", "tiled: copy slices of b to local memory"),
        TILE,
    )
    presets = {
        name: {"n": n, "m": 0, "k": 0}
        for name, n in {
            "tiny": 48,
            "small": 144,
            "medium": 768,
            "large": 2048,
            "huge": 4096,
        }.items()
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        m, n, k = _sides(problem)
        a, b = (2 * rng.random(shape, np.float32) - 1 for shape in ((m, k), (k, n)))
        return _operands(problem, {"a": a, "b": b})

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        from gpubench.applications.readers.matrices import read_dense

        matrices = {name: read_dense(name, value) for name, value in given.items()}
        sizes: dict[str, Any] = {}
        if "a" in matrices:
            sizes["m"], sizes["k"] = matrices["a"].shape
        if "b" in matrices:
            k, sizes["n"] = matrices["b"].shape
            if sizes.setdefault("k", k) != k:
                raise GpubenchError(
                    f"a has {sizes['k']:,} columns but b has {k:,} rows. They must be equally many."
                )
        largest = sizes["k"] * math.prod(float(np.abs(each).max()) for each in matrices.values())
        if largest > LARGEST_FLOAT:
            raise GpubenchError(
                f"The product could reach {largest:.3g}, which overflows float32. "
                "Scale the matrices down."
            )
        return {**matrices, SUPPLIED: True}, sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        a, b = (each.astype(np.float64) for each in _operands(problem, inputs).values())
        if problem.dtype == "float16":
            return {"c": _expected_in_float16(a, b, is_supplied=SUPPLIED in inputs)}
        k = len(b)
        # A generated sum takes k roundings, of partial sums that stay within a few sqrt(k) / 3.
        tolerance: Any = DEVIATIONS * k * UNIT_ROUNDOFF
        if SUPPLIED in inputs:
            worst_case = math.expm1((k + 1) * UNIT_ROUNDOFF)
            tolerance = worst_case * (np.abs(a) @ np.abs(b)) + k * SMALLEST_NORMAL
        return {"c": Expected(a @ b, rtol=0, atol=tolerance)}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        (m, n, k), size = _sides(problem), np.dtype(problem.dtype).itemsize
        return Counts(2 * m * n * k, size * k * (m + n), size * m * n)

    def footprint(self, config: Config) -> int:
        m, n, k = _sides(config)
        return np.dtype(config.dtype).itemsize * (m * k + k * n + m * n)

    def core_seconds(self, config: Config) -> float:
        return 2 * math.prod(_sides(config)) / OPERATIONS_PER_CORE_SECOND[config.variant]

    def default_variant(self, problem: Config, device: Device) -> str:
        able = self.reading(problem)
        if problem.dtype == "float16" and not ("tuned" in able and _has_tensor_cores(device)):
            return able[0]
        return able[-1]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        if config.variant != "tiled":
            tile = TENSOR_TILES[0] if _uses_tensor_cores(config) else "32x32"
            return shipped(self, config, device, PLAIN | {"tile": tile})
        m, n, _ = _sides(config)
        for_a_gpu = FOR_A_FULL_GPU if m * n >= FILLS_A_GPU else FOR_A_GPU
        usual = FOR_A_CPU if device.kind == "cpu" else for_a_gpu
        # What was asked for must not clash with what was not.
        work_n = config.get("work_n", max(usual["work_n"], config.get("vector_width", 1)))
        return usual | {
            "tile": "32x32",
            "work_n": work_n,
            "vector_width": math.gcd(usual["vector_width"], work_n),
            "tile_n": usual["tile_n"] // usual["work_n"] * work_n,
        }

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        """A side beyond the widest tile's makes no difference."""
        m, n, _ = _sides(problem)
        side = min(m, n, max(tile.columns for tile in TILES.values()))
        return {"share": m * n / device.compute_units, "side": side, "type": problem.dtype}

    def objection(self, config: Config, device: Device) -> str | None:
        m, n, k = _sides(config)
        if reason := index_objection("The largest matrix", max(m * k, k * n, m * n)):
            return reason
        if config.dtype == "float16" and config.variant == "tiled":
            return "The tiled variant is for float32. For float16, use tuned or baseline."
        if _uses_tensor_cores(config):
            return _tensor_objection(TILES[config.tile], device)
        if config.variant == "tuned":
            return TILES[config.tile].objection(device)
        tiling = _tiling(config)
        if config.variant == "baseline":
            return tiling.objection(m, device)
        if reason := tiling.objection(m, device, config.vector_width):
            return reason
        staged = config.stage_a * (tiling.rows + PADDING_A) + config.stage_b * config.tile_n
        return staging_objection(config.tile_k * staged, device)

    def program(self, config: Config, device: Device) -> Program:
        if _uses_tensor_cores(config):
            return _tensor_program(TILES[config.tile], device, *_sides(config)[1:])
        if config.variant == "baseline" and config.dtype == "float16":
            return Program(kernel_source("gemm/halves.cl", "gemm/baseline_halves.cl"))
        if config.variant == "baseline":
            return Program(kernel_source("gemm/baseline.cl"))
        if config.variant == "tuned":
            tile, (_, n, k) = TILES[config.tile], _sides(config)
            source = kernel_source(*tile.files, "gemm/tuned.cl")
            return Program(source, tile.defines(device, n, k) | {"SUBTRACT": False})
        tiling = _tiling(config)
        across, down = tiling.group
        defines = {"GROUP_N": across, "GROUP_M": down, "PITCH_A": tiling.rows + PADDING_A}
        defines |= {n.upper(): config[n] for n in KNOBS if n not in ("group_size", "tile_n")}
        return Program(kernel_source("support/vectors.cl", "gemm/tiled.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        m, n, _ = _sides(config)
        a, b = _operands(config, inputs).values()
        return {"a": In(a), "b": In(b), "c": Out(np.empty((m, n), config.dtype))}

    def solve(self, ctx: Context) -> None:
        (m, n, k), b = _sides(ctx.config), ctx.buffers
        if _uses_tensor_cores(ctx.config):
            _launch_on_tensor_cores(ctx, TILES[ctx.config.tile], m, n, k)
        elif ctx.config.variant == "tuned":
            tile = TILES[ctx.config.tile]
            ctx.launch("gemm", tile.items(m, n), tile.group_size, b.c, b.a, b.b, m, n, k)
        else:
            tiling = _tiling(ctx.config)
            ctx.launch("gemm", tiling.items(m, n), tiling.group, b.c, b.a, b.b, m, n, k)


def _sides(problem: Config) -> tuple[int, int, int]:
    return problem.m or problem.n, problem.n, problem.k or problem.n


def _operands(problem: Config, inputs: Inputs) -> dict[str, np.ndarray]:
    """a and b, rounded to the problem's type."""
    with np.errstate(over="ignore"):  # the reference refuses that
        return {name: inputs[name].astype(problem.dtype, copy=False) for name in ("a", "b")}


def _expected_in_float16(a: np.ndarray, b: np.ndarray, *, is_supplied: bool) -> Expected:
    """Sums in float32 that may be truncated at each step, and are rounded once to float16."""
    fits = np.isfinite(a).all() and np.isfinite(b).all()
    if not fits or np.abs(c := a @ b).max() > FLOAT16.max:
        raise GpubenchError(
            f"a, b or their product passes {FLOAT16.max:,.0f}, which overflows float16. Scale the "
            "matrices down, or leave dtype out."
        )
    k, truncation = len(b), 2 * UNIT_ROUNDOFF
    if is_supplied:
        error = math.expm1((k + 1) * truncation) * (np.abs(a) @ np.abs(b))
    else:  # Truncations all point towards zero, so unlike roundings they add up in full.
        largest_sum = DEVIATIONS * math.sqrt(k) / 3
        error = DEVIATIONS * k * UNIT_ROUNDOFF + k / PRODUCTS_IN_A_STEP * truncation * largest_sum
    rounding, least = float(FLOAT16.eps) / 2, float(FLOAT16.smallest_subnormal)
    return Expected(c, rtol=rounding, atol=(1 + rounding) * error + least)


def _tiling(config: Config) -> Tiling:
    if config.variant == "baseline":
        return Tiling.plain(config.group_size)
    return Tiling(config.group_size, config.tile_n, config.work_n, config.work_m)


# float16 on tensor cores: which tiles suit a card, and their launch.


def _uses_tensor_cores(config: Config) -> bool:
    return config.variant == "tuned" and config.dtype == "float16"


def _has_tensor_cores(device: Device) -> bool:
    """Its float16 `mma` and asynchronous copies came with the int8 `mma`, at capability 8.0."""
    return "mma_int8" in device.features


def _tensor_objection(tile: Tile, device: Device) -> str | None:
    if not _has_tensor_cores(device):
        return (
            "The tuned variant needs an NVIDIA GPU of compute capability 8.0 or more for float16, "
            f"which {device.name} is not. Use variant='baseline'."
        )
    if not tile.work or tile.rows < LEAST_TENSOR_ROWS:
        return f"For float16, tile is one of {', '.join(TENSOR_TILES)}."
    if _stages(tile, device) < LEAST_STAGES:
        need = LEAST_STAGES * _stage_bytes(tile)
        return over_limit("A work-group's staging", need, _local_memory(device), "the local memory")
    return None


def _tensor_program(tile: Tile, device: Device, n: int, k: int) -> Program:
    is_wgmma = tile == WGMMA_TILE and device.backend == "cuda" and is_hopper(device)
    products = ["warpgroup_products" if is_wgmma else "warp_products"] * _has_tensor_cores(device)
    names = ("halves", "panels", *products, "tensor")
    defines = {
        "TILE_M": tile.rows,
        "TILE_N": tile.columns,
        "ACROSS": 1 if is_wgmma else 2,
        "STAGES": _stages(tile, device),
        "ALIGNED": n % 8 == 0 and k % 8 == 0,
        "USE_PTX": _has_tensor_cores(device),
    }
    options = ["--gpu-architecture=sm_90a"] * (is_wgmma and _has_tensor_cores(device))
    return Program(kernel_source(*(f"gemm/{name}.cl" for name in names)), defines, options)


def _launch_on_tensor_cores(ctx: Context, tile: Tile, m: int, n: int, k: int) -> None:
    b, device, group = ctx.buffers, ctx.device, 2 * tile.rows
    staged = [Local(_stages(tile, device) * _stage_bytes(tile))] * (device.backend == "cuda")
    ctx.launch("gemm", group * tile.count(m, n), group, b.c, b.a, b.b, m, n, k, *staged)


def _stage_bytes(tile: Tile) -> int:
    return 2 * STAGE_DEPTH * (tile.rows + tile.columns)


def _local_memory(device: Device) -> int:
    if device.backend == "cuda":
        return device.dynamic_local_memory
    return device.local_memory - DRIVERS_BYTES * ("ptx" in device.features)


def _stages(tile: Tile, device: Device) -> int:
    return min(MOST_STAGES, _local_memory(device) // _stage_bytes(tile))
