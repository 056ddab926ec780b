"""Host arithmetic for LU: whether a matrix needs pivoting, and how far factors are from it."""

import numpy as np

from gpubench.applications.support.error_bounds import (
    LARGEST_FLOAT,
    SMALLEST_NORMAL,
    UNIT_ROUNDOFF,
)

# A pivot this small, beside the terms that cancelled to leave it, is rounding noise in float32.
LOST_PIVOT = 16 * UNIT_ROUNDOFF
# Terms this many times the matrix's own entries cost three of float32's seven digits.
MAX_GROWTH = 1000
LARGEST_ENTRY = LARGEST_FLOAT / MAX_GROWTH**2  # leaves room for growth, and for sums of terms
RESIDUAL_TILE = 512


def pivot_trouble(matrix: np.ndarray) -> str | None:
    """Where and why elimination without row swaps breaks down in float32, if it does."""
    factors = _balanced(matrix)
    with np.errstate(all="ignore"):
        _factor(factors)
        np.abs(factors, out=factors)
        for k in range(len(factors) - 1):  # nothing is divided by the last pivot
            if factors[k, k] <= LOST_PIVOT * (factors[k, :k] @ factors[:k, k]):
                return f"the pivot at [{k}, {k}] is zero to float32's precision"
            if (growth := factors[k + 1 :, k].max() * factors[k, k:].max()) > MAX_GROWTH:
                return f"the pivot at [{k}, {k}] is so small that entries grow {growth:.3g} times"
    return None


def _balanced(matrix: np.ndarray) -> np.ndarray:
    """Scaled to entries of 1 at most, so that one large row cannot hide growth in the others."""
    sizes = np.abs(matrix)
    rows, columns = (np.sqrt(sizes.max(axis), dtype=np.float64) for axis in (1, 0))
    balanced = matrix / np.where(rows > 0, rows, 1)[:, None]
    balanced /= np.where(columns > 0, columns, 1)
    return balanced


def _factor(a: np.ndarray) -> None:
    """In place, by halves. LAPACK has no LU without pivoting."""
    from scipy.linalg.blas import dtrsm

    if half := len(a) // 2:
        corner, right, below = a[:half, :half], a[:half, half:], a[half:, :half]
        _factor(corner)
        right[:] = dtrsm(1.0, corner, right, lower=1, diag=1)
        below[:] = dtrsm(1.0, corner, below, side=1)
        a[half:, half:] -= below @ right
        _factor(a[half:, half:])


def relative_residual(
    matrix: np.ndarray, lu: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """(L U - A) / (|L| |U|) at these ascending rows and columns, in float64 arithmetic."""
    # What underflow can add to each term, in the units of the bound.
    floor = SMALLEST_NORMAL / UNIT_ROUNDOFF * max(1.0, float(np.abs(matrix.diagonal()).max()))
    floor *= len(matrix)
    residual = np.empty((rows.size, columns.size), np.float32)
    uppers = [(part, _upper(lu, columns[part])) for part in _tiles(columns)]
    for down in _tiles(rows):
        lower = _lower(lu, rows[down])
        wide, sizes = lower.astype(np.float64), np.abs(lower)
        for across, upper in uppers:
            depth = min(lower.shape[1], len(upper))  # beyond it, one factor is all zeros
            error = wide[:, :depth] @ upper[:depth] - matrix[np.ix_(rows[down], columns[across])]
            scale = np.minimum(sizes[:, :depth] @ np.abs(upper[:depth]), LARGEST_FLOAT)
            residual[down, across] = error / (scale + floor)
    return residual


def _tiles(indices: np.ndarray) -> list[slice]:
    return [slice(start, start + RESIDUAL_TILE) for start in range(0, indices.size, RESIDUAL_TILE)]


def _lower(lu: np.ndarray, rows: np.ndarray) -> np.ndarray:
    depth = np.arange(rows[-1] + 1)
    return np.where(depth < rows[:, None], lu[rows, : depth.size], depth == rows[:, None])


def _upper(lu: np.ndarray, columns: np.ndarray) -> np.ndarray:
    depth = np.arange(columns[-1] + 1)
    return np.where(depth[:, None] <= columns, lu[: depth.size].take(columns, axis=1), 0)
