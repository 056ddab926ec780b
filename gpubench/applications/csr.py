"""A sparse matrix in compressed rows times a dense vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.arrays import read_array
from gpubench.applications.readers.files import is_path
from gpubench.model.application import Application, Context, Counts, Expected, Inputs, Outputs
from gpubench.model.arguments import Buffer, In, Out
from gpubench.model.bundled import kernel_source
from gpubench.model.device import Device
from gpubench.model.errors import GpubenchError
from gpubench.model.parameter import Config, Parameter
from gpubench.model.program import Program
from gpubench.model.shapes import group_objection

# The k-th longest row has a length in proportion to k ** -decay. With 0.75, the share of rows of
# length l falls as l ** -2.33, as in web and social graphs.
DECAYS = {"even": 0.0, "power_law": 0.75}
GIVEN = "given"
MOST_ROWS = 1 << 30
MOST_NONZEROS = 2**31 - 1
ROUNDOFF = 2.0**-24
# Beyond this length, the bound for a sum in any order is too wide to catch a fault.
LONG_ROW = 1024
NONZEROS_PER_CORE_SECOND = 3e8  # measured roughly, for estimates only


class Csr(Application):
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
    )
    presets = {
        "tiny": {"n": 736, "per_row": 4.0},
        "small": {"n": 2416, "per_row": 12.0},
        "medium": {"n": 14336, "per_row": 72.0},
        "large": {"n": 16384, "per_row": 82.0},
        "huge": {"n": 1 << 20, "per_row": 48.0},
    }

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        from gpubench.applications.support.sparse_matrices import random_matrix, row_lengths

        columns = _columns(problem)
        x = 2 * rng.random(columns, np.float32) - 1
        if problem.row_lengths == GIVEN:
            return {"x": x}
        lengths = row_lengths(problem.n, _nonzeros(problem), columns, DECAYS[problem.row_lengths])
        return {"matrix": random_matrix(rng.permutation(lengths), columns, rng), "x": x}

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
        return 8 * _nonzeros(config) + 8 * config.n + 4 * _columns(config) + 4

    def core_seconds(self, config: Config) -> float:
        return (_nonzeros(config) + config.n) / NONZEROS_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return {"group_size": min(128 if device.kind == "gpu" else 64, device.max_group_size)}

    def objection(self, config: Config, device: Device) -> str | None:
        if (nonzeros := _nonzeros(config)) > MOST_NONZEROS:
            return (
                f"{nonzeros:,} nonzeros are more than 32-bit indices reach ({MOST_NONZEROS:,}). "
                "Lower n or per_row."
            )
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        return Program(kernel_source("csr/baseline.cl"))

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        matrix = inputs["matrix"]
        return {
            "offsets": In(matrix.indptr),
            "columns": In(matrix.indices),
            "values": In(matrix.data),
            "x": In(inputs["x"]),
            "y": Out(np.empty(config.n, np.float32)),
        }

    def solve(self, ctx: Context) -> None:
        n, b = ctx.config.n, ctx.buffers
        ctx.launch(
            "multiply", n, ctx.config.group_size, b.offsets, b.columns, b.values, b.x, b.y, n
        )


def _columns(problem: Config) -> int:
    return problem.columns or problem.n


def _nonzeros(problem: Config) -> int:
    return round(problem.n * min(problem.per_row, _columns(problem)))


def _read_matrix(value: Any) -> Any:
    """As float32 with 32-bit indices."""
    from gpubench.applications.readers.opendwarfs import read_matrix

    matrix = read_matrix("matrix", value)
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
    return ROUNDOFF * bound + underflow
