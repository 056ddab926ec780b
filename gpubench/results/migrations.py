"""Migrations of stored results: they get the problem parameters added to an application since.

Without them, an old point would pair with any value of the new parameter, and plot apart from all.
"""

import json
from typing import NamedTuple

import numpy as np
import xarray as xr

from gpubench.core.parameters import NOT_APPLICABLE


class AddedParameter(NamedTuple):
    """A bundled application's new parameter, with the `value` that earlier releases implied.

    marker: one of its older parameters, which tells it from a user's workload of the same name.
    """

    app: str
    marker: str
    name: str
    value: str


ADDED = (
    AddedParameter("gemm", "stage_a", "dtype", "float32"),
    AddedParameter("peak", "chains", "dtype", "float32"),
)


def migrated(ds: xr.Dataset) -> xr.Dataset:
    for app, marker, name, value in ADDED:
        if name in ds.dims or not {"app", "problem_size", marker} <= ds.coords.keys():
            continue
        known = ds[name].variable if name in ds.coords else xr.Variable((), NOT_APPLICABLE)
        is_old = (ds["app"].variable == app) & (known == NOT_APPLICABLE)
        if is_old.any():
            filled = xr.where(is_old, value, known.astype(object)).astype(object)
            filled.attrs = known.attrs or {"role": "problem"}
            ds = ds.assign_coords({name: filled})
            for key in ds.data_vars.keys() & {"parameters", "problem"}:
                texts = ds[key].variable
                added = np.vectorize(_with_value, [object])(texts.values, name, value)
                ds[key] = texts.where(~is_old, texts.copy(data=added))
    return ds


def _with_value(text: str | float, name: str, value: str) -> str | float:
    """A point's parameters as JSON, with one more. A gap has no text, or the NaN of `where`."""
    return json.dumps(json.loads(text) | {name: value}) if isinstance(text, str) and text else text
