"""Which commit of which repository a workload comes from."""

import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from gpubench.core import git
from gpubench.core.errors import GpubenchError
from gpubench.core.fingerprint import INSTALLED
from gpubench.workloads.base import Workload


def note_commits(workloads: Iterable[Workload]) -> None:
    """Set each one's `commit` and `dirty`. They stay empty where git has no answer."""
    state = functools.cache(git.state)
    for workload in workloads:
        if (checkout := workload.checkout) and checkout.is_copy:
            workload.assign(commit=checkout.commit, dirty=checkout.dirty)
            continue
        with contextlib.suppress(GpubenchError, OSError):
            places = [os.path.realpath(each) for each in _places(workload)]
            own = [Path(each) for each in places if not each.startswith(INSTALLED)]
            if repository := next(filter(None, map(git.repository_of, own)), None):
                files = (p for p in own if p.is_file() and git.repository_of(p) == repository)
                commit, dirty = state(repository, tuple(sorted(set(files))))
                workload.assign(commit=commit, dirty=dirty)


def _places(workload: Workload) -> list[Path]:
    """A library's function with no code of the user's belongs to the working folder."""
    return [*filter(None, [workload.defined_in]), *workload.places()] or [Path()]
