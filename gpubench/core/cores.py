"""A CPU's cores: how many a workload gets through `threads`, and the variables that set that."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from gpubench.core.device import Device
from gpubench.core.parameters import Parameter

THREADS = Parameter("threads", "CPU threads to run on")
POOL_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS", "RAYON_NUM_THREADS"),
)
POOL_PREFIXES = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "MKL_", "NUMBA_", *POOL_VARIABLES)
# A Dask `LocalCluster` leaves this in the process that made it, and sets the pools to one thread.
# Under it, numpy's temporaries are mapped afresh at each call, which can add half to their time.
DASKS_TRIMMING = ("MALLOC_TRIM_THRESHOLD_", "65536")
# The second is PoCL 3's name for the first.
POCL_VARIABLES = ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT")
TOPOLOGY = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
MEMBERSHIPS, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
SHARE = re.compile(r" \((quota of )?[\d.]+ of \d+ cores\)$")


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cpu_quota() -> float:
    """How many cores' time this process's control groups allow it, as `docker --cpus` sets."""
    quota = math.inf
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller, and two files in place of one.
        root = CONTROL_GROUPS / "cpu" if controllers else CONTROL_GROUPS
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for group in (Path(f".{path}"), *Path(f".{path}").parents):
            with suppress(OSError, ValueError):  # no such group here, or its quota is "max"
                texts = " ".join((root / group / name).read_text() for name in names)
                allowed, period = map(int, texts.split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota


def has_quota() -> bool:
    return cpu_quota() < len(usable_cores())


def core_count() -> int:
    """How many threads can run without a pause. With more, a quota stops them all now and then."""
    return max(1, int(min(len(usable_cores()), cpu_quota())))


def is_confined() -> bool:
    """Whether this process may use only part of the CPU, as in a batch job or a container."""
    return len(usable_cores()) < (os.cpu_count() or 1) or has_quota()


def cpu_label(name: str) -> str:
    """Part of a CPU is another device than all of it, so their times must not share a name."""
    share = f"quota of {cpu_quota():g}" if has_quota() else len(usable_cores())
    return f"{name} ({share} of {os.cpu_count()} cores)" if is_confined() else name


def first_cores(count: int | None) -> tuple[int, ...]:
    """A core's second hardware thread is taken only once every core has one."""
    seen: list[str] = []

    def turn(core: int) -> int:
        path = Path(TOPOLOGY.format(core))
        seen.append(path.read_text() if path.exists() else str(core))
        return seen.count(seen[-1])

    return tuple(sorted(sorted(usable_cores(), key=turn)[:count]))


def threads_objection(threads: int | None, device: Device) -> str | None:
    if threads is None:
        return None
    if device.kind != "cpu":
        return (
            f"threads={threads} sets a CPU's cores, but {device.name} is a {device.kind.upper()}. "
            "Use device='cpu', or give a parameter that means something else another name."
        )
    if threads > (cores := core_count()):
        return f"threads={threads} is more than the {cores} cores that this process may use."
    return None


def variables_with(prefixes: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """The environment's variables that start so, in order, less those that only move a cache."""
    names = (name for name in os.environ if name.startswith(prefixes) and "CACHE" not in name)
    return tuple((name, os.environ[name]) for name in sorted(names))


def pool_settings() -> tuple[tuple[str, str], ...]:
    """The variables that change how functions and programs use the cores."""
    return variables_with(POOL_PREFIXES)


def dasks_settings() -> list[str]:
    """The limits that a `LocalCluster` seems to have left here. They could be the user's own."""
    if DASKS_TRIMMING not in os.environ.items():
        return []
    return [f"{name}=1" for name in POOL_VARIABLES if os.environ.get(name) == "1"]
