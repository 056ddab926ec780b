"""The median of timing samples, with an interval that allows for drift."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BATCHES = 6
# Student's t at 97.5%, by the number of batches.
T_QUANTILES = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571}


class Estimate(NamedTuple):
    """A median and its 95% interval."""

    median: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def noise(self) -> float:
        """Half the interval's width, as a fraction of the median."""
        return (self.high - self.low) / (2 * self.median)


def estimate(samples: Sequence[float]) -> Estimate:
    """Summarise positive samples, given in the order in which they were taken.

    Neighbouring samples share the machine's state, so the textbook interval shrinks to nothing
    around a value that the next second contradicts. This one rests on the medians of consecutive
    stretches, and is not narrowed by their number: under drift, a whole run is no more certain
    than one stretch of it. One sample has no interval.
    """
    count = len(samples)
    if count < 2:
        return Estimate(*samples)
    batches = min(count, BATCHES)
    edges = [count * batch // batches for batch in range(batches + 1)]
    medians = [statistics.median(samples[a:b]) for a, b in itertools.pairwise(edges)]
    factor = math.exp(T_QUANTILES[batches] * float(np.log(medians).std(ddof=1)))
    median = statistics.median(samples)
    return Estimate(median, min(median / factor, *medians), max(median * factor, *medians))
