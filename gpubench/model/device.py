"""What is known about a device without holding it open."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Device:
    """One device as one driver shows it. Sizes are in bytes.

    `name` labels results and is unique on a machine. `physical` is shared by all drivers of one
    chip. `features` may hold "fp64", "ptx" (inline PTX), "dp4a", "mma_int8", "streams" and
    "graphs". `caches` lists the data caches that are known, as (level, bytes). `kind` is "gpu",
    "cpu" or "accelerator". In `gb.devices()`, `problem` says why a device cannot run kernels.
    """

    id: str
    name: str
    kind: str
    backend: str
    driver: str = field(repr=False)
    physical: str = field(repr=False)
    compute_units: int = field(repr=False)
    memory: int = field(repr=False)
    max_allocation: int = field(repr=False)
    local_memory: int = field(repr=False)
    cache_size: int = field(repr=False)
    max_group_size: int = field(repr=False)
    max_group_shape: tuple[int, ...] = field(repr=False)
    features: frozenset[str] = field(default=frozenset(), repr=False)
    dynamic_local_memory: int = field(default=0, repr=False)  # CUDA's higher limit for a `Local`
    caches: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    problem: str = field(default="", repr=False, compare=False)
