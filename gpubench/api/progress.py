"""The progress bar of notebooks and terminals."""

import sys
from collections.abc import Callable
from typing import Any

from gpubench.engine.job import Job


def observer_for(progress: Any, total: int) -> Callable[[Job], None]:
    if callable(progress):
        return progress
    if progress is None:
        progress = "ipykernel" in sys.modules or sys.stderr.isatty()
    if not progress:
        return lambda job: None
    from tqdm.auto import tqdm

    # Made here, in the caller's thread, so that it stays in the caller's cell.
    bar = tqdm(total=total, unit="point")

    def update(job: Job) -> None:
        done, bar.total = job.progress
        bar.set_postfix_str(job.activity, refresh=bool(job.activity))
        bar.update(done - bar.n)
        if not job.running:
            bar.close()

    return update
