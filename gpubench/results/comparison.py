"""Two sets of results side by side, as a Dataset of ratios and verdicts."""

import pandas as pd
import xarray as xr


def is_comparison(ds: xr.Dataset) -> bool:
    return "verdict" in ds and "status" not in ds


def table(ds: xr.Dataset) -> pd.DataFrame:
    flat = ds if ds.dims else ds.expand_dims("trial")
    rows = flat.to_dataframe(dim_order=list(flat["verdict"].dims)).reset_index()
    return rows[[*(name for name in ds.coords if name != "trial"), *ds.data_vars]]


def outcomes(rows: pd.DataFrame) -> list[str]:
    return rows["verdict"].tolist()
