"""How to simulate."""

from dataclasses import dataclass
from numbers import Integral

from gpubench.model.errors import GpubenchError

# The simulator reads its settings as 32-bit numbers.
MOST_SAMPLED = 1_000_000_000


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """Settings of the simulator's passes. By default all of a solve is simulated.

    groups: simulate at most this many work-groups of each launch.
    launches: simulate at most this many launches of each kernel.

    Where either leaves something out, the results are estimates, and are flagged as such.
    """

    groups: int | None = None
    launches: int | None = None

    def __post_init__(self) -> None:
        for name in ("groups", "launches"):
            self._settle_sample(name)

    def _settle_sample(self, name: str) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if (
            not isinstance(value, Integral)
            or isinstance(value, bool)
            or not 0 < int(value) <= MOST_SAMPLED
        ):
            raise GpubenchError(
                f"{name}={value!r} cannot be used: give a whole number from 1 to "
                f"{MOST_SAMPLED:,}, or None to simulate them all."
            )
        object.__setattr__(self, name, int(value))
