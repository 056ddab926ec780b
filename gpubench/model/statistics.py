"""The median of timing samples, with an interval that allows for drift."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# The lowest and highest of six independent medians miss the true one with chance 2 / 2**6.
BATCHES = 6
# Student's t at 97.5% by sample count, for runs too short to batch.
T_QUANTILES = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}
Z_95 = 1.96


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
    around a value that the next second contradicts. This one is never narrower than the range of
    the medians of six consecutive stretches. One sample has no interval.
    """
    count = len(samples)
    if count < 2:
        return Estimate(*samples)
    median = statistics.median(samples)
    if count < BATCHES:
        centre, spread = (
            statistics.geometric_mean(samples),
            statistics.stdev(map(math.log, samples)),
        )
        factor = math.exp(T_QUANTILES[count] * spread / math.sqrt(count))
        return Estimate(median, min(centre / factor, *samples), max(centre * factor, *samples))
    edges = [count * batch // BATCHES for batch in range(BATCHES + 1)]
    medians = [statistics.median(samples[a:b]) for a, b in itertools.pairwise(edges)]
    ordered = sorted(samples)
    rank = max(0, math.floor((count - Z_95 * math.sqrt(count)) / 2) - 1)
    return Estimate(median, min(ordered[rank], *medians), max(ordered[-1 - rank], *medians))
