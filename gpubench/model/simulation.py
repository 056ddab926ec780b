"""How to simulate."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """Settings of the simulator's passes."""
