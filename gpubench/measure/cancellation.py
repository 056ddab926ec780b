"""The error to allow an element that is small because its terms cancel."""

from functools import cached_property

import numpy as np

from gpubench.measure.sensitivity import Sensitivity
from gpubench.measure.tolerance import CHUNK, Precision, quantile, sample_of, sizes_of, widened

# A few terms that cancel may be off by this share of rtol; at 32 bits that is 16 roundings.
SHARE_FOR_FEW_TERMS = 0.02
# Constants that cancel are of order one, and leave no more noise than this in any type.
LARGEST_CONSTANT, MOST_NOISE = 16, 1e-3
# A shorter row may hold only small values by chance.
SHORTEST_LINE = 16
# An error of this share of the results and the inputs is not worth running the reference for.
GROSS = 0.1
# No later estimate of the terms will explain an error that is this many times its allowance.
HOPELESS = 1e4
# Powers of two run from 2**-1074 up.
LOWEST_EXPONENT, EXPONENTS = -1074, 2100
# Magnitudes are apart if values spread evenly about zero leave such a gap once in 2**this times.
GAP = 12
# So many values may lie far below all the others.
BY_CHANCE = 3


class Cancellation:
    """Absolute tolerances for one part of a reference, whose values are `wanted`.

    part: the output's name and the path within it.
    """

    def __init__(
        self,
        wanted: np.ndarray,
        rtol: float,
        precision: Precision,
        sensitivity: Sensitivity,
        part: tuple[str, str],
    ) -> None:
        self._array, self._rtol, self._eps = wanted, rtol, precision.eps
        self._sensitivity, self._part = sensitivity, part

    @cached_property
    def _wanted(self) -> np.ndarray:
        return self._array.ravel()

    @property
    def _magnitudes(self) -> "Magnitudes":
        kept, key = self._sensitivity.kept, (Magnitudes, self._part, self._array.size)
        if key not in kept:
            kept[key] = Magnitudes(self._wanted)
        return kept[key]

    @cached_property
    def _large(self) -> float:
        return quantile(sample_of(self._wanted), 0.9)

    def atol(self, indices: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """For the elements at flat `indices`, with no more work than their errors call for."""
        rtol, values = self._rtol, widened(self._wanted[indices])
        needed = np.abs(errors) - rtol * np.abs(values)
        atol = rtol * self._magnitudes.scale(np.abs(values))
        if (needed <= atol).all() or self._is_gross(needed.max()):
            return atol
        # Where every element cancels, as in a Laplacian, rtol of the terms would hide the result.
        terms_each = max(1, self._sensitivity.longest_input / self._wanted.size)
        few = min(rtol, max(rtol * SHARE_FOR_FEW_TERMS * terms_each**0.5, 3 * self._eps))
        for estimate in self._sensitivity.estimates(*self._part):
            terms = np.where(indices < estimate.size, estimate.take(indices, mode="clip"), 0)
            atol = np.maximum(atol, np.maximum(few * terms, rtol * terms.clip(max=self._large)))
            if (needed <= atol).all() or np.mean(needed > HOPELESS * atol) > 0.5:
                break
        if (left := needed > atol).any() and (size := _reach_of_noise(values, errors, left)):
            constant = min(self._magnitudes.top(size), LARGEST_CONSTANT)
            noise = min(rtol, self._eps) * self._largest_in_line(indices).clip(max=constant)
            return np.maximum(atol, noise.clip(max=MOST_NOISE))
        return atol

    def _largest_in_line(self, indices: np.ndarray) -> np.ndarray:
        """A bound on the values in each element's row, or in its column if those are smaller."""
        sizes, bounds = np.abs(self._array), np.full(indices.shape, np.inf)
        for axis in (axis for axis, length in enumerate(sizes.shape) if length >= SHORTEST_LINE):
            peaks = np.broadcast_to(np.fmax.reduce(sizes, axis, keepdims=True), sizes.shape)
            bounds = np.fmin(bounds, 2 * widened(peaks.flat[indices]))
        return bounds

    def _is_gross(self, error: float) -> bool:
        """Whether it rivals the results and the inputs, and no sum of products explains it."""
        largest, count = self._sensitivity.largest_input, self._sensitivity.longest_input
        products = self._rtol * count**0.5 * max(largest, largest * largest)
        return error > max(GROSS * self._large, GROSS * largest, products)


class Magnitudes:
    """The sizes of a reference's values, counted by powers of two and grouped at wide gaps.

    Sums that cancel spread evenly about zero, so the more values are as small as a given one, the
    less likely it is that cancellation made them so. That gives each a scale which sentinels,
    columns of other scales and a wide range do not raise.
    """

    def __init__(self, wanted: np.ndarray) -> None:
        sample = sizes_of(sample_of(wanted))
        largest = sample.max(initial=0)
        is_repeated = np.count_nonzero(sample == largest) > 1
        counts = np.zeros(EXPONENTS, np.int64)
        for start in range(0, wanted.size, CHUNK):
            sizes = sizes_of(wanted[start : start + CHUNK])
            sizes = sizes[sizes != largest] if is_repeated else sizes  # it may be a sentinel
            counts += np.bincount(_exponents(sizes), minlength=EXPONENTS)
        self._scales, self._occurring = np.zeros(EXPONENTS), np.flatnonzero(counts)
        groups, median = _groups(counts), quantile(sample, 0.5)
        for group in groups:
            sizes, below = np.ldexp(0.5, group + LOWEST_EXPONENT), counts[group].cumsum()
            spreads = sizes * (below[-1] / below)
            for _ in range(3):  # values far beyond a spread are no part of it
                spreads = sizes * (below[np.searchsorted(sizes, 4 * spreads, "right") - 1] / below)
            self._scales[group] = np.minimum.accumulate(spreads[::-1])[::-1].clip(max=median)
        # If the values thin out towards zero, then zeros and the last few are there by chance.
        first = min(int(np.searchsorted(counts.cumsum(), BY_CHANCE, "right")), EXPONENTS - 1)
        if self._scales[first] >= np.ldexp(2.0, first + LOWEST_EXPONENT):
            self._scales[:first] = self._scales[first]
        else:
            self._scales[0] = min(1, self._scales[groups[0][0]] if groups else largest)

    def scale(self, sizes: np.ndarray) -> np.ndarray:
        """For values of these sizes, the size that their terms are likely to have."""
        return self._scales[np.where(sizes > 0, _exponents(sizes), 0)]

    def top(self, size: float) -> float:
        """A bound on the values that can be reached from this one without a very wide gap."""
        top = int(_exponents(np.array(size)))
        for exponent in self._occurring[self._occurring > top]:
            top = exponent if exponent - top <= GAP else top
        return np.ldexp(1.0, top + LOWEST_EXPONENT)


def _reach_of_noise(values: np.ndarray, errors: np.ndarray, left: np.ndarray) -> float:
    """If the errors that are `left` look like rounding, the largest value that has such an error.

    A constant that cancels, as in 1 + tanh(x), shows in no input. It leaves errors of one size in
    both directions, also in values that they do not swamp. A tail that is dropped, scaled or
    shifted does not.
    """
    is_large = np.abs(errors) > np.abs(errors[left]).max() / 8
    values, errors = values[is_large], errors[is_large]
    survivors = np.abs(values[np.abs(errors) < np.abs(values) / 2])
    directions = (errors.real, errors.real * np.sign(values.real))
    is_noise = all(each.min() < 0 < each.max() for each in directions)
    return survivors.max() if is_noise and survivors.size > np.count_nonzero(left) / 16 else 0.0


def _groups(counts: np.ndarray) -> list[np.ndarray]:
    """The exponents that occur, in rising order, split at gaps that chance does not explain."""
    groups: list[list[int]] = []
    members = 0
    for exponent in np.flatnonzero(counts).tolist():
        if not groups or (exponent - groups[-1][-1] - 1) * members >= GAP:
            groups.append([])
            members = 0
        groups[-1].append(exponent)
        members += counts[exponent]
    return list(map(np.array, groups))


def _exponents(sizes: np.ndarray) -> np.ndarray:
    return np.clip(np.frexp(sizes)[1] - LOWEST_EXPONENT, 0, EXPONENTS - 1)
