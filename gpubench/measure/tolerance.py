"""The default tolerance: how precise each type of float is, and which of them counts."""

import sys
from typing import Any, NamedTuple

import numpy as np

# Elements handled at a time, which bounds the temporaries.
CHUNK = 1 << 18
SAMPLE = 1 << 16
# By the largest eps that it serves. At 32 bits: room for a sum of a million terms in any order,
# and not much more. Coarser types get one step.
RTOLS = {2.0**-52: 1e-9, 2.0**-23: 1e-4, 2.0**-10: 1e-2, 2.0**-7: 3e-2}
# An update in place must be right to this share of itself, as far as rounding allows.
SHARE_OF_UPDATE = 1 / 8
LEAST_ROUNDINGS = 4


class Precision(NamedTuple):
    """A type of float: its step at 1, and the error that underflow may cause."""

    eps: float
    underflow: float

    @property
    def rtol(self) -> float:
        return next((rtol for eps, rtol in RTOLS.items() if self.eps <= eps), self.eps)


def precision_of(dtype: np.dtype) -> Precision | None:
    """None for a type that is no float, or holds only powers of two, as the scales of MXFP8 do."""
    if dtype.name == "float8_e8m0fnu":
        return None
    is_narrow_float = dtype.type.__module__ == "ml_dtypes" and "int" not in dtype.name
    if not (is_narrow_float or dtype.kind in "fc"):
        return None
    # It is slow to import, and has been imported if one of its types is here.
    limits = (sys.modules["ml_dtypes"] if is_narrow_float else np).finfo(dtype)
    eps, tiny = float(limits.eps), float(limits.tiny)
    # Devices may flush subnormals to zero, except in types of a short range, such as float16.
    return Precision(eps, tiny if tiny < 1e-30 else tiny * max(eps, 2.0**-7))


DOUBLE, SINGLE = Precision(2.0**-52, 2.0**-1022), Precision(2.0**-23, 2.0**-126)
HALF, BFLOAT16 = Precision(2.0**-10, 2.0**-126), Precision(2.0**-7, 2.0**-126)


def coarsest(*precisions: Precision | None) -> Precision | None:
    known = [each for each in precisions if each]
    return Precision(*map(max, zip(*known, strict=True))) if known else None


def working_precision(
    found: np.dtype, wanted: np.dtype, inputs: Precision | None, *, is_declared: bool
) -> Precision:
    """The coarsest of the inputs, the reference and, if that is declared, the output."""
    own = precision_of(found) or DOUBLE
    if inputs is None:  # nothing tells how precise the data are, so float32 is a fair choice
        inputs = min(own, SINGLE)
    elif inputs.eps > own.eps:  # narrow inputs are widened for a wider output
        # Tensor cores add up products of 8-bit floats with about 14 bits.
        declared = HALF if inputs.eps > BFLOAT16.eps else SINGLE
        inputs = min(inputs, max(own, declared if is_declared else BFLOAT16))
    return coarsest(inputs, precision_of(wanted), own if is_declared else None) or DOUBLE


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def widened(values: np.ndarray) -> np.ndarray:
    """Numbers as at least float64, in which their differences do not overflow."""
    wide: Any = np.result_type(values, np.float64) if values.dtype.kind == "c" else np.float64
    wide = np.complex128 if values.dtype.name.endswith("complex32") else wide
    return values if values.dtype == np.longdouble else values.astype(wide, copy=False)


def rtol_in_place(precision: Precision, wanted: np.ndarray, initial: np.ndarray) -> float:
    """Or a small step, as in x += dt * v, would pass without being taken."""
    after, before = widened(sample_of(wanted)), widened(sample_of(initial))
    update, least = quantile((after - before) / after, 0.5), LEAST_ROUNDINGS * precision.eps
    if update < 2 * least:  # rounding hides it
        return precision.rtol
    return min(precision.rtol, max(least, SHARE_OF_UPDATE * update))


def sample_of(values: np.ndarray) -> np.ndarray:
    if values.size <= SAMPLE:
        return values
    return values[np.random.default_rng(0).integers(values.size, size=SAMPLE)]


def sizes_of(values: np.ndarray) -> np.ndarray:
    """The magnitudes that are finite and not zero."""
    sizes = np.abs(values if values.dtype == np.float32 else widened(values))
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def quantile(values: np.ndarray, share: float) -> float:
    """Of the magnitudes that are finite and not zero."""
    sizes = sizes_of(values)
    return float(np.quantile(sizes, share, method="lower")) if sizes.size else 0.0
