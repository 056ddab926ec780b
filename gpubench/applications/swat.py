"""Local alignment of two proteins by Smith-Waterman, with affine gaps and the traceback."""

from collections.abc import Mapping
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

SCALE = 10  # scores are whole numbers of tenths, so that they are exact
SYMBOLS = alignment.LETTERS + "-"
GAP = len(alignment.LETTERS)
OPERATIONS_PER_CELL = 11
LANES = 16  # of the vectors in swat/serial.cl
# Measured roughly, for estimates only.
CELLS_PER_CORE_SECOND = 4e7
SERIAL_CELLS_PER_CORE_SECOND = 1e9


class Swat(alignment.Alignment):
    name = "swat"
    dwarf = "dynamic programming"
    description = "local protein alignment with traceback"
    input_names = ("a", "b")
    parameters = (
        *alignment.LENGTHS,
        Parameter(
            "gap_open",
            "penalty for a gap's first residue",
            default=5.0,
            kind=float,
            minimum=0,
            maximum=100,
        ),
        Parameter(
            "gap_extend",
            "penalty for each further one",
            default=0.5,
            kind=float,
            minimum=0,
            maximum=100,
        ),
        Parameter(
            "group_size",
            "work-items in a group, and the side of its tile",
            tuning=True,
            values=(16, 32, 64, 128),
            maximum=192,  # the tile must fit into 48 KiB of local memory
        ),
        alignment.SWEEP,
    )
    presets = {
        name: {"length_a": length, "length_b": length}
        for name, length in {
            "tiny": 160,
            "small": 1024,
            "medium": 2816,
            "large": 6144,
            "huge": 16384,
        }.items()
    }
    metrics = (alignment.UPDATE_RATE,)

    def make_inputs(self, problem: Config, rng: np.random.Generator) -> Inputs:
        return alignment.related_proteins(problem.length_a, problem.length_b, rng)

    def read_inputs(self, given: Mapping[str, Any]) -> tuple[Inputs, dict[str, Any]]:
        return read_proteins(given)

    def reference(self, problem: Config, inputs: Inputs) -> Mapping[str, Any]:
        """The scores and the end are recomputed. Any alignment that attains them is right."""
        a, b, penalties = inputs["a"], inputs["b"], _penalties(problem)
        row_scores, columns = _best_of_rows(a, b, *penalties)
        row = int(row_scores.argmax())
        score = int(row_scores[row])
        end = np.array([row + 1, columns[row] + 1] if score else [0, 0])
        texts = _text(a), _text(b)

        def spells(which: int, name: str) -> Expected:
            def is_the_stretch(outputs: Outputs) -> bool:
                stretch = texts[which][outputs["start"][which] : end[which]]
                return outputs[name].replace("-", "") == stretch

            return Expected(True, of=is_the_stretch)

        return {
            "score": Expected(score / SCALE, rtol=0),
            "row_scores": Expected(row_scores / SCALE, rtol=0),
            "end": end,
            "start": Expected(end, of=lambda outputs: outputs["start"] + _residues(outputs)),
            "aligned_a": spells(0, "aligned_a"),
            "aligned_b": spells(1, "aligned_b"),
            "the traced alignment's score": Expected(
                score / SCALE, of=lambda outputs: _rescored(outputs, *penalties) / SCALE, rtol=0
            ),
        }

    def counts(self, problem: Config, inputs: Inputs, outputs: Outputs) -> Counts:
        m, n = problem.length_a, problem.length_b
        return Counts(OPERATIONS_PER_CELL * m * n, m + n, m * n + 4 * m)

    def footprint(self, config: Config) -> int:
        m, n = config.length_a, config.length_b
        if strips := strips_of(config):
            return (strips.height + 8 * strips.count) * strips.width + 7 * m + 3 * n
        letters = len(alignment.LETTERS)
        if serial_side(config):
            return (m + 2 * letters + 8) * _padded(n) + 23 * m + 3 * n + letters**2
        return m * n + 23 * m + 11 * n + letters**2

    def core_seconds(self, config: Config) -> float:
        rate = SERIAL_CELLS_PER_CORE_SECOND if serial_side(config) else CELLS_PER_CORE_SECOND
        return config.length_a * config.length_b / rate

    def usual_group_size(self, device: Device) -> int:
        return 64 if device.kind == "gpu" else 32

    def objection(self, config: Config, device: Device) -> str | None:
        for name, tenths in zip(("gap_open", "gap_extend"), _penalties(config), strict=True):
            if abs(config[name] * SCALE - tenths) > 1e-6:
                return f"{name}={config[name]} cannot be used: give a multiple of 0.1."
        if config.gap_extend > config.gap_open:
            return (
                f"gap_extend={config.gap_extend} is above gap_open={config.gap_open}, so one gap "
                "would cost more than several in a row. Lower gap_extend."
            )
        return super().objection(config, device)

    def program(self, config: Config, device: Device) -> Program:
        if strips := strips_of(config):
            return strips.program("swat/strips.cl", device, SCALE=SCALE)
        defines = {"TILE": config.group_size, "LETTERS": len(alignment.LETTERS), "SCALE": SCALE}
        if side := serial_side(config):
            source = kernel_source("swat/baseline.cl", "swat/serial.cl")
            return Program(source, defines | {"SIDE": side})
        return Program(kernel_source("swat/baseline.cl"), defines)

    def buffers(self, config: Config, inputs: Inputs) -> Mapping[str, Buffer]:
        m, n = config.length_a, config.length_b
        return {
            "a": In(inputs["a"]),
            "b": In(inputs["b"]),
            "substitution": In(alignment.substitution_scores()),
            **_working_space(config),
            "path": Scratch(np.empty((m + n, 2), np.uint8)),
            "row_scores": Out(np.empty(m, np.int32)),
            "summary": Out(np.empty(6, np.int32)),
        }

    def solve(self, ctx: Context) -> Outputs:
        on = ctx.buffers
        if strips := strips_of(ctx.config):
            _launch_strips(ctx, strips)
        else:
            _launch_tiles(ctx)
        return {"summary": on.summary, "path": on.path, "row_scores": on.row_scores}

    def finish(self, config: Config, inputs: Inputs, outputs: Outputs) -> Outputs:
        summary = outputs["summary"]
        path = outputs["path"][: max(summary[5], 0)][::-1]
        return {
            "score": summary[0] / SCALE,
            "start": summary[1:3],
            "end": summary[3:5],
            "aligned_a": _text(path[:, 0]),
            "aligned_b": _text(path[:, 1]),
            "row_scores": outputs["row_scores"] / SCALE,
        }


def _working_space(config: Config) -> dict[str, Buffer]:
    if strips := strips_of(config):
        return {
            "moves": Scratch(np.empty((strips.height, strips.width), np.uint8)),
            "edges": Scratch(np.empty(2 * strips.count * strips.width + 1, np.int32)),
            "ends": Scratch(np.empty((strips.count, 4), np.int32)),
        }
    m, n, profile = config.length_a, config.length_b, {}
    if serial_side(config):
        n = _padded(n)
        profile["profile"] = Scratch(np.empty((len(alignment.LETTERS), n), np.int16))
    return {
        "moves": Scratch(np.empty((m, n), np.uint8)),
        "row_edges": Scratch(np.empty((m, 4), np.int32)),
        "column_edges": Scratch(np.empty(2 * n, np.int32)),
        **profile,
    }


def _padded(columns: int) -> int:
    return -(-columns // LANES) * LANES


def _launch_tiles(ctx: Context) -> None:
    config, on = ctx.config, ctx.buffers
    m, n, side = config.length_a, config.length_b, config.group_size
    scoring = [on.b, on.substitution]
    if serial := serial_side(config):
        ctx.launch("prepare_columns", -(-n // serial), 1, on.profile, on.column_edges, *scoring, n)
        scoring = [on.profile]
    arrays = (on.moves, on.row_edges, on.column_edges, on.row_scores, on.a)
    alignment.launch_tiles(ctx, *arrays, *scoring, m, n, *_penalties(config))
    filled = (on.moves, on.row_edges, on.row_scores)
    ctx.launch("trace_back", side, side, on.path, on.summary, *filled, on.a, on.b, m, n)


def _launch_strips(ctx: Context, strips: Strips) -> None:
    config, on = ctx.config, ctx.buffers
    words = 2 * strips.count * strips.width
    edges = (on.edges, np.int64(words))
    ctx.launch("prepare", words + 1, alignment.CLEARING_GROUP, *edges)
    arrays = (on.moves, on.row_scores, on.ends, *edges, on.a, on.b, on.substitution)
    sizes = (config.length_a, config.length_b, strips.width)
    ctx.launch("fill_strips", strips.count * WARP, WARP, *arrays, *sizes, *_penalties(config))
    filled = (on.moves, on.ends, on.a, on.b, strips.count, strips.width)
    ctx.launch("trace_runs", WARP, WARP, on.path, on.summary, *filled)


def _penalties(problem: Config) -> tuple[int, int]:
    return round(problem.gap_open * SCALE), round(problem.gap_extend * SCALE)


def _text(codes: np.ndarray) -> str:
    return codes.tobytes().translate(SYMBOLS.ljust(256, "?").encode()).decode()


def _best_of_rows(
    a: np.ndarray, b: np.ndarray, gap_open: int, gap_extend: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best score, and the first column that has it.

    Extending a gap is never dearer than opening one, so gaps along a row are a running maximum.
    """
    against_b = SCALE * alignment.substitution_scores()[:, b].astype(np.int32, order="C")
    ramp = gap_extend * np.arange(b.size, dtype=np.int32)
    closing = ramp[:-1] + gap_open
    bordered = np.zeros(b.size + 1, np.int32)
    row, downward = bordered[1:], np.full(b.size, -gap_open, np.int32)
    scores, columns = np.empty((2, a.size), np.int32)
    for index, letter in enumerate(a):
        downward = np.maximum(row - gap_open, downward - gap_extend)
        np.maximum(bordered[:-1] + against_b[letter], downward, out=row)
        np.maximum(row, 0, out=row)
        np.maximum(row[1:], np.maximum.accumulate(row + ramp)[:-1] - closing, out=row[1:])
        columns[index] = row.argmax()
        scores[index] = row[columns[index]]
    return scores, columns


def _residues(outputs: Outputs) -> list[int]:
    return [len(outputs[name].replace("-", "")) for name in ("aligned_a", "aligned_b")]


def _rescored(outputs: Outputs, gap_open: int, gap_extend: int) -> int:
    """The score of the traced alignment, from its letters alone."""
    texts = (outputs["aligned_a"], outputs["aligned_b"])
    codes = np.array([[SYMBOLS.index(letter) for letter in text] for text in texts], int)
    gaps = codes == GAP
    opened = np.count_nonzero(np.diff(gaps.astype(int), prepend=0) == 1)
    pairs = codes[:, ~gaps.any(axis=0)]
    paired = SCALE * int(alignment.substitution_scores()[pairs[0], pairs[1]].sum())
    return int(paired - gap_open * opened - gap_extend * (gaps.sum() - opened))
