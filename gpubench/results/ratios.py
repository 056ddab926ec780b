"""The ratio of two points' times, with an interval that holds under drift, and its verdict.

Everything here works on plain numbers, and in logarithms. `comparison.py` reads them from results.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from gpubench.core.protocol import FEWEST_ROUNDS
from gpubench.core.record import Estimate
from gpubench.core.rounds import LEAST_HALF_WIDTH

ERROR_RATE = 0.05
# For a whole sweep that is measured until it is decided, however often it is looked at.
SEQUENTIAL_ERROR_RATE = 0.02
# Of the turns' ratios, this share is set aside at each end: a disturbance can hit one side alone.
TRIMMED = 0.2
# The best calibration shows what slowed even the fastest sample. The usual one gets this weight,
# since a long solve cannot slip between other programs as the calibration can.
USUAL_CALIBRATION = 0.25
# A solve can suffer this many times as much as the calibration does.
SENSITIVITY = 1.5
# Where neither side has rounds or repeats, nothing shows how runs differ. These half-widths were
# enough between single rounds on an H100, and on a shared virtual CPU.
ASSUMED_ON_GPU, ASSUMED = 0.045, 0.4
# A change as large as the threshold would otherwise be called only half of the time.
NEAR_THRESHOLD = 0.8


class Reading(NamedTuple):
    """A round or a repeat of one point: the logarithms of three times, and when it was taken.

    process_bias: as in `Record`, where other readings share its process.
    """

    median: float
    fastest: float
    calibration: float
    moment: float
    process_bias: float = 0.0


class Timings(NamedTuple):
    """A point's rounds, repeat by repeat; its `time`; and its own interval's half-width, or NaN."""

    repeats: list[list[Reading]]
    time: float
    half_width: float
    on_gpu: bool

    @property
    def rounds(self) -> list[Reading]:
        """Each repeat has a fresh process, so together they have less bias."""
        found = (each for repeat in self.repeats for each in repeat)
        shrunk = math.sqrt(len(self.repeats))
        return [each._replace(process_bias=each.process_bias / shrunk) for each in found]

    @property
    def by_repeat(self) -> list[Reading]:
        return [
            Reading(
                statistics.median(each.median for each in repeat),
                min(each.fastest for each in repeat),
                min(each.calibration for each in repeat),
                repeat[0].moment,
            )
            for repeat in self.repeats
        ]


class Turn(NamedTuple):
    """New over old, in logarithms, for two readings with no other between them."""

    median: float
    fastest: float
    process_bias: float = 0.0


def turns(old: Sequence[Reading], new: Sequence[Reading]) -> list[Turn]:
    """The turns that two points took on one device; none if they are too few to count."""
    tagged = [(each.moment, side, each) for side, of in ((-1, old), (1, new)) for each in of]
    if any(math.isnan(moment) for moment, _, _ in tagged):
        return []
    tagged.sort()
    found = []
    while len(tagged) > 1:  # from the end, since a journal may hold older rounds of one side
        _, side, last = tagged.pop()
        if tagged[-1][1] != side:
            other = tagged.pop()[2]
            changes = side * (last.median - other.median), side * (last.fastest - other.fastest)
            found.append(Turn(*changes, math.hypot(last.process_bias, other.process_bias)))
    # Runs that alternate touch at their ends, but their rounds did not take turns.
    is_enough = len(found) >= FEWEST_ROUNDS and 2 * len(found) > min(len(old), len(new))
    return found if is_enough else []


def ratio_in_turns(found: Sequence[Turn], points: int = 0) -> Estimate:
    """Drift cancels within a turn, so the turns are independent, and a t-interval holds.

    On a busy machine the fastest samples scatter far less than the medians. Where the two agree,
    their width is used if it is narrower, laid around both.

    points: if the number of turns depended on what they showed, how many points were measured so.
        The error rate is then shared out among those, and among all possible numbers of turns.
    """
    count, error_rate = len(found), ERROR_RATE
    if points:  # 2 / (n (n - 1)) adds up to 1 from n = 3
        error_rate = SEQUENTIAL_ERROR_RATE / points * 2 / (count * (count - 1))
    medians, fastest, biases = zip(*found, strict=True)
    (mean, width), (quick, quick_width) = (_trimmed(v, error_rate / 2) for v in (medians, fastest))
    width, quick_width = (math.hypot(each, min(biases)) for each in (width, quick_width))
    median = statistics.median(medians)
    ends = [(min(median, mean - width), max(median, mean + width))]
    if abs(quick - mean) <= width:
        ends.append((min(median, quick) - quick_width, max(median, quick) + quick_width))
    return _in_ratios(median, *min(ends, key=lambda end: end[1] - end[0]))


def _trimmed(values: Sequence[float], error_rate: float) -> tuple[float, float]:
    """The trimmed mean, and the half-width of its interval by Yuen's standard error."""
    cut = int(TRIMMED * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = _deviation(winsorised) * math.sqrt((len(values) - 1) / (len(kept) * (len(kept) - 1)))
    return statistics.fmean(kept), _student(len(kept) - 1, error_rate) * error


def ratio_of_runs(old: Timings, new: Timings, *, calibrated_alike: bool) -> Estimate:
    """For separate runs, between which the machine may have changed.

    Other programs only add time, so the fastest samples move least, and give the width. It is laid
    around three ratios: of the medians, of the fastest samples, and that less the machine's change.
    """
    typical = math.log(new.time / old.time)
    sides = [s.by_repeat if len(s.repeats) >= FEWEST_ROUNDS else s.rounds for s in (old, new)]
    before, after = (min(each.fastest for each in side) for side in sides)
    centres = [typical, after - before]
    if calibrated_alike and not math.isnan(change := machine_change(old, new)):
        centres.append(after - before - SENSITIVITY * change)
    measured = [_half_width(side) for side in sides]
    known = [width for width in measured if width]
    assumed = max(known, default=ASSUMED_ON_GPU if old.on_gpu and new.on_gpu else ASSUMED)
    own = (max(assumed, side.half_width) for side in (old, new))
    width = math.hypot(*(found or other for found, other in zip(measured, own, strict=True)))
    return _in_ratios(typical, min(centres) - width, max(centres) + width)


def _half_width(readings: Sequence[Reading]) -> float | None:
    """Like a point's own interval, it is not narrowed by their number."""
    if len(readings) < FEWEST_ROUNDS:
        return None
    spread = _deviation([each.fastest for each in readings])
    least = max(LEAST_HALF_WIDTH, readings[0].process_bias)
    return max(least, _student(2 * len(readings) - 2, ERROR_RATE) * spread)


def machine_change(old: Timings, new: Timings) -> float:
    """How much longer the fixed calibration took beside the new point; NaN if one has none."""
    levels = []
    for side in (old, new):
        found = [each.calibration for each in side.rounds]
        if any(map(math.isnan, found)):
            return math.nan
        levels.append(min(found) + USUAL_CALIBRATION * (statistics.median(found) - min(found)))
    return levels[1] - levels[0]


def verdict_of(ratio: Estimate, threshold: float) -> str:
    """A change is called only if it is both significant and large enough to matter."""
    if 1 / (1 + threshold) <= ratio.low and ratio.high <= 1 + threshold:
        return "same"
    bound = 1 + NEAR_THRESHOLD * threshold
    if ratio.low > 1 and ratio.median > bound:
        return "slower"
    return "faster" if ratio.high < 1 and ratio.median < 1 / bound else "ambiguous"


def is_decided(ratio: Estimate, threshold: float) -> bool:
    """Whether the whole interval lies on one side of the threshold."""
    is_beyond = ratio.low > 1 + threshold or ratio.high < 1 / (1 + threshold)
    return is_beyond or verdict_of(ratio, threshold) == "same"


def _in_ratios(*logarithms: float) -> Estimate:
    return Estimate(*(math.exp(min(each, 700)) for each in logarithms))  # more would overflow


def _deviation(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)  # `statistics.stdev` is exact, and a hundred times slower
    return math.sqrt(sum((each - mean) ** 2 for each in values) / (len(values) - 1))


@functools.lru_cache(maxsize=64)
def _student(freedom: int, error_rate: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, error_rate / 2))
