"""Global alignment of two proteins by Needleman-Wunsch."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.fasta import read_proteins
from gpubench.applications.support import proteins
from gpubench.applications.support.wavefront import antidiagonals
from gpubench.model.application import Application, Context, Counts, Expected, Inputs, Outputs
from gpubench.model.arguments import Buffer, In, Out
from gpubench.model.bundled import kernel_source
from gpubench.model.device import Device
from gpubench.model.parameter import Config, Parameter
from gpubench.model.program import Program
from gpubench.model.shapes import group_objection

OPERATIONS_PER_CELL = 5
# The reference keeps a matrix of up to this many cells; of a larger one, a checksum of each row.
MOST_CELLS_KEPT = 1 << 25
CELLS_PER_CORE_SECOND = 1e8  # measured roughly, for estimates only


class Nw(Application):
    name = "nw"
    dwarf = "dynamic programming"
    description = "global protein alignment"
    input_names = ("a", "b")
    parameters = (
        *proteins.LENGTHS,
        Parameter("gap", "penalty for each residue of a gap", default=10, minimum=0, maximum=100),
        Parameter(
            "group_size",
            "work-items in a group, and the side of its tile",
            tuning=True,
            values=(8, 16, 32, 64),
            maximum=96,  # the tile must fit into 48 KiB of local memory
        ),
    )
    presets = {
        name: {"length_a": length, "length_b": length}
        for name, length in {
            "tiny": 48,
            "small": 176,
            "medium": 1008,
            "large": 4096,
            "huge": 16384,
        }.items()
    }
    metrics = (proteins.UPDATE_RATE,)

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return proteins.related_proteins(problem.length_a, problem.length_b, rng)

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        return read_proteins(given)

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        rows = _rows(inputs["a"], inputs["b"], problem.gap)
        if _cells(problem) <= MOST_CELLS_KEPT:
            matrix = np.array(list(rows))
            return {"matrix": matrix, "score": matrix[-1, -1]}
        digests = _digests(rows)
        return {
            "the rows' checksums and last cells": Expected(
                digests, of=lambda outputs: _digests(outputs["matrix"]), sampled=True
            ),
            "score": digests[-1, 1],
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        m, n = problem.length_a, problem.length_b
        return Counts(OPERATIONS_PER_CELL * m * n, m + n, 4 * _cells(problem))

    def footprint(self, config: Config) -> int:
        return 4 * _cells(config) + config.length_a + config.length_b + len(proteins.LETTERS) ** 2

    def core_seconds(self, config: Config) -> float:
        return _cells(config) / CELLS_PER_CORE_SECOND

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return {"group_size": 32}

    def objection(self, config: Config, device: Device) -> str | None:
        return group_objection((config.group_size,), device)

    def program(self, config: Config, device: Device) -> Program:
        defines = {"TILE": config.group_size, "LETTERS": len(proteins.LETTERS)}
        return Program(kernel_source("nw/baseline.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        return {
            "matrix": Out(np.empty((config.length_a + 1, config.length_b + 1), np.int32)),
            "score": Out(np.empty((), np.int32)),
            "a": In(inputs["a"]),
            "b": In(inputs["b"]),
            "substitution": In(proteins.substitution_scores()),
        }

    def solve(self, ctx: Context) -> None:
        config, on = ctx.config, ctx.buffers
        m, n, side = config.length_a, config.length_b, config.group_size
        arguments = (on.matrix, on.score, on.a, on.b, on.substitution, m, n, config.gap)
        for diagonal, first_row, tiles in antidiagonals(m, n, side):
            ctx.launch("fill_tiles", tiles * side, side, *arguments, diagonal, first_row)


def _cells(problem: Config) -> int:
    return (problem.length_a + 1) * (problem.length_b + 1)


def _rows(a: np.ndarray, b: np.ndarray, gap: int) -> Iterator[np.ndarray]:
    """The matrix, row by row. With gap * j added to cell j, gaps along a row are a running max."""
    ramp = gap * np.arange(b.size + 1, dtype=np.int32)
    against_b = proteins.substitution_scores()[:, b].astype(np.int32, order="C")
    row = -ramp
    yield row
    for letter in a:
        entering = row - gap
        np.maximum(entering[1:], row[:-1] + against_b[letter], out=entering[1:])
        row = np.maximum.accumulate(entering + ramp) - ramp
        yield row


def _digests(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Each row's checksum and last cell. The weights are odd, so any one wrong cell shows."""
    weights = np.empty(0, np.int32)
    digests = []
    for row in rows:
        if not weights.size:
            weights = np.random.default_rng(0).integers(0, 2**31, row.size, np.int32) | 1
        digests.append(((row * weights).sum(dtype=np.int32), row[-1]))
    return np.array(digests)
