"""Which configuration won."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from gpubench.model.errors import GpubenchError, unknown
from gpubench.model.labels import NOT_APPLICABLE, from_json
from gpubench.model.status import Status
from gpubench.results import schema
from gpubench.results.findings import commonest_failure
from gpubench.results.tables import table


def best(
    ds: xr.Dataset, by: str | Sequence[str] | None = None, metric: str | None = None
) -> dict[Any, Any]:
    """The winning parameters; with `by`, a dict of them keyed by those labels' values."""
    metric = metric or "time"
    names = [by] if isinstance(by, str) else list(by or ())
    rows = table(ds, [metric], pooled=True, extra=["parameters"])
    for name in names:
        if name not in schema.label_names(ds) or name not in rows:
            raise unknown("label", name, schema.label_names(ds))
    rows = rows[rows["status"] == Status.OK.value]
    if rows.empty:
        raise GpubenchError(f"No point is ok, so none is best. {commonest_failure(ds)}")
    if rows[metric].isna().all():
        raise GpubenchError(f"No point has a value of {metric}. Rank by another metric.")
    descending = ds[metric].attrs.get("better") == "higher"
    rows = rows.dropna(subset=metric)
    if not names:
        return _winner(ds, rows, metric, descending, names)
    groups = rows.groupby(by if isinstance(by, str) else names, sort=False)
    return {key: _winner(ds, group, metric, descending, names) for key, group in groups}


def _winner(
    ds: xr.Dataset, rows: pd.DataFrame, metric: str, descending: bool, by: list[str]
) -> dict[str, Any]:
    is_labelled = "variant" in ds.coords and ds["variant"].attrs.get("role") == "label"
    problem = [name for name in schema.label_names(ds) if ds[name].attrs.get("role") == "problem"]
    # Labelled versions are rivals at one job, whatever their kernels are called.
    separate = ["device", "cache", *problem, *([] if is_labelled else ["app"])]
    if varying := [name for name in separate if name in rows and _varies(rows[name])]:
        wanted = [*by, *varying]
        raise GpubenchError(
            f"These points differ in {', '.join(varying)}, so they are not rivals. Select one, or "
            f"ask for a winner of each: best(by={wanted[0] if len(wanted) == 1 else wanted!r})."
        )
    row = rows.loc[rows[metric].idxmax() if descending else rows[metric].idxmin()]
    return from_json(row["parameters"]) | ({"variant": row["variant"]} if is_labelled else {})


def _varies(labels: pd.Series) -> bool:
    return len(set(labels.tolist()) - {NOT_APPLICABLE}) > 1
