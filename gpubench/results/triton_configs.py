"""The winners of a search as `triton.Config`s, for the user's own `triton.autotune`."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from gpubench.core import triton_objects
from gpubench.core.errors import GpubenchError
from gpubench.core.record import TRITON_PARAMETERS
from gpubench.core.saved_parameters import from_json
from gpubench.results import ranking
from gpubench.results.layout import to_trials
from gpubench.results.tables import commonest_failure


def triton_configs(
    ds: xr.Dataset, by: str | Sequence[str] | None = None, metric: str | None = None
) -> dict[Any, Any]:
    """Only points that launched a Triton kernel compete, so a library beside them never wins."""
    trials = to_trials(ds)
    if TRITON_PARAMETERS not in trials:
        why = "Use ds.gb.best()." if (trials["status"] == "ok").any() else commonest_failure(trials)
        raise GpubenchError(f"No point that is ok launched a Triton kernel. {why}")
    trials = trials.isel(
        trial=((trials[TRITON_PARAMETERS] != "") | (trials["status"] != "ok")).values
    )
    problem = list(from_json(trials["problem"].values[0]))
    if by is None:
        by = problem[0] if len(problem) == 1 else problem
    winners = ranking.best(trials.drop_vars("tied", errors="ignore"), by, metric)  # any will do
    noted = {name for text in set(trials[TRITON_PARAMETERS].values) for name in text.split()}

    def config(winner: dict[str, Any]) -> Any:
        names = (noted | triton_objects.OPTIONS.keys()) - set(problem)
        given = triton_objects.given(winner)
        return triton_objects.config_of({n: value for n, value in given.items() if n in names})

    return {key: config(winner) for key, winner in (winners if by else {(): winners}).items()}
