"""The host back end: the processor as functions and programs use it, with no driver."""

import functools
import platform
import re
from pathlib import Path

from gpubench.backends.base import Backend
from gpubench.core.cores import core_count, cpu_label
from gpubench.core.device import HOST, Device

CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
CPU_INFO = Path("/proc/cpuinfo")


class Host(Backend):
    """It builds no kernels, and so lists no device. `bare_cpu` serves where no other lists one."""

    name = HOST
    languages = ()


BACKEND = Host()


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


@functools.cache
def _model_name() -> str:
    listing = CPU_INFO.read_text() if CPU_INFO.exists() else ""
    model = re.search(r"^model name\s*:(.+)", listing, re.MULTILINE)
    return " ".join(model[1].split()) if model else f"{platform.machine()} CPU"


def bare_cpu() -> Device:
    """The processor as the operating system describes it."""
    import psutil  # every worker imports this module, and few need it

    memory = psutil.virtual_memory().total
    return Device(
        id=HOST,
        name=cpu_label(_model_name()),
        kind="cpu",
        backend=HOST,
        driver="",
        physical="cpu",
        compute_units=core_count(),
        memory=memory,
        max_allocation=memory,
        local_memory=0,
        cache_size=max((size for _, size in host_caches()), default=0),
        max_group_size=1,
        max_group_shape=(1,),
        caches=host_caches(),
    )
