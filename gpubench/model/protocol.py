"""How to measure."""

import json
import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real

from gpubench.model.errors import GpubenchError, unknown
from gpubench.model.simulation import Simulation

CACHE_MODES = ("warm", "cold")
MAX_FIXED_SAMPLES = 1_000_000
# Written only when set, so that results and journals that lack them still match.
OPTIONAL = ("pin", "simulation")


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
    pin: keep a CPU workload on the first `threads` cores.
    simulation: a `Simulation`, for the `aiwc_` and `simulated_` metrics.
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
    pin: bool = False
    simulation: Simulation | None = None

    def __post_init__(self) -> None:
        if self.cache not in CACHE_MODES:
            raise unknown("cache mode", self.cache, CACHE_MODES)
        for name in ("timeout", "build_timeout", "noise", "budget"):
            self._settle(name, float, zero_allowed=False)
        self._settle("warmup", float, zero_allowed=True)
        self._settle("samples", int, zero_allowed=False)
        self._settle("repeats", int, zero_allowed=False)
        self._settle("seed", int, zero_allowed=True)
        for name in ("debug", "fast_math", "pin"):
            if not isinstance(getattr(self, name), bool):
                raise GpubenchError(f"{name}={getattr(self, name)!r} must be True or False.")
        if not isinstance(self.simulation, Simulation | None):
            raise GpubenchError(f"simulation={self.simulation!r} must be a gb.Simulation(...).")
        if self.samples is not None and self.samples > MAX_FIXED_SAMPLES:
            raise GpubenchError(
                f"samples={self.samples} is over the limit of {MAX_FIXED_SAMPLES:,}. Ask for fewer."
            )

    def to_json(self) -> str:
        """As in a Dataset's `protocol`."""
        fields = asdict(self)
        return json.dumps(
            {n: v for n, v in fields.items() if n not in OPTIONAL or getattr(self, n)}
        )

    @classmethod
    def from_json(cls, text: str) -> "Protocol":
        try:
            fields = json.loads(text)
            simulation = fields.pop("simulation", None)
            return cls(**fields, simulation=Simulation(**simulation) if simulation else None)
        except (ValueError, TypeError, AttributeError) as error:
            raise GpubenchError(f"{text!r} does not describe a protocol: {error}.") from error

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
