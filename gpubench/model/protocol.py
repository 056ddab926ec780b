"""How to measure."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from gpubench.model.errors import GpubenchError, unknown

CACHE_MODES = ("warm", "cold")
MAX_FIXED_SAMPLES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How each point is measured. Times are in seconds.

    timeout: how long one solve may take. By default 60, or more where the application
        expects a long solve.
    build_timeout: how long one build may take.
    cache: "warm" leaves the device's caches as they are; "cold" evicts them before each sample.
    samples: a fixed number of samples. By default sampling goes on until `noise` is met or
        `budget` is spent.
    repeats: independent repetitions of the whole sweep in fresh workers, along `repeat`.
    warmup: how long to solve before the first sample.
    noise: the target half-width of the 95% interval, as a fraction of the median.
    budget: how long to sample one point at most; a tenth of it is always spent.
    seed: the seed of generated inputs.
    debug: build without optimisation.
    fast_math: let the compiler relax floating-point rules.
    """

    timeout: float | None = None
    build_timeout: float = 300.0
    cache: str = "warm"
    samples: int | None = None
    repeats: int = 1
    warmup: float = 0.05
    noise: float = 0.01
    budget: float = 1.0
    seed: int = 0
    debug: bool = False
    fast_math: bool = False

    def __post_init__(self) -> None:
        if self.cache not in CACHE_MODES:
            raise unknown("cache mode", self.cache, CACHE_MODES)
        for name in ("timeout", "build_timeout", "noise", "budget"):
            self._settle(name, float, zero_allowed=False)
        self._settle("warmup", float, zero_allowed=True)
        self._settle("samples", int, zero_allowed=False)
        self._settle("repeats", int, zero_allowed=False)
        self._settle("seed", int, zero_allowed=True)
        for name in ("debug", "fast_math"):
            if not isinstance(getattr(self, name), bool):
                raise GpubenchError(f"{name}={getattr(self, name)!r} must be True or False.")
        if self.samples is not None and self.samples > MAX_FIXED_SAMPLES:
            raise GpubenchError(
                f"samples={self.samples} is over the limit of {MAX_FIXED_SAMPLES:,}. Ask for fewer."
            )

    def _settle(self, name: str, kind: type, *, zero_allowed: bool) -> None:
        """Check a number and store it as a plain one, so that equal protocols read the same."""
        value = getattr(self, name)
        if value is None and name in ("timeout", "samples"):
            return
        is_number = isinstance(value, Integral if kind is int else Real) and type(value) is not bool
        if not is_number or not math.isfinite(value) or value < 0 or not (value or zero_allowed):
            wanted = "a whole number" if kind is int else "a finite number"
            bound = "0 or more" if zero_allowed else "above 0"
            raise GpubenchError(f"{name}={value!r} cannot be used: give {wanted}, {bound}.")
        object.__setattr__(self, name, kind(value))
