"""Arrays that are copied and compared on a CUDA card, and downloaded only when that is needed."""

import contextlib
import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpubench.core.arrays import CUDA, Layout, c_strides, layout_of
from gpubench.core.errors import PointError
from gpubench.measure.poison import WORD
from gpubench.measure.tolerance import is_numeric

if TYPE_CHECKING:
    from gpubench.backends.cuda.arrays import ArrayKernels

# The kernels take 8 axes, and the bytes of an element are one.
MOST_AXES = 7
# If more of an array than this may be outside its tolerance, all of it is downloaded.
MOST_OUTSIDE = 1 / 4


@functools.cache
def _kernels() -> "ArrayKernels | None":
    """None without the extra `cuda`, or with an NVRTC that does not suit the card."""
    with contextlib.suppress(ImportError, RuntimeError, PointError):
        from gpubench.backends.cuda.arrays import ArrayKernels

        return ArrayKernels()
    return None


@dataclass(frozen=True, eq=False)
class CardArray:
    """Numbers on the card. `owner` keeps their memory alive. `np.asarray` downloads them."""

    kernels: "ArrayKernels"
    layout: Layout
    owner: Any

    @staticmethod
    def of(value: Any) -> "CardArray | None":
        """A view of any library's array, if that is on a card that can compare it."""
        if isinstance(value, CardArray):
            return value
        layout = layout_of(value)
        if not layout or layout.place != CUDA or len(layout.shape) > MOST_AXES:
            return None
        kernels = _kernels() if _can_compare(layout.dtype) else None
        return CardArray(kernels, layout, value) if kernels else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.layout.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def _empty(self) -> "CardArray":
        """In C order, and outside the libraries' pools, which hand out again what is freed."""
        memory = self.kernels.allocate(self.nbytes + WORD)
        strides = c_strides(self.shape, self.dtype.itemsize)
        layout = self.layout._replace(address=memory.address, strides=strides)
        return CardArray(self.kernels, layout, memory)

    def copy(self) -> "CardArray":
        twin = self._empty()
        self.kernels.copy(twin.layout, self.layout)
        return twin

    def fill(self, word: int) -> None:
        """Repeat four bytes over the elements, in C order."""
        pattern = self._empty()
        self.kernels.fill(pattern.layout.address, math.ceil(self.nbytes / WORD), word)
        self.kernels.copy(self.layout, pattern.layout)

    def has_bits_of(self, other: "CardArray") -> bool:
        is_alike = (self.shape, self.dtype) == (other.shape, other.dtype)
        return is_alike and not self.kernels.differ(self.layout, other.layout)

    def beside(self, values: np.ndarray) -> "CardArray | None":
        """These values on the same card, if it can compare them and has room."""
        if _can_compare(values.dtype):
            with contextlib.suppress(MemoryError):
                memory = self.kernels.upload(values)
                strides = c_strides(values.shape, values.itemsize)
                layout = Layout(memory.address, values.shape, strides, values.dtype, CUDA)
                return CardArray(self.kernels, layout, memory)
        return None

    def outside(
        self, wanted: "CardArray", rtol: float, atol: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The flat indices and the values of the elements that are not surely within tolerance.

        None if they are too many to be worth picking out.
        """
        dense, most = self._in_c_order(), int(MOST_OUTSIDE * self.size)
        with contextlib.suppress(MemoryError):
            return self.kernels.outside(dense.layout, wanted.layout, rtol, atol, most)
        return None

    def _in_c_order(self) -> "CardArray":
        is_so = self.layout.strides == c_strides(self.shape, self.dtype.itemsize)
        return self if is_so else self.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        dense = self._in_c_order()
        return self.kernels.download(dense.layout.address, self.size, self.dtype).reshape(
            self.shape
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address, shape, strides, dtype, _ = self.layout
        form = {"shape": shape, "strides": strides, "typestr": dtype.str}
        return form | {"data": (address, False), "version": 3}

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)


def _can_compare(dtype: np.dtype) -> bool:
    is_common = dtype.kind in "iuf" and dtype.itemsize <= 8
    is_narrow = is_numeric(dtype) and dtype.itemsize <= 2
    return dtype.isnative and (is_common or is_narrow or dtype in (np.complex64, np.complex128))
