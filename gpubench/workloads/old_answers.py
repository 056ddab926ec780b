"""Arrays that hold the right answer before a function is called, and would hide what it skips.

A notebook's output tensor usually does, since its kernel was tried before it is tuned.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpubench.core.arrays import Layout, copied, is_immutable, layout_of, on_host, write
from gpubench.measure.containers import arrays_in, identical
from gpubench.measure.tolerance import DOUBLE, coarsest, is_numeric, precision_of, quantile, widened

SAMPLE = 1 << 10


def overlap(a: Layout | None, b: Layout | None) -> bool:
    if not (a and b and a.place == b.place):
        return False
    return a.span.start < b.span.stop and b.span.start < a.span.stop


def clear(
    arrays: Iterable[Any], answers: Any, recompute: Callable[[], Any]
) -> list[tuple[Any, Any]]:
    """Zero the arrays that resemble an answer and that the reference does not read.

    recompute: gives the reference's answers for the arrays as they then are.

    Returns each with a copy of what it held, in case the function turns out to read it.
    """
    parts, cleared = [part for _, part in arrays_in(answers) if is_numeric(part.dtype)], []
    for array in arrays:
        if not _is_writable(array) or not any(_resembles(array, part) for part in parts):
            continue
        held = copied(array)
        write(array, np.zeros(array.shape, on_host(held).dtype))
        try:
            with np.errstate(all="ignore"):
                is_unread = identical(recompute(), answers)
        except Exception:
            is_unread = False
        if is_unread:
            cleared.append((array, held))
        else:
            write(array, held)
    return cleared


def _is_writable(array: Any) -> bool:
    is_locked = isinstance(array, np.ndarray) and not array.flags.writeable
    return not (is_locked or is_immutable(array))


def _resembles(array: Any, answer: np.ndarray) -> bool:
    layout = layout_of(array)
    if not (layout and is_numeric(layout.dtype) and np.prod(layout.shape) == answer.size):
        return False
    places = np.random.default_rng(0).integers(answer.size, size=SAMPLE)
    ours, theirs = widened(on_host(array).flat[places]), widened(answer.flat[places])
    precision = coarsest(precision_of(layout.dtype), precision_of(answer.dtype)) or DOUBLE
    with np.errstate(all="ignore"):
        is_near = np.abs(ours - theirs) <= precision.rtol * (np.abs(theirs) + quantile(theirs, 0.5))
    # A constant is what a function may start from, as a maximum does from -inf.
    is_constant, is_unwritten = (ours == ours[0]).all(), (ours == 0) | np.isnan(ours)
    return bool((is_near | is_unwritten).all() and not (is_constant or is_unwritten.all()))
