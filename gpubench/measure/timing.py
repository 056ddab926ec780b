"""One reading of a timer."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Timing:
    """Seconds for one solve. `fault` says why to disbelieve them."""

    time: float
    span: float
    timer: str
    kernel_times: Mapping[str, float] = field(default_factory=dict)
    launches: Mapping[str, int] = field(default_factory=dict)
    fault: str | None = None
