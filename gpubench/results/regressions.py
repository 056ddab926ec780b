"""Whether a comparison should stop a change, and a summary of it for a pull request."""

from collections import Counter
from enum import StrEnum

import numpy as np
import pandas as pd
import xarray as xr

from gpubench.core.errors import Status
from gpubench.results import comparison

OK = Status.OK.value
UNMEASURED = (Status.PENDING.value, Status.INVALID.value)
MESSAGE_LENGTH = 300


class Concern(StrEnum):
    """What may be wrong with the new side of a pair."""

    BROKEN = "no longer verified"
    SLOWER = "slower"
    UNDECIDED = "possibly slower"


def concerns(ds: xr.Dataset) -> pd.DataFrame:
    """The comparison's table, with a column `concern`, which is empty for a pair that passes."""
    rows = comparison.table(ds)
    is_broken = (rows["old_status"] == OK) & ~rows["new_status"].isin([OK, Status.PENDING.value])
    is_broken |= rows["check_lost"]
    # A pair with different inputs has no ratio, and its times may still hide a slowdown.
    ratio = rows["ratio"].fillna(rows["new_time"] / rows["old_time"])
    is_undecided = (rows["verdict"] == "ambiguous") & (ratio > 1 + ds.attrs["threshold"])
    conditions = [is_broken, rows["verdict"] == "slower", is_undecided]
    return rows.assign(concern=np.select(conditions, [each.value for each in Concern], ""))


def headline(ds: xr.Dataset) -> str:
    """One sentence on the worst that the comparison found."""
    rows, threshold = concerns(ds), f"{100 * ds.attrs['threshold']:g}%"
    counts = Counter(rows["concern"])
    found = ", ".join(f"{counts[each]} {each}" for each in Concern if counts[each])
    of_all = f"of {len(rows)} point{'s' * (len(rows) != 1)}"
    if counts[Concern.BROKEN] or counts[Concern.SLOWER]:
        return f"Regression: {found}, {of_all}."
    if found:
        return f"Undecided: {found} by more than {threshold}, {of_all}."
    if rows["ratio"].isna().all():
        return "No times could be compared."
    return f"No regression beyond {threshold} was found."


def summary(ds: xr.Dataset) -> list[str]:
    """Lines to print below a comparison: the verdicts' counts, advice and unmatched points."""
    rows = comparison.table(ds)
    is_measured = ~(rows["old_status"].isin(UNMEASURED) & rows["new_status"].isin(UNMEASURED))
    rows = rows[is_measured] if is_measured.any() else rows
    counts = Counter(rows["verdict"])
    lines = [", ".join(f"{counts[verdict]} {verdict}" for verdict in comparison.VERDICTS) + "."]
    lines += [" ".join(text.split())[:MESSAGE_LENGTH] for text in rows["message"].unique() if text]
    if count := int(rows["check_lost"].sum()):
        lines.append(f"{count} point(s) were verified, and now have no reference. Give it back.")
    for word in ("old", "new"):
        lines += [f"Only in {word}: {point}" for point in ds.attrs[f"only_{word}"]]
    return lines
