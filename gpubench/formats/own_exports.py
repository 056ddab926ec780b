"""Reads back the CSV that `ds.gb.export` writes, and restores what our exports leave unsaid."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gpubench.applications.catalogue import bundled
from gpubench.applications.readers.tables import numbers
from gpubench.formats.cells import labels_of, values_of
from gpubench.model.application import Application
from gpubench.model.labels import NOT_APPLICABLE
from gpubench.model.status import Status
from gpubench.results import schema
from gpubench.results.imported import ABSENT, Columns, Extra

SIGNATURE = ("status", "time", "time_low", "time_high", "verified", "gpubench_version")
IDENTITY = ("app", "device", "cache", "repeat")


def is_own_table(table: pd.DataFrame) -> bool:
    return set(SIGNATURE) <= {name.lower() for name in table}


def problem_roles(apps: Iterable[Any]) -> dict[str, str]:
    """An export does not say which labels are the problem's, but the bundled applications do."""
    names = (p.name for app in _applications(apps) for p in app.parameters if not p.tuning)
    return dict.fromkeys(["problem_size", *names], "problem")


def _applications(names: Iterable[Any]) -> list[Application]:
    wanted = set(map(str, names)) - {""}
    return [app for name, app in bundled().items() if name in wanted] if wanted else []


def own_columns(table: pd.DataFrame) -> Columns:
    """Labels stand before `status`, and every number is in SI units."""
    table = table.rename(columns=lambda n: n.lower() if n.lower() in schema.RESERVED else n)
    table = table.replace(r"^'(?=\s*[=+\-@])", "", regex=True)  # the guard against formulas
    names = list(table.columns)
    before, after = names[: names.index("status")], names[names.index("status") :]
    for line, status in table["status"].drop_duplicates().items():
        if status.lower() not in list(Status):
            raise ValueError(f"line {line} has the status {status[:40]!r}; correct or remove it")
    apps = table["app"].tolist() if "app" in table else []
    described = schema.NUMBERS.keys() | schema.FLAGS.keys() | schema.TEXTS.keys()
    # A rate's interval follows from the time's.
    derived = {f"{name}_{end}" for name in ("flops", "bandwidth") for end in ("low", "high")}
    metrics = {metric.name: metric for app in _applications(apps) for metric in app.metrics}
    extras = {}
    for name in (name for name in after if name not in described and name not in derived):
        metric = metrics.get(name.removesuffix("_low").removesuffix("_high"))
        known = schema.metric_attributes(metric) if metric else {"units": "", "better": ""}
        extras[name] = Extra(values_of(table[name]), known["units"], known["better"])
    return Columns(
        parameters={name: _parameter(table[name]) for name in before if name not in IDENTITY},
        variables={name: _variable(table[name]) for name in after if name in described},
        identity={name: _identity(table[name]) for name in before if name in IDENTITY},
        extras=extras,
        roles=problem_roles(apps),
        untimed="the file has none",
    )


def _identity(cells: pd.Series) -> list[Any]:
    return labels_of(values_of(cells)) if cells.name == "repeat" else cells.tolist()


def _parameter(cells: pd.Series) -> list[Any]:
    labels = labels_of(values_of(cells.mask(cells == NOT_APPLICABLE, "")))
    return [ABSENT if label == NOT_APPLICABLE else label for label in labels]


def _variable(cells: pd.Series) -> np.ndarray:
    if cells.name in schema.FLAGS:
        return cells.str.lower().isin(("true", "1")).to_numpy()
    if cells.name in schema.TEXTS:
        return (cells.str.lower() if cells.name == "status" else cells).to_numpy(object)
    return numbers(cells, missing=True)
