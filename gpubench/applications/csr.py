"""A sparse matrix in compressed rows times a dense vector."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.support.error_bounds import UNIT_ROUNDOFF
from gpubench.applications.support.tuned import shipped
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device, group_objection
from gpubench.core.errors import GpubenchError
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.core.reading import is_path
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context, Tuned
from gpubench.workloads.base import Counts

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The k-th longest row has a length in proportion to k ** -decay. With 0.75, the share of rows of
# length l falls as l ** -2.33, as in web and social graphs.
DECAYS = {"even": 0.0, "power_law": 0.75}
GIVEN = "given"
MOST_ROWS = 1 << 30
MOST_NONZEROS = 2**31 - 1
# Beyond this length, the bound for a sum in any order is too wide to catch a fault.
LONG_ROW = 1024
WARP = 32
ROWS_PER_CUTTER = 4
# Rows and entries for a work-item that works alone: enough to dwarf the search for its first row.
RUN_STEPS = 16384
NONZEROS_PER_CORE_SECOND = 3e8  # measured roughly, for estimates only
# Rows generated at a time, which keeps the sort in the cache.
ROWS_AT_A_TIME = 2048


class Csr(Tuned):
    name = "csr"
    dwarf = "sparse linear algebra"
    description = "sparse matrix-vector product"
    input_names = ("matrix", "x")
    parameters = (
        Parameter("n", "rows", maximum=MOST_ROWS),
        Parameter("columns", "columns; 0 makes it square", default=0, minimum=0, maximum=MOST_ROWS),
        Parameter("per_row", "mean nonzeros in a row", kind=float, minimum=0, maximum=MOST_ROWS),
        Parameter(
            "row_lengths",
            "how the nonzeros are shared among the rows",
            default="even",
            kind=str,
            values=(*DECAYS, GIVEN),
        ),
        Parameter(
            "group_size", "work-items in a group", tuning=True, values=(32, 64, 128, 256, 512)
        ),
        Parameter(
            "tile_warps",
            "32s of work-items that share a tile; 0 gives each work-item whole rows",
            default=4,
            tuning=True,
            values=(0, 2, 4, 8, 16),
            minimum=0,
            maximum=32,
        ),
        Parameter(
            "tile_depth",
            "entries of a tile for each work-item",
            default=8,
            tuning=True,
            values=(2, 4, 8, 16),
            minimum=2,
            maximum=32,
        ),
    )
    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("tile_warps", "tile_depth")}
    only_tuned_uses_ptx = True
    presets = {
        "tiny": {"n": 736, "per_row": 4.0},
        "small": {"n": 2416, "per_row": 12.0},
        "medium": {"n": 14336, "per_row": 72.0},
        "large": {"n": 16384, "per_row": 82.0},
        "huge": {"n": 1 << 20, "per_row": 48.0},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        columns = _columns(problem)
        x = 2 * rng.random(columns, np.float32) - 1
        if problem.row_lengths == GIVEN:
            return {"x": x}
        lengths = _row_lengths(problem.n, _nonzeros(problem), columns, DECAYS[problem.row_lengths])
        return {"matrix": _random_matrix(rng.permutation(lengths), columns, rng), "x": x}

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        inputs = {"x": read_array("x", given["x"], np.float32, ndim=1)} if "x" in given else {}
        if "matrix" not in given:
            return inputs, {"n": inputs["x"].size, "columns": inputs["x"].size}
        matrix = _read_matrix(given["matrix"])
        n, columns = matrix.shape
        if "x" in inputs and inputs["x"].size != columns:
            raise GpubenchError(
                f"x has {inputs['x'].size:,} elements, but the matrix has {columns:,} columns. "
                "Give one element for each column, or leave x out."
            )
        sizes = {"n": n, "columns": columns, "per_row": matrix.nnz / n, "row_lengths": GIVEN}
        return inputs | {"matrix": matrix}, sizes

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        if "matrix" not in inputs:
            raise GpubenchError(
                f"row_lengths={GIVEN!r} needs a matrix in `inputs`. To have one generated, choose "
                f"from {', '.join(DECAYS)}."
            )
        matrix, x = inputs["matrix"], inputs["x"].astype(np.float64)
        return {"y": Expected(matrix @ x, rtol=0, atol=_rounding_bound(matrix, x))}

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        nonzeros = inputs["matrix"].nnz
        read = 8 * nonzeros + 4 * (problem.n + 1) + 4 * _columns(problem)
        return Counts(2 * nonzeros, read, 4 * problem.n)

    def footprint(self, config: Config) -> int:
        cuts = _tiles(config, _nonzeros(config)) + 1 if _is_tiled(config) else 0
        return 8 * _nonzeros(config) + 8 * config.n + 4 * _columns(config) + 4 + 4 * cuts

    def core_seconds(self, config: Config) -> float:
        return (_nonzeros(config) + config.n) / NONZEROS_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        size = min(128 if device.kind == "gpu" else 64, device.max_group_size)
        return shipped(self, config, device, {"group_size": size})

    def objection(self, config: Config, device: Device) -> str | None:
        if (nonzeros := _nonzeros(config)) > MOST_NONZEROS:
            return (
                f"{nonzeros:,} nonzeros are more than 32-bit indices reach ({MOST_NONZEROS:,}). "
                "Lower n or per_row."
            )
        if config.variant != "tuned":
            return group_objection((config.group_size,), device)
        # The products with their padding, and a word for each work-item to exchange sums.
        need = 4 * config.tile_warps * ((WARP + 1) * config.tile_depth + WARP)
        if need > device.local_memory:
            return (
                f"A tile needs {need:,} bytes of local memory, and the device has "
                f"{device.local_memory:,}. Lower tile_warps or tile_depth."
            )
        return group_objection((WARP * config.tile_warps,), device)

    def program(self, config: Config, device: Device) -> Program:
        if config.variant != "tuned":
            return Program(kernel_source("csr/baseline.cl"))
        defines = {"STEPS": _steps(config)}
        if not _is_tiled(config):
            return Program(kernel_source("csr/runs.cl"), defines)
        defines |= {
            "GROUP_SIZE": WARP * config.tile_warps,
            "DEPTH": config.tile_depth,
            "ROWS_PER_CUTTER": ROWS_PER_CUTTER,
            "USE_PTX": "ptx" in device.features,
        }
        source = kernel_source("support/warps.cl", "support/read_once.cl", "csr/tiles.cl")
        return Program(source, defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        matrix = inputs["matrix"]
        buffers = {
            "offsets": In(matrix.indptr),
            "columns": In(matrix.indices),
            "values": In(matrix.data),
            "x": In(inputs["x"]),
            "y": Out(np.empty(config.n, np.float32)),
        }
        if _is_tiled(config):
            buffers["first_rows"] = Scratch(np.empty(_tiles(config, matrix.nnz) + 1, np.int32))
        return buffers

    def solve(self, ctx: Context) -> None:
        config, n, b = ctx.config, ctx.config.n, ctx.buffers
        nonzeros, operands = int(ctx.inputs["matrix"].nnz), (b.offsets, b.columns, b.values, b.x)
        if config.variant != "tuned":
            ctx.launch("multiply", n, config.group_size, *operands, b.y, n)
        elif _is_tiled(config):
            group = WARP * config.tile_warps
            items = _tiles(config, nonzeros) * group
            ctx.launch(
                "cut_tiles",
                n // ROWS_PER_CUTTER + 1,
                group,
                b.offsets,
                b.first_rows,
                b.y,
                np.uint32(n),
            )
            ctx.launch(
                "multiply_tiles", items, group, *operands, b.first_rows, b.y, np.uint32(nonzeros)
            )
        else:
            ctx.launch("multiply_runs", _tiles(config, nonzeros), 1, *operands, b.y, n)


def _is_tiled(config: Config) -> bool:
    return config.variant == "tuned" and config.tile_warps > 0


def _steps(config: Config) -> int:
    """Rows and entries in a tile, which leaves room to start its loads at a cache line."""
    return WARP * (config.tile_warps * config.tile_depth - 1) if config.tile_warps else RUN_STEPS


def _tiles(config: Config, nonzeros: int) -> int:
    return (config.n + nonzeros) // _steps(config) + 1


def _columns(problem: Config) -> int:
    return problem.columns or problem.n


def _nonzeros(problem: Config) -> int:
    return round(problem.n * min(problem.per_row, _columns(problem)))


def _read_matrix(value: Any) -> Any:
    """As float32 with 32-bit indices."""
    from gpubench.applications.readers.matrices import read_csr

    matrix = read_csr("matrix", value)
    origin = value if is_path(value) else "The matrix"
    if max(matrix.shape) > MOST_ROWS or matrix.nnz > MOST_NONZEROS:
        raise GpubenchError(
            f"{origin} has shape {matrix.shape} and {matrix.nnz:,} nonzeros. The limits are "
            f"{MOST_ROWS:,} a side and {MOST_NONZEROS:,} nonzeros."
        )
    if (unfit := ~(np.abs(matrix.data) <= np.finfo(np.float32).max)).any():
        at = unfit.argmax()
        position = [int(np.searchsorted(matrix.indptr, at, "right")) - 1, int(matrix.indices[at])]
        raise GpubenchError(
            f"{origin} has {matrix.data[at]:g} at {position}, which is not a finite float32. "
            "Remove it, or scale the matrix."
        )
    indices = (matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
    return type(matrix)((matrix.data.astype(np.float32), *indices), shape=matrix.shape)


def _rounding_bound(matrix: Any, x: np.ndarray) -> np.ndarray:
    """How far float32 arithmetic can move each element of y.

    A term that passes through d additions is rounded d + 1 times. A long row is allowed LONG_ROW
    of them, plus the rounding of every partial sum if it is added up from left to right.
    """
    lengths = np.diff(matrix.indptr)
    bound = (np.minimum(lengths, LONG_ROW) + 1) * (abs(matrix) @ np.abs(x))
    for row in np.flatnonzero(lengths > LONG_ROW):
        part = slice(*matrix.indptr[row : row + 2])
        bound[row] += 2 * np.abs(np.cumsum(matrix.data[part] * x[matrix.indices[part]])).sum()
    underflow = 2.0 * lengths * float(np.finfo(np.float32).tiny)
    return UNIT_ROUNDOFF * bound + underflow


def _row_lengths(rows: int, entries: int, longest: int, decay: float) -> np.ndarray:
    """Lengths in proportion to rank ** -decay that sum to `entries`, none over `longest`."""
    weights = np.arange(1.0, rows + 1) ** -decay
    # scales[k] shares out what is left once the first k rows are full.
    scales = (entries - longest * np.arange(rows)) / np.cumsum(weights[::-1])[::-1]
    full = int(np.argmax(scales * weights <= longest))
    ends = np.rint(np.cumsum(np.minimum(scales[full] * weights, longest))).astype(np.int64)
    return np.minimum(np.diff(ends, prepend=0), longest)


def _random_matrix(lengths: np.ndarray, columns: int, rng: np.random.Generator) -> "csr_array":
    """Rows of these lengths, with distinct, sorted, random columns and values in [-1, 1)."""
    from scipy.sparse import csr_array

    starts = range(0, len(lengths), ROWS_AT_A_TIME)
    parts = [
        _random_columns(lengths[start : start + ROWS_AT_A_TIME], columns, rng) for start in starts
    ]
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    values = 2 * rng.random(offsets[-1], np.float32) - 1
    return csr_array((values, np.concatenate(parts), offsets), shape=(len(lengths), columns))


def _random_columns(lengths: np.ndarray, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted draws may repeat; adding each one's place in its row makes them distinct."""
    room = np.repeat(columns - lengths + 1, lengths)
    row_keys = np.repeat(np.arange(len(lengths)) * columns, lengths)
    draws = np.sort(row_keys + (rng.random(room.size) * room).astype(np.int64)) - row_keys
    places = np.arange(room.size) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return (draws + places).astype(np.int32)
