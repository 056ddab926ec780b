"""Blocked LU decomposition without pivoting."""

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
from gpubench.applications.support.tiling import MAX_ELEMENTS, TILE, TILES, Tiling, knob
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, InOut, Out
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

MAX_ORDER = math.isqrt(MAX_ELEMENTS)
# The largest order whose whole residual takes a few seconds.
FULLY_CHECKED = 4096
DIVISION_ROUNDINGS = 5  # OpenCL allows 2.5 ulp
# Measured roughly, for estimates only.
OPERATIONS_PER_CORE_SECOND = {"baseline": 2e9, "tuned": 2e10}

CROSS_BLOCK, CROSS_GROUP = 64, (16, 16)  # as cross.cl lays them out
CPU_BLOCK, CPU_GROUP = 16, (64, 1)  # for the baseline's diagonal and perimeter

# A pivot this small, beside the terms that cancelled to leave it, is rounding noise in float32.
LOST_PIVOT = 16 * UNIT_ROUNDOFF
# Terms this many times the matrix's own entries cost three of float32's seven digits.
MAX_GROWTH = 1000
LARGEST_ENTRY = LARGEST_FLOAT / MAX_GROWTH**2  # leaves room for growth, and for sums of terms
RESIDUAL_TILE = 512


class Lud(Tuned):
    name = "lud"
    dwarf = "dense linear algebra"
    description = "LU decomposition without pivoting"
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("block", "group_size"), "tuned": ("tile", "delay")}
    input_names = ("matrix",)
    parameters = (
        Parameter("n", "order of the matrix", maximum=MAX_ORDER),
        knob("block", "unknowns eliminated in a round", (8, 16, 32), 64),
        knob("group_size", "work-items in a group", (64, 128, 256, 512), 1024),
        TILE,
        knob("delay", "tuned: blocks in one update of the whole matrix", (1, 2, 4, 8), 64),
    )
    presets = {
        "tiny": {"n": 80},
        "small": {"n": 240},
        "medium": {"n": 1440},
        "large": {"n": 4096},
        "huge": {"n": 8192},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        """Each column's diagonal outweighs the rest of it, so that pivoting would swap nothing."""
        matrix = 2 * rng.random((problem.n, problem.n), np.float32) - 1
        np.fill_diagonal(matrix, np.abs(matrix).sum(axis=0, dtype=np.float64) + 1)
        return {"matrix": matrix}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        from gpubench.applications.readers.matrices import read_dense

        matrix = read_dense("matrix", given["matrix"])
        origin = given["matrix"] if is_path(given["matrix"]) else "The matrix"
        n = len(matrix)
        if matrix.shape != (n, n) or n > MAX_ORDER:
            raise GpubenchError(
                f"{origin} must be square, of order {MAX_ORDER:,} at most, not of shape "
                f"{matrix.shape}."
            )
        if (largest := np.abs(matrix).max()) > LARGEST_ENTRY:
            raise GpubenchError(
                f"{origin} has an entry of {largest:.3g}, so its factors could overflow float32. "
                "Scale it down."
            )
        if trouble := _pivot_trouble(matrix):
            raise GpubenchError(
                f"{origin} needs pivoting, which lud does not do: {trouble}. Unless it is "
                "singular, reorder its rows first: "
                "a[scipy.linalg.lu(a, p_indices=True)[0].argsort()]."
            )
        return {"matrix": matrix, SUPPLIED: True}, {"n": n}

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """In any order of summation, |L U - A| <= n u |L| |U| (Higham, theorem 9.3)."""
        matrix, n = inputs["matrix"], problem.n
        roundings = n if SUPPLIED in inputs else min(n, DEVIATIONS * math.sqrt(n))
        tolerance = (roundings + DIVISION_ROUNDINGS) * UNIT_ROUNDOFF

        def residual(rows: np.ndarray, columns: np.ndarray) -> Expected:
            return Expected(
                np.zeros((rows.size, columns.size), np.int8),
                of=lambda o: _relative_residual(matrix, o["lu"], rows, columns),
                sampled=n > FULLY_CHECKED,
                rtol=0,
                atol=tolerance,
            )

        every = np.arange(n)
        if n <= FULLY_CHECKED:
            return {"lu": residual(every, every)}
        # The last row and column are among them, and so every element of both factors is used.
        some = np.linspace(0, n - 1, max(2, FULLY_CHECKED**3 // n**2 // 2)).astype(int)
        return {
            "the residual in sampled rows": residual(some, every),
            "the residual in sampled columns": residual(every, some),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        return Counts(_operations(problem.n), 4 * problem.n**2, 4 * problem.n**2)

    def footprint(self, config: Config) -> int:
        return (4 if _is_in_place(config) else 8) * config.n**2

    def core_seconds(self, config: Config) -> float:
        return _operations(config.n) / OPERATIONS_PER_CORE_SECOND[config.variant]

    def default_variant(self, problem: Config, device: Device) -> str:
        """`baseline` on a card that has room for the matrix only once."""
        is_tight = device.kind != "cpu" and 8 * problem.n**2 > device.memory
        return self.reading(problem)[0 if is_tight else -1]

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        usual = {"block": 16, "group_size": 256, "tile": "32x32", "delay": 1}
        return shipped(self, config, device, usual)

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": problem.n**2 / device.compute_units}

    def objection(self, config: Config, device: Device) -> str | None:
        if config.variant == "baseline":
            return group_objection((config.group_size, 1), device)
        tile = TILES[config.tile]
        return tile.objection(device) or group_objection(
            CROSS_GROUP if tile.work else CPU_GROUP, device
        )

    def program(self, config: Config, device: Device) -> Program:
        if config.variant == "baseline":
            return Program(kernel_source("lud/baseline.cl"), {"BLOCK": config.block})
        tile = TILES[config.tile]
        panels, block = (
            ("lud/cross.cl", CROSS_BLOCK) if tile.work else ("lud/baseline.cl", CPU_BLOCK)
        )
        defines = {"BLOCK": block, "SUBTRACT": True, "ON_A_GPU": device.kind == "gpu"}
        source = kernel_source(*tile.files, panels, "lud/update.cl")
        return Program(source, tile.defines(device, config.n, block) | defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        matrix = inputs["matrix"]
        if _is_in_place(config):
            return {"lu": InOut(matrix)}
        return {"matrix": In(matrix), "lu": Out(np.empty(matrix.shape, np.float32))}

    def solve(self, ctx: Context) -> None:
        if ctx.config.variant == "baseline":
            _solve_baseline(ctx)
        elif _is_in_place(ctx.config):
            _solve_in_place(ctx)
        else:
            _solve_out_of_place(ctx)


def _solve_baseline(ctx: Context) -> None:
    n, block, group_size = ctx.config.n, ctx.config.block, ctx.config.group_size
    group = Tiling.plain(group_size).group
    for first in range(0, n, block):
        arguments, rest = (ctx.buffers.lu, n, first), n - first - block
        ctx.launch("diagonal", block, block, *arguments)
        if rest > 0:
            ctx.launch("perimeter", (rest, 2), (group_size, 1), *arguments)
            ctx.launch("interior", (rest, rest), group, *arguments)


def _operations(n: int) -> int:
    """With r rows below it, a pivot takes r divisions and r squared multiply-subtracts."""
    return n * (n - 1) * (4 * n + 1) // 6


# The tuned variant. A tile for a GPU also selects the GPU's other kernels.


def _is_in_place(config: Config) -> bool:
    """A GPU's solve leaves the matrix as it was, so that CUDA can replay it without the host."""
    return config.variant == "baseline" or not TILES[config.tile].work


def _solve_in_place(ctx: Context) -> None:
    n, lu = ctx.config.n, ctx.buffers.lu
    settled = 0
    for first in range(0, n, CPU_BLOCK):
        ctx.launch("diagonal", CPU_BLOCK, CPU_BLOCK, lu, n, first)
        if (rest := n - first - CPU_BLOCK) > 0:
            ctx.launch("perimeter", (rest, 2), CPU_GROUP, lu, n, first)
            settled = _update(ctx, lu, CPU_BLOCK, settled, first + CPU_BLOCK)


def _solve_out_of_place(ctx: Context) -> None:
    """Whatever has not been updated yet is read from `matrix`."""
    n, lu, matrix = ctx.config.n, ctx.buffers.lu, ctx.buffers.matrix
    (across, down), blocks = CROSS_GROUP, -(-n // CROSS_BLOCK)
    settled = 0
    for done in range(blocks - 1):
        first, items = done * CROSS_BLOCK, ((blocks - 1 - done) * across, 2 * down)
        ctx.launch("cross_tiles", items, CROSS_GROUP, lu, lu if first else matrix, n, first)
        settled = _update(ctx, lu if settled else matrix, CROSS_BLOCK, settled, first + CROSS_BLOCK)
    ctx.launch("diagonals", (blocks * across, down), CROSS_GROUP, lu, matrix, n)


def _update(ctx: Context, source: Any, block: int, settled: int, first: int) -> int:
    """Update the block at `first`, or all the rest if that is due. Return what is settled then."""
    n, tile = ctx.config.n, TILES[ctx.config.tile]
    rest = n - first
    is_due = first - settled >= ctx.config.delay * block
    rows = rest if is_due else min(block, rest)
    items = tile.items(rows, rest) + tile.items(rest - rows, rows)
    ctx.launch("update", items, tile.group_size, ctx.buffers.lu, source, n, settled, first, rows)
    return first if is_due else settled


# Whether a matrix needs pivoting, and how far factors are from it.


def _pivot_trouble(matrix: np.ndarray) -> str | None:
    """Where and why elimination without row swaps breaks down in float32, if it does."""
    factors = _balanced(matrix)
    with np.errstate(all="ignore"):
        _factor(factors)
        np.abs(factors, out=factors)
        for k in range(len(factors) - 1):  # nothing is divided by the last pivot
            if factors[k, k] <= LOST_PIVOT * (factors[k, :k] @ factors[:k, k]):
                return f"the pivot at [{k}, {k}] is zero to float32's precision"
            if (growth := factors[k + 1 :, k].max() * factors[k, k:].max()) > MAX_GROWTH:
                return f"the pivot at [{k}, {k}] is so small that entries grow {growth:.3g} times"
    return None


def _balanced(matrix: np.ndarray) -> np.ndarray:
    """Scaled to entries of 1 at most, so that one large row cannot hide growth in the others."""
    sizes = np.abs(matrix)
    rows, columns = (np.sqrt(sizes.max(axis), dtype=np.float64) for axis in (1, 0))
    balanced = matrix / np.where(rows > 0, rows, 1)[:, None]
    balanced /= np.where(columns > 0, columns, 1)
    return balanced


def _factor(a: np.ndarray) -> None:
    """In place, by halves. LAPACK has no LU without pivoting."""
    from scipy.linalg.blas import dtrsm

    if half := len(a) // 2:
        corner, right, below = a[:half, :half], a[:half, half:], a[half:, :half]
        _factor(corner)
        right[:] = dtrsm(1.0, corner, right, lower=1, diag=1)
        below[:] = dtrsm(1.0, corner, below, side=1)
        a[half:, half:] -= below @ right
        _factor(a[half:, half:])


def _relative_residual(
    matrix: np.ndarray, lu: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """(L U - A) / (|L| |U|) at these ascending rows and columns, in float64 arithmetic."""
    # What underflow can add to each term, in the units of the bound.
    floor = SMALLEST_NORMAL / UNIT_ROUNDOFF * max(1.0, float(np.abs(matrix.diagonal()).max()))
    floor *= len(matrix)
    residual = np.empty((rows.size, columns.size), np.float32)
    uppers = [(part, _upper(lu, columns[part])) for part in _tiles(columns)]
    for down in _tiles(rows):
        lower = _lower(lu, rows[down])
        wide, sizes = lower.astype(np.float64), np.abs(lower)
        for across, upper in uppers:
            depth = min(lower.shape[1], len(upper))  # beyond it, one factor is all zeros
            error = wide[:, :depth] @ upper[:depth] - matrix[np.ix_(rows[down], columns[across])]
            scale = np.minimum(sizes[:, :depth] @ np.abs(upper[:depth]), LARGEST_FLOAT)
            residual[down, across] = error / (scale + floor)
    return residual


def _tiles(indices: np.ndarray) -> list[slice]:
    return [slice(start, start + RESIDUAL_TILE) for start in range(0, indices.size, RESIDUAL_TILE)]


def _lower(lu: np.ndarray, rows: np.ndarray) -> np.ndarray:
    depth = np.arange(rows[-1] + 1)
    return np.where(depth < rows[:, None], lu[rows, : depth.size], depth == rows[:, None])


def _upper(lu: np.ndarray, columns: np.ndarray) -> np.ndarray:
    depth = np.arange(columns[-1] + 1)
    return np.where(depth[:, None] <= columns, lu[: depth.size].take(columns, axis=1), 0)
