"""How to simulate."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from gpubench.model.errors import GpubenchError

# The simulator reads its settings as 32-bit numbers.
MOST_SAMPLED = 1_000_000_000
MOST_LEVELS = 3
USUAL_LINE = 64
LINES, PAGES = (4, 4096), (4096, 1 << 30)
# The model keeps up to 32 bytes for each line or entry, and searches a set way by way.
MOST_BLOCKS, MOST_WAYS = 1 << 25, 4096


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """Settings of the simulator's passes. By default all of a solve is simulated.

    For the `aiwc_` metrics, which are flagged as estimates where something is left out:

    groups: simulate at most this many work-groups of each launch.
    launches: simulate at most this many launches of each kernel.

    For the `simulated_` metrics:

    caches: (bytes, ways) for each of up to three levels, from L1. By default the host's.
    line: the bytes of a cache line. By default the host's, or 64 if `caches` is given.
    tlb: (entries, ways). By default (1536, 12), since Linux does not list the host's.
    page: the bytes of a page. By default the host's.
    """

    groups: int | None = None
    launches: int | None = None
    caches: Sequence[tuple[int, int]] | None = None
    line: int | None = None
    tlb: tuple[int, int] | None = None
    page: int | None = None

    def __post_init__(self) -> None:
        for name in ("groups", "launches"):
            self._settle_sample(name)
        self._settle_power_of_two("line", *LINES)
        self._settle_power_of_two("page", *PAGES)
        if self.caches is not None:
            object.__setattr__(self, "caches", _levels(self.caches, self.line or USUAL_LINE))
        if self.tlb is not None:
            object.__setattr__(self, "tlb", _sets("tlb", self.tlb, "entries", 1))

    def _settle_sample(self, name: str) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if not _is_count(value) or value > MOST_SAMPLED:
            raise GpubenchError(
                f"{name}={value!r} cannot be used: give a whole number from 1 to "
                f"{MOST_SAMPLED:,}, or None to simulate them all."
            )
        object.__setattr__(self, name, int(value))

    def _settle_power_of_two(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if not _is_count(value) or not least <= value <= most or value & (value - 1):
            raise GpubenchError(
                f"{name}={value!r} cannot be used: give bytes, as a power of two from {least:,} "
                f"to {most:,}."
            )
        object.__setattr__(self, name, int(value))


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _levels(caches: Any, line: int) -> tuple[tuple[int, int], ...]:
    if not isinstance(caches, list | tuple) or not 0 < len(caches) <= MOST_LEVELS:
        raise GpubenchError(
            f"caches={caches!r} cannot be used: list (bytes, ways) for one to {MOST_LEVELS} "
            "levels, as in [(32 << 10, 8), (256 << 10, 4), (8 << 20, 16)]."
        )
    levels = tuple(_sets(f"L{n}", each, "bytes", line) for n, each in enumerate(caches, 1))
    if (sizes := [size for size, _ in levels]) != sorted(sizes):
        raise GpubenchError(f"caches={caches!r} shrinks from one level to the next. Put L1 first.")
    return levels


def _sets(name: str, pair: Any, unit: str, block: int) -> tuple[int, int]:
    """A size and a number of ways that make whole sets of blocks."""
    if not isinstance(pair, list | tuple) or len(pair) != 2 or not all(map(_is_count, pair)):
        raise GpubenchError(
            f"{name} is {pair!r}, which cannot be used: give ({unit}, ways), as whole numbers "
            "above 0."
        )
    size, ways = map(int, pair)
    if size > MOST_BLOCKS * block or ways > MOST_WAYS:
        raise GpubenchError(
            f"{name} is {pair!r}, over the limit of {MOST_BLOCKS * block:,} {unit} and "
            f"{MOST_WAYS:,} ways. Give less."
        )
    if size % (ways * block):
        raise GpubenchError(
            f"{name} is {pair!r}, but {size:,} {unit} do not make whole sets of {ways} ways. "
            f"Give a multiple of {ways * block:,} {unit}."
        )
    return size, ways
