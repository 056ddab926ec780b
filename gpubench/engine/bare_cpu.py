"""The CPU as a device, on a machine where no driver offers it."""

import functools
import platform
import re
from pathlib import Path

import psutil

from gpubench.backends.host import host_caches
from gpubench.model.device import Device
from gpubench.model.hosted import HOST
from gpubench.model.threads import cpu_label, usable_cores

CPU_INFO = Path("/proc/cpuinfo")


@functools.cache
def _model_name() -> str:
    listing = CPU_INFO.read_text() if CPU_INFO.exists() else ""
    model = re.search(r"^model name\s*:(.+)", listing, re.MULTILINE)
    return " ".join(model[1].split()) if model else f"{platform.machine()} CPU"


def bare_cpu() -> Device:
    memory = psutil.virtual_memory().total
    return Device(
        id=HOST,
        name=cpu_label(_model_name()),
        kind="cpu",
        backend=HOST,
        driver="",
        physical="cpu",
        compute_units=len(usable_cores()),
        memory=memory,
        max_allocation=memory,
        local_memory=0,
        cache_size=max((size for _, size in host_caches()), default=0),
        max_group_size=1,
        max_group_shape=(1,),
        caches=host_caches(),
    )
