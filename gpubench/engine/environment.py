"""What a worker is started with: its environment, its cores and the cards that it may see."""

import contextlib
import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from gpubench.backends.base import all_backends
from gpubench.backends.opencl import pocl
from gpubench.core.cores import (
    DASKS_TRIMMING,
    POCL_VARIABLES,
    POOL_PREFIXES,
    POOL_VARIABLES,
    core_count,
    has_quota,
    usable_cores,
    variables_with,
)

IN_WORKER = "GPUBENCH_WORKER"
SHARED = "shared"
# Dask sets these for its workers: one thread to a pool, and a heap that is trimmed eagerly.
CLIENTS_PREFIXES = (*POOL_PREFIXES, "MALLOC_")

# In a Dask worker, the client's values of those, so that a function runs as it would there.
from_the_client: ContextVar[Mapping[str, str] | None] = ContextVar("client", default=None)


@dataclass(frozen=True)
class WorkerSettings:
    """What libraries read only once, so that other settings take another worker.

    threads: the size of thread pools.
    cores: those that it is pinned to.
    workload: the token of the function or program that has the worker to itself, or `SHARED`.
    folder: where that is built.
    cards: the variables that say which cards it may see.
    log: for a worker that is observed, the file that says what it uses.
    project: the variables of the version of a project that it runs.
    """

    threads: int | None = None
    cores: tuple[int, ...] = ()
    workload: str = ""
    folder: str = ""
    cards: tuple[tuple[str, str], ...] = ()
    log: str = ""
    project: tuple[tuple[str, str], ...] = ()

    @property
    def is_reusable(self) -> bool:
        """Whether a worker with these may serve later calls."""
        return self == DEFAULT_SETTINGS or self.workload == SHARED

    @property
    def hides_all_cards(self) -> bool:
        return {shown for _, shown in self.cards} == {""}

    def variables(self) -> dict[str, str]:
        found: dict[str, str] = {}
        if self.threads:
            found |= dict.fromkeys((*POOL_VARIABLES, *POCL_VARIABLES), str(self.threads))
        if self.cores:  # PoCL pins thread i to core i, whichever cores it was given
            found["POCL_AFFINITY"] = str(int(self.cores == tuple(range(len(self.cores)))))
        return found | dict(self.cards)

    def pin(self) -> None:
        """Pin every thread of this process: importing numpy has started some."""
        for task in Path("/proc/self/task").iterdir() if self.cores else ():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), self.cores)


DEFAULT_SETTINGS = WorkerSettings()


def inherited(settings: WorkerSettings = DEFAULT_SETTINGS) -> tuple[dict[str, str], str, list[int]]:
    """The environment, working folder and cores that a worker started now would get."""
    search_path = os.pathsep.join(str(entry) or "." for entry in sys.path)
    # pyopencl's own cache would hide builds, and fails in a read-only home.
    own = {"PYTHONPATH": search_path, "PYOPENCL_NO_CACHE": "1", IN_WORKER: "1"}
    dropped, imposed = {DASKS_TRIMMING}, from_the_client.get()
    if imposed is not None:
        dropped |= set(variables_with(CLIENTS_PREFIXES))
    variables = dict(pair for pair in os.environ.items() if pair not in dropped)
    variables |= dict(pair for pair in (imposed or {}).items() if pair != DASKS_TRIMMING)
    variables |= dict(settings.project)
    if has_quota():  # thread pools count the cores, and would spend it in the first moments
        variables = dict.fromkeys((*POOL_VARIABLES, *POCL_VARIABLES), str(core_count())) | variables
    if settings.workload:  # JAX would take three quarters of a card, in every process
        variables.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A user's program keeps its own C++ library, and must not take PoCL for the GPU that it is on.
    if not settings.workload or settings.hides_all_cards:
        own |= pocl.variables(variables, preload=not settings.workload)
    return variables | own | settings.variables(), os.path.realpath("."), usable_cores()


def driver_settings() -> tuple[tuple[str, str], ...]:
    """The variables that can change which devices there are, or how they run."""
    return variables_with(tuple(p for backend in all_backends() for p in backend.variable_prefixes))
