"""Overwriting free memory, where an earlier right answer could pass for a function's output.

An allocator hands out what was freed last, so `np.empty` often holds the previous call's result.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpubench.core.arrays import (
    CPU,
    CUDA,
    Library,
    bytes_in,
    is_on_gpu,
    layout_of,
    library_of,
    reachable,
)

# Every float of such bytes is NaN.
POISON_BYTE = 0xFF
M_PERTURB = -6
# numpy and glibc each keep seven small blocks of a size, which bypass `M_PERTURB`.
SMALL_BYTES, SMALL_BLOCKS, LARGE_BLOCKS = 2048, 16, 2
# glibc gives a larger block back to the system, which clears it.
MAPPED_BYTES = 32 << 20


class Block(NamedTuple):
    """The memory of an array that a function has returned."""

    library: Library
    place: str
    nbytes: int


def blocks_of(result: Any) -> set[Block]:
    arrays = reachable(result)
    return {Block(library_of(a), CUDA if is_on_gpu(a) else CPU, bytes_in(a)) for a in arrays}


def poison_free_blocks(blocks: Iterable[Block], card: Any) -> None:
    """Overwrite the latest free blocks that are like these, and all in PyTorch's GPU pool."""
    for library, place, size in blocks:
        if place == CPU:
            count = SMALL_BLOCKS if size < SMALL_BYTES else LARGE_BLOCKS * (size < MAPPED_BYTES)
            taken = [np.full(size, POISON_BYTE, np.uint8) for _ in range(count)]
            taken.clear()
        elif card and size and library.name in ("jax", "numba"):  # whose pools cannot be listed
            library.finish_freeing()
            taken = [library.empty(size, place) for _ in range(LARGE_BLOCKS)]
            for layout in filter(None, map(layout_of, taken)):
                card.fill(layout.address, size, POISON_BYTE)
            card.wait()
            taken.clear()
            library.finish_freeing()
    torch = sys.modules.get("torch")
    if card and torch and torch.cuda.is_initialized():
        card.wait()
        for segment in torch.cuda.memory_snapshot():
            # A graph's own pool holds its intermediate values, which are free only in name.
            if tuple(segment.get("segment_pool_id", (0, 0))) == (0, 0):
                for block in (b for b in segment["blocks"] if b["state"] == "inactive"):
                    card.fill(block["address"], block["size"], POISON_BYTE)
        card.wait()


def empty_pools() -> None:
    """Give back to the card what PyTorch and CuPy keep for later."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


@contextlib.contextmanager
def poisoning_allocations() -> Iterator[None]:
    """Fill what glibc and CuPy hand out meanwhile. That takes time, so nothing may be timed."""
    with contextlib.ExitStack() as stack:
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(M_PERTURB, 0x100 | (POISON_BYTE ^ 0xFF))  # it inverts the low byte; 0 is off
            stack.callback(mallopt, M_PERTURB, 0)
        if cupy := sys.modules.get("cupy"):
            allocate = cupy.cuda.get_allocator()

            def poisoned(size: int) -> Any:
                memory = allocate(size)
                memory.memset_async(POISON_BYTE, size)
                return memory

            stack.enter_context(cupy.cuda.using_allocator(poisoned))
        yield
