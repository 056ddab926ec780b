"""How applications lay work-groups over their data, and which layouts a device rules out."""

import math
from dataclasses import dataclass
from typing import Any

from gpubench.core.device import Device, group_objection
from gpubench.core.parameters import Parameter
from gpubench.core.units import over_limit

VECTOR_WIDTHS = (1, 2, 4, 8, 16)
# Kernels index with int, and form indices up to a tile past the last element.
MAX_ELEMENTS = 2**31 - 2**24
MAX_GROUPS_DOWN = 65535  # on a GPU
PLAIN_GROUP_WIDTH = 32  # 128 contiguous bytes

FOLDED_WIDTH = 32  # of a group that is folded into rows of an image
# For kernels that halve their group to reduce, or fold it.
GROUP_SIZE = Parameter(
    "group_size",
    "work-items in a group, a power of two",
    tuning=True,
    values=(32, 64, 128, 256, 512),
    maximum=1024,
)

STAGED_DEPTH = 8  # DEPTH in staged.cl
PACKED_DEPTH = 256  # six rows of a take 6 KiB of the first cache
PACKED_WIDTH = 16


def knob(name: str, description: str, values: tuple[int, ...], maximum: int) -> Parameter:
    return Parameter(name, description, tuning=True, values=values, maximum=maximum)


def switch(name: str, description: str) -> Parameter:
    return Parameter(name, description, tuning=True, kind=bool, values=(False, True))


@dataclass(frozen=True)
class Tiling:
    """A work-group covers `columns` of the output, and each item `work_across` x `work_down`."""

    group_size: int
    columns: int
    work_across: int = 1
    work_down: int = 1

    @classmethod
    def plain(cls, group_size: int) -> "Tiling":
        """A work-item for each element."""
        return cls(group_size, math.gcd(group_size, PLAIN_GROUP_WIDTH))

    @property
    def group(self) -> tuple[int, int]:
        across = self.columns // self.work_across
        return across, self.group_size // across

    @property
    def rows(self) -> int:
        return self.group[1] * self.work_down

    def items(self, rows: int, columns: int) -> tuple[int, int]:
        """The global size that covers an output of this shape."""
        across, down = self.group
        return across * -(-columns // self.columns), down * -(-rows // self.rows)

    def objection(self, rows: int, device: Device, vector_width: int = 1) -> str | None:
        if reason := width_objection(vector_width):
            return reason
        if self.work_across % vector_width:
            return (
                f"vector_width={vector_width} does not divide a work-item's "
                f"{self.work_across} columns."
            )
        if self.columns % self.work_across:
            return (
                f"A work-item's {self.work_across} columns do not divide a tile's {self.columns}."
            )
        if self.group_size % self.group[0]:
            return (
                f"group_size={self.group_size} is not a multiple of the {self.group[0]} "
                "work-items across a tile."
            )
        if device.kind == "gpu" and rows > MAX_GROUPS_DOWN * self.rows:
            return (
                f"{rows:,} rows take more than {MAX_GROUPS_DOWN:,} work-groups of {self.rows} "
                "rows. Raise group_size."
            )
        return group_objection(self.group, device)


def width_objection(vector_width: int) -> str | None:
    if vector_width in VECTOR_WIDTHS:
        return None
    return f"vector_width={vector_width} cannot be used: give one of {VECTOR_WIDTHS}."


def staging_objection(floats: int, device: Device) -> str | None:
    if 4 * floats <= device.local_memory:
        return None
    return over_limit("A work-group's staging", 4 * floats, device.local_memory, "the local memory")


def index_objection(what: str, elements: int) -> str | None:
    if elements <= MAX_ELEMENTS:
        return None
    return f"{what} has {elements:,} elements, over the limit of {MAX_ELEMENTS:,}."


def group_size_objection(group_size: int, device: Device) -> str | None:
    if group_size.bit_count() != 1:
        return f"group_size={group_size} cannot be used: give a power of two."
    return group_objection((group_size,), device)


def folded(group_size: int) -> tuple[int, int]:
    """The group as a rectangle of an image: work-items across, and down."""
    across = min(FOLDED_WIDTH, group_size)
    return across, group_size // across


@dataclass(frozen=True)
class Tile:
    """A group's share of a product. With `work`, each item's share of that, it is for a GPU."""

    rows: int
    columns: int
    work: tuple[int, int] | None = None

    @property
    def group_size(self) -> int:
        return self.rows // self.work[0] * (self.columns // self.work[1]) if self.work else 1

    @property
    def files(self) -> tuple[str, ...]:
        return ("gemm/staged.cl",) if self.work else ("support/vectors.cl", "gemm/packed.cl")

    def count(self, rows: int, columns: int) -> int:
        """How many cover a product of this shape."""
        return -(-rows // self.rows) * -(-columns // self.columns)

    def items(self, rows: int, columns: int) -> int:
        """The global size that covers a product of this shape."""
        return self.group_size * self.count(rows, columns)

    def defines(self, device: Device, n: int, k: int) -> dict[str, Any]:
        """For products with `n` columns and a depth of `k`."""
        shape = {"TILE_M": self.rows, "TILE_N": self.columns}
        if not self.work:
            depth = min(PACKED_DEPTH, device.local_memory // (4 * self.columns))
            return shape | {"DEPTH": depth, "VECTOR_WIDTH": PACKED_WIDTH}
        is_aligned = n % 4 == 0 and k % STAGED_DEPTH == 0
        return shape | {"WORK_M": self.work[0], "WORK_N": self.work[1], "ALIGNED": is_aligned}

    def objection(self, device: Device) -> str | None:
        if device.kind == "gpu" and not self.work:
            return 'A "cpu" tile has one work-item, which leaves a GPU idle. Try tile="64x64".'
        floats = 2 * STAGED_DEPTH * (self.rows + 4 + self.columns) if self.work else self.columns
        return group_objection((self.group_size,), device) or staging_objection(floats, device)


# The tiles of the tuned matrix product, which `gemm` and `lud` share.
TILES = {
    "cpu 48x64": Tile(48, 64),
    "cpu 192x128": Tile(192, 128),
    "32x32": Tile(32, 32, (4, 4)),
    "64x64": Tile(64, 64, (8, 4)),
    "64x128": Tile(64, 128, (8, 8)),
    "128x128": Tile(128, 128, (16, 8)),
    "128x256": Tile(128, 256, (8, 16)),
}
TILE = Parameter(
    "tile", "tuned: a group's rows and columns", tuning=True, kind=str, values=tuple(TILES)
)
