"""What a table's columns mean, which our CSV and T4 exports carry so that they read back."""

from collections.abc import Iterable
from typing import Any

import xarray as xr

from gpubench.results import schema

COLUMN = "column notes"  # with a space, so that no parameter has this name
ROLES = ("problem", "label", "")
ATTRIBUTES = ("units", "better", "long_name")


def notes_of(ds: xr.Dataset, metrics: Iterable[str]) -> dict[str, Any]:
    """The labels that are not tuning parameters, by role, and those metrics' attributes."""
    roles: dict[str, list[str]] = {}
    for name in schema.label_names(ds):
        role = ds[name].attrs.get("role", "")
        if role in ROLES and (role or name not in schema.IDENTITY):
            roles.setdefault(role, []).append(name)
    own = (name for name in metrics if name in ds and name not in schema.RESERVED)
    attributes = {n: {k: v for k, v in ds[n].attrs.items() if k in ATTRIBUTES} for n in own}
    return {"roles": roles, "metrics": attributes}


def understood(notes: Iterable[Any]) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Each label's role and each metric's attributes, from any number of `notes_of`."""
    roles: dict[str, str] = {}
    metrics: dict[str, dict[str, str]] = {}
    try:
        for each in notes:
            roles |= {str(name): role for role in ROLES for name in each["roles"].get(role, ())}
            for name, given in each["metrics"].items():
                metrics[name] = {key: str(given[key]) for key in ATTRIBUTES if key in given}
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"its {COLUMN} are damaged; export it again") from None
    return roles, metrics
