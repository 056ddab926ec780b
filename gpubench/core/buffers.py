"""Arrays as arguments: the roles that they play in a solve."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gpubench.core.arrays import is_tensor
from gpubench.core.errors import GpubenchError


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array with a role. A kernel gets it in C order, and a function gets a tensor as it is."""

    array: Any

    def __post_init__(self) -> None:
        if is_tensor(self.array):
            return
        if not isinstance(self.array, np.ndarray) or self.array.dtype.hasobject:
            given = getattr(self.array, "dtype", type(self.array).__name__)
            raise GpubenchError(
                f"{type(self).__name__}() needs a numpy array of numbers or a tensor, not {given}. "
                "Convert it with np.asarray(values, dtype=...)."
            )
        if not self.array.dtype.isnative:
            raise GpubenchError(
                f"{type(self).__name__}() got an array of foreign byte order ({self.array.dtype})."
                " Convert it with array.astype(array.dtype.newbyteorder('='))."
            )


class In(Buffer):
    """An argument that is only read. A kernel that changes it is `wrong`.

    array: its values.

    Example:
        >>> x = gb.In(np.ones(1000, np.float32))
    """


class InOut(Buffer):
    """An argument that is read and changed, and is an output.

    array: the values that it gets back before every solve, outside the timing.

    Example:
        >>> y = gb.InOut(np.zeros(1000, np.float32))
    """


class Out(Buffer):
    """An output that is written in full. It starts as a pattern that shows what was skipped.

    array: only its shape and type are used.

    Example:
        >>> c = gb.Out(np.empty((64, 64), np.float32))
    """


class Scratch(Buffer):
    """Working space, which is no output. It starts with no useful values.

    array: only its shape and type are used.

    Example:
        >>> partial_sums = gb.Scratch(np.empty(256, np.float32))
    """


@dataclass(frozen=True)
class Local:
    """Work-group memory, passed as a `__local` pointer.

    nbytes: its size for each work-group.

    Example:
        >>> tile = gb.Local(16 * 16 * 4)
    """

    nbytes: int

    def __post_init__(self) -> None:
        if not isinstance(self.nbytes, Integral) or self.nbytes < 1:
            raise GpubenchError(f"Local({self.nbytes!r}) needs a whole number of bytes above 0.")


def form_of(buffer: Buffer) -> tuple[Any, ...]:
    """Its role, shape and type: all but its values."""
    return type(buffer), buffer.array.shape, buffer.array.dtype


def initial_values(inputs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that have values before a solve, as a reference gets them."""
    return {
        name: value.array if isinstance(value, Buffer) else value
        for name, value in inputs.items()
        if not isinstance(value, Out | Scratch | Local)
    }
