"""Global alignment of two proteins by Needleman-Wunsch."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gpubench.applications.readers.fasta import read_proteins
from gpubench.applications.support import alignment
from gpubench.applications.support.alignment import WARP, Strips, serial_side, strips_of
from gpubench.core.buffers import Buffer, In, Out, Scratch
from gpubench.core.device import Device
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.measure.verification import Expected, Inputs, Outputs
from gpubench.workloads.application import Context
from gpubench.workloads.base import Counts

OPERATIONS_PER_CELL = 4  # as in nw/strips.cl, which does the fewest
# The reference keeps a matrix of up to this many cells; of a larger one, a checksum of each row.
MOST_CELLS_KEPT = 1 << 25
MARGIN = 32  # words before column 1 in a row that strips fill, so that it starts a 128-byte line
# Measured roughly, for estimates only.
CELLS_PER_CORE_SECOND = 1e8
SERIAL_CELLS_PER_CORE_SECOND = 4e8


class Nw(alignment.Alignment):
    name = "nw"
    dwarf = "dynamic programming"
    description = "global protein alignment"
    input_names = ("a", "b")
    parameters = (
        *alignment.LENGTHS,
        Parameter("gap", "penalty for each residue of a gap", default=10, minimum=0, maximum=100),
        Parameter(
            "group_size",
            "work-items in a group, and the side of its tile",
            tuning=True,
            values=(8, 16, 32, 64),
            maximum=96,  # the tile must fit into 48 KiB of local memory
        ),
        alignment.SWEEP,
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
    metrics = (alignment.UPDATE_RATE,)

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return alignment.related_proteins(problem.length_a, problem.length_b, rng)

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
        words = _cells(config)
        if strips := strips_of(config):
            words = (strips.height + 1) * (MARGIN + strips.width) + strips.count * strips.width
        return 4 * words + config.length_a + config.length_b + len(alignment.LETTERS) ** 2

    def core_seconds(self, config: Config) -> float:
        rate = SERIAL_CELLS_PER_CORE_SECOND if serial_side(config) else CELLS_PER_CORE_SECOND
        return _cells(config) / rate

    def program(self, config: Config, device: Device) -> Program:
        if strips := strips_of(config):
            return strips.program("nw/strips.cl", device, MARGIN=MARGIN)
        if serial_side(config):
            return Program(kernel_source("nw/serial.cl"), {"LETTERS": len(alignment.LETTERS)})
        defines = {"TILE": config.group_size, "LETTERS": len(alignment.LETTERS)}
        return Program(kernel_source("nw/baseline.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        results: dict[str, Buffer]
        if strips := strips_of(config):
            results = {
                "matrix": Out(np.empty((strips.height + 1, MARGIN + strips.width), np.int32)),
                "edges": Scratch(np.empty(strips.count * strips.width + 1, np.int32)),
            }
        else:
            results = {
                "matrix": Out(np.empty((config.length_a + 1, config.length_b + 1), np.int32)),
                "score": Out(np.empty((), np.int32)),
            }
        return results | {
            "a": In(inputs["a"]),
            "b": In(inputs["b"]),
            "substitution": In(alignment.substitution_scores()),
        }

    def solve(self, ctx: Context) -> None:
        config, on = ctx.config, ctx.buffers
        given = (on.a, on.b, on.substitution, config.length_a, config.length_b)
        if strips := strips_of(config):
            _launch_strips(ctx, strips, given)
        else:
            alignment.launch_tiles(ctx, on.matrix, on.score, *given, config.gap)

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        if not strips_of(config):
            return outputs
        matrix = outputs["matrix"][: config.length_a + 1, MARGIN - 1 : MARGIN + config.length_b]
        return {"matrix": matrix, "score": np.array(matrix[-1, -1])}


def _launch_strips(ctx: Context, strips: Strips, given: tuple[Any, ...]) -> None:
    m, n, gap = ctx.config.length_a, ctx.config.length_b, ctx.config.gap
    words, pitch = strips.count * strips.width, MARGIN + strips.width
    written = (ctx.buffers.matrix, ctx.buffers.edges, np.int64(words))
    ctx.launch("prepare", max(words, m) + 1, alignment.CLEARING_GROUP, *written, m, n, pitch, gap)
    ctx.launch("fill_strips", strips.count * WARP, WARP, *written, *given, pitch, strips.width, gap)


def _cells(problem: Config) -> int:
    return (problem.length_a + 1) * (problem.length_b + 1)


def _rows(a: np.ndarray, b: np.ndarray, gap: int) -> Iterator[np.ndarray]:
    """The matrix, row by row. With gap * j added to cell j, gaps along a row are a running max."""
    ramp = gap * np.arange(b.size + 1, dtype=np.int32)
    against_b = alignment.substitution_scores()[:, b].astype(np.int32, order="C")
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
