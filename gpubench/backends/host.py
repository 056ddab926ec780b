"""What Linux says about the host's processor."""

import functools
from pathlib import Path

CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@functools.cache
def host_caches() -> tuple[tuple[str, int], ...]:
    """The data caches that one core sees, as (level, bytes); none where they are not listed."""
    try:
        found = [
            {name: (folder / name).read_text().strip() for name in ("level", "type", "size")}
            for folder in sorted(CACHES.glob("index*"))
        ]
    except OSError:
        return ()
    data = (cache for cache in found if cache["type"] != "Instruction")
    return tuple(
        (f"L{cache['level']}", int(cache["size"].removesuffix("K")) << 10) for cache in data
    )
