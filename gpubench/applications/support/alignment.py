"""What `nw` and `swat` share: proteins, their scores, and the ways to sweep the score matrix.

Each cell of that matrix needs those above it and to its left, so it is filled by anti-diagonals
of tiles or by a pipeline of strips.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubench.applications.support.tuned import shipped
from gpubench.core.device import Device, group_objection
from gpubench.core.metric import Metric
from gpubench.core.parameters import Config, Parameter
from gpubench.core.program import Program, kernel_source
from gpubench.workloads.application import Context, Tuned

# A protein is an array of indices into LETTERS. BLOSUM62 lacks the last three, which score as X.
LETTERS = "ARNDCQEGHILKMFPSTWYVBZX*JOU"
# With the limits on gap penalties, this keeps every score within 32 bits.
LONGEST = 1 << 20
LENGTHS = (
    Parameter("length_a", "residues of a", maximum=LONGEST),
    Parameter("length_b", "residues of b", maximum=LONGEST),
)
UPDATE_RATE = Metric(
    "update_rate",
    "update/s",
    "update rate",
    lambda length_a, length_b, time: length_a * length_b / time,
    higher_is_better=True,
    time_exponent=-1,
)

# The lower triangle of BLOSUM62 (Henikoff and Henikoff, 1992), in the order of LETTERS.
_BLOSUM62 = """
 4
-1  5
-2  0  6
-2 -2  1  6
 0 -3 -3 -3  9
-1  1  0  0 -3  5
-1  0  0  2 -4  2  5
 0 -2  0 -1 -3 -2 -2  6
-2  0  1 -1 -3  0  0 -2  8
-1 -3 -3 -3 -1 -3 -3 -4 -3  4
-1 -2 -3 -4 -1 -2 -3 -4 -3  2  4
-1  2  0 -1 -3  1  1 -2 -1 -3 -2  5
-1 -1 -2 -3 -1  0 -2 -3 -2  1  2 -1  5
-2 -3 -3 -3 -2 -3 -3 -3 -1  0  0 -3  0  6
-1 -2 -2 -1 -3 -1 -1 -2 -2 -3 -3 -1 -2 -4  7
 1 -1  1  0 -1  0  0  0 -1 -2 -2  0 -1 -2 -1  4
 0 -1  0 -1 -1 -1 -1 -2 -2 -1 -1 -1 -1 -2 -1  1  5
-3 -3 -4 -4 -2 -2 -3 -2 -2 -3 -2 -3 -1  1 -4 -3 -2 11
-2 -2 -2 -3 -2 -1 -2 -3  2 -1 -1 -2 -1  3 -3 -2 -2  2  7
 0 -3 -3 -3 -1 -2 -2 -3 -3  3  1 -2  1 -1 -2 -2  0 -3 -1  4
-2 -1  3  4 -3  0  1 -1  0 -3 -4  0 -3 -3 -2  0 -1 -4 -3 -3  4
-1  0  0  1 -3  3  4 -2  0 -3 -3  1 -1 -3 -1  0 -1 -3 -2 -2  1  4
 0 -1 -1 -1 -2 -1 -1 -1 -1 -1 -1 -1 -1 -1 -2  0  0 -2 -1 -1 -1 -1 -1
-4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4 -4  1
"""
# Roughly the percentage of each standard amino acid in natural proteins.
_ABUNDANCE = np.array([8, 6, 4, 5, 1, 4, 7, 7, 2, 6, 10, 6, 2, 4, 5, 7, 5, 1, 3, 7])
_SUBSTITUTED = 0.3
_RESIDUES_PER_INDEL = 30
_LONGEST_INDEL = 6

WARP = 32
CLEARING_GROUP = 256
SWEEP = Parameter(
    "sweep",
    "how `tuned` goes through the matrix",
    tuning=True,
    kind=str,
    default="tiles",
    values=("tiles", "serial 64", "serial 256", "serial 1024", "strips 2", "strips 4"),
)


@functools.cache
def substitution_scores() -> np.ndarray:
    """The score of each pair of LETTERS, as int8."""
    known = LETTERS.index("*") + 1
    lower = np.zeros((known, known), np.int8)
    lower[np.tril_indices(known)] = [int(score) for score in _BLOSUM62.split()]
    square = lower + np.tril(lower, -1).T
    rows = [*range(known), *[LETTERS.index("X")] * (len(LETTERS) - known)]
    scores = np.ascontiguousarray(square[np.ix_(rows, rows)])
    scores.flags.writeable = False
    return scores


def related_proteins(
    length_a: int, length_b: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Two proteins that share a mutated domain, about three quarters of the shorter one."""
    a, b = _residues(length_a, rng), _residues(length_b, rng)
    size = min(length_a, length_b) * 3 // 4
    first = rng.integers(length_a - size + 1)
    domain = _mutated(a[first : first + size], rng)[:length_b]
    first = rng.integers(length_b - domain.size + 1)
    b[first : first + domain.size] = domain
    return {"a": a, "b": b}


def _residues(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(_ABUNDANCE.size, count, p=_ABUNDANCE / _ABUNDANCE.sum()).astype(np.uint8)


def _mutated(protein: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = protein.size
    changed = np.where(rng.random(size) < _SUBSTITUTED, _residues(size, rng), protein)
    pieces = np.split(changed, np.sort(rng.integers(0, size + 1, size // _RESIDUES_PER_INDEL)))
    for index in range(1, len(pieces)):
        indel = int(rng.integers(1, _LONGEST_INDEL + 1))
        inserted = np.concatenate([_residues(indel, rng), pieces[index]])
        pieces[index] = inserted if index % 2 else pieces[index][indel:]
    return np.concatenate(pieces)


@dataclass(frozen=True)
class Strips:
    """The shape of kernels/support/strips.cl's pipeline."""

    rows: int  # of a lane
    count: int
    height: int  # of the matrix, padded to a lane's rows
    width: int  # padded to a warp's columns

    def program(self, name: str, device: Device, **defines: int) -> Program:
        source = kernel_source("support/warps.cl", "support/strips.cl", name)
        shape = {"ROWS": self.rows, "LETTERS": len(LETTERS)}
        return Program(source, shape | defines | {"USE_PTX": "ptx" in device.features})


class Alignment(Tuned):
    """What nw and swat share: the choice of a sweep."""

    variants = ("baseline", "tuned")
    knobs = {"baseline": ("group_size",), "tuned": ("sweep",)}
    only_tuned_uses_ptx = True

    def defaults(self, config: Config, device: Device) -> Mapping[str, Any]:
        return shipped(self, config, device, {"group_size": self.usual_group_size(device)})

    def usual_group_size(self, device: Device) -> int:
        return 32

    def table_sizes(self, problem: Config, device: Device) -> dict[str, Any]:
        return {"share": min(problem.length_a, problem.length_b) / device.compute_units}

    def objection(self, config: Config, device: Device) -> str | None:
        if strips_of(config) and "ptx" not in device.features:
            return (
                f"sweep={config.sweep!r} has work-groups wait for each other, which is only "
                "safe on NVIDIA's drivers. Give 'tiles' or 'serial 256'."
            )
        return group_objection((config.group_size,), device)


def strips_of(config: Config) -> Strips | None:
    if not (rows := _size_of("strips", config)):
        return None
    lanes, batches = -(-config.length_a // rows), -(-config.length_b // WARP)
    return Strips(rows, -(-lanes // WARP), lanes * rows, batches * WARP)


def serial_side(config: Config) -> int:
    """The side of a tile that one work-item fills, or 0 if the sweep is another."""
    return _size_of("serial", config)


def launch_tiles(ctx: Context, *arguments: Any) -> None:
    """Fill the matrix with a launch for each anti-diagonal of tiles."""
    config, serial = ctx.config, serial_side(ctx.config)
    side = serial or config.group_size
    for diagonal, first_row, tiles in antidiagonals(config.length_a, config.length_b, side):
        if serial:
            ctx.launch("fill_serially", tiles, 1, *arguments, diagonal, first_row, side)
        else:
            ctx.launch("fill_tiles", tiles * side, side, *arguments, diagonal, first_row)


def antidiagonals(rows: int, columns: int, side: int) -> Iterator[tuple[int, int, int]]:
    """For each anti-diagonal of tiles in turn: its number, its first row of tiles, its tiles."""
    down, across = -(-rows // side), -(-columns // side)
    for diagonal in range(down + across - 1):
        first = max(0, diagonal - across + 1)
        yield diagonal, first, min(diagonal, down - 1) - first + 1


def _size_of(method: str, config: Config) -> int:
    named, _, size = config.sweep.partition(" ") if config.variant == "tuned" else ("", "", "")
    return int(size) if named == method else 0
