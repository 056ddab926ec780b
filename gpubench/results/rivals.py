"""Who competes with whom, and in what order. Whatever ranks or compares points asks here.

Rivals solve one problem, on the same inputs, on one device with one cache mode. Among them a
verified point ranks above an unchecked one, then a finalist above a trial that its search only
screened, and only then does the metric decide.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gpubench.core.errors import Status
from gpubench.core.parameters import NOT_APPLICABLE
from gpubench.core.record import SAME_MAKER
from gpubench.results import schema
from gpubench.results.schema import INPUTS_GROUP, INPUTS_SUMMARY

REGARDLESS = f"ds.drop_vars({[INPUTS_SUMMARY, INPUTS_GROUP]}, errors='ignore')"
# Tiers. Any rival in a lower one ranks above all in a higher one, and the two add up.
SCREENED, UNCHECKED = 1, 2
LONGEST_SHOWN = 120


def objectives_of(ds: xr.Dataset) -> list[str]:
    """What the search behind these results optimised; `time` if there was none."""
    labels = set(ds["objective"].values.ravel().tolist()) - {""} if "objective" in ds else set()
    return labels.pop().split(",") if len(labels) == 1 else ["time"]


def sign_of(ds: xr.Dataset, metric: str) -> int:
    """1 or -1: the factor that makes lower values of `metric` the better ones."""
    return -1 if ds[metric].attrs.get("better") == "higher" else 1


def separate_labels(ds: xr.Dataset) -> list[str]:
    """The labels in which rivals agree, once `with_inputs_group` has been applied."""
    # Labelled versions do one job, whatever their kernels are called.
    apart = [*([] if schema.has_versions(ds) else ["app"]), "device", "cache"]
    labels = schema.label_names(ds)
    return [name for name in (*apart, *schema.with_role(ds, "problem")) if name in labels]


class _Inputs(NamedTuple):
    """The words of a summary. Those in brackets are `offered`, but not `required` of a rival."""

    required: Counter[str]
    offered: Counter[str]
    maker: str

    @classmethod
    def read(cls, summary: str) -> "_Inputs":
        described, _, maker = summary.partition(SAME_MAKER)
        words = described.replace(",", " ").split()
        required = Counter(word for word in words if not word.startswith("("))
        return cls(required, Counter(word.strip("()") for word in words), maker)


def input_groups(summaries: Sequence[str]) -> list[int]:
    """A number from 1 for each of one problem's points, equal where their inputs are the same.

    Inputs are the same if they have one maker, or if one point's are all among the other's, as a
    function's are among those of a kernel that also takes their size. A summary that fits several
    groups, as an empty one does, has its own.
    """
    read = {text: _Inputs.read(text) for text in dict.fromkeys(summaries)}
    made: dict[str, list[str]] = {}
    for text, inputs in read.items():
        made.setdefault(inputs.maker or text, []).append(text)
    groups: list[list[str]] = []
    for texts in sorted(made.values(), key=lambda own: -max(read[t].offered.total() for t in own)):
        fitting = [
            group
            for group in groups
            if any(read[a].required <= read[b].offered for a in texts for b in group)
        ]
        if len(fitting) == 1:
            fitting[0] += texts
        else:
            groups.append(texts)
    group_of = {text: index for index, group in enumerate(groups) for text in group}
    numbers: dict[int, int] = {}
    return [numbers.setdefault(group_of[text], len(numbers) + 1) for text in summaries]


def with_inputs_group(ds: xr.Dataset) -> xr.Dataset:
    """With one more problem label, if points that agree in the others had different inputs."""
    if INPUTS_SUMMARY not in ds or "status" not in ds or INPUTS_GROUP in ds.variables:
        return ds
    like = ds["status"].variable

    def flat(name: str) -> np.ndarray:
        return ds.variables[name].set_dims(dict(like.sizes)).values.ravel()

    timed = np.flatnonzero(flat("status") == Status.OK.value)
    summaries = pd.Series(flat(INPUTS_SUMMARY)[timed], timed, object).fillna("")
    if summaries.nunique() < 2:
        return ds
    problem = [name for name in separate_labels(ds) if name not in ("device", "cache")]
    keys = [flat(name)[timed] for name in problem] or [np.zeros(len(timed))]
    numbers = np.ones(like.size, int)
    for _, part in summaries.groupby(keys, sort=False, dropna=False):
        numbers[part.index] = input_groups(part.tolist())
    if numbers.max() == 1:
        return ds
    label = (like.dims, numbers.reshape(like.shape), {"role": "problem"})
    return ds.assign_coords({INPUTS_GROUP: label})


def share_arrays(summaries: Sequence[str]) -> bool:
    """Whether these inputs hold arrays, and differ at most in the plain numbers beside them."""
    arrays = [[part for part in text.split(", ") if "[" in part] for text in summaries]
    return all(arrays) and max(input_groups([", ".join(each) for each in arrays])) == 1


def describe_inputs(summaries: Sequence[str]) -> tuple[str, str]:
    """The inputs of the first two of several groups, for a message."""
    examples = dict(zip(input_groups(summaries), summaries, strict=True))
    shown = (text.partition(f", {SAME_MAKER}")[0] or "unknown" for text in examples.values())
    first, second, *_ = (repr(text[:LONGEST_SHOWN]) for text in shown)
    return first, second


def ranking_columns(ds: xr.Dataset) -> list[str]:
    """The variables that a table needs besides its usual ones, for its rows to be ranked."""
    return [name for name in ("objective", INPUTS_SUMMARY) if name in ds]


def tiers(ds: xr.Dataset, rows: pd.DataFrame, metrics: Sequence[str]) -> np.ndarray:
    """For rows of a table, 0 where one may win among its rivals, and NaN where it has no score."""
    is_scored = rows["status"].to_numpy() == Status.OK.value
    for name in metrics:
        is_scored &= np.isfinite(rows[name].to_numpy(float))
    tier = np.where(is_scored, 0.0, np.nan)

    def yields_to(flag: str, *also_equal: str) -> np.ndarray:
        """Whether each scored row lacks a flag that one of its rivals has."""
        has = rows[flag].to_numpy(bool)[is_scored]
        if has.all() or not has.any():
            return np.zeros(len(has), bool)
        # A label that some rivals lack, as a library lacks a size's preset, sets none apart.
        names = (n for n in separate_labels(ds) if n in rows and differ(rows[n][is_scored]))
        keys = [rows[name].to_numpy()[is_scored] for name in (*names, *also_equal)]
        rivals = pd.Series(has).groupby(keys or np.zeros(len(has)), sort=False, dropna=False)
        return ~has & rivals.transform("any").to_numpy()

    tier[is_scored] += UNCHECKED * yields_to("verified")
    if "finalist" in rows and "objective" in rows and len(metrics) == 1:
        # A search confirms only what it optimised.
        was_searched = rows["objective"].to_numpy()[is_scored] == metrics[0]
        tier[is_scored] += SCREENED * (was_searched & yields_to("finalist", "verified"))
    return tier


def in_order(ds: xr.Dataset, rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The rows that have a score, each above all the rivals that it beats."""
    tier = tiers(ds, rows, [metric])
    # An unchecked point that has no verified rival still follows the verified ones of other rows.
    is_unchecked = ~rows["verified"].to_numpy(bool)
    costs = sign_of(ds, metric) * rows[metric].to_numpy()
    order = np.lexsort([costs, tier, is_unchecked, np.isnan(tier)])
    return rows.iloc[order[: np.isfinite(tier).sum()]]


def differ(labels: pd.Series) -> bool:
    """Whether the points that have this label have several values of it."""
    return len(set(labels.drop_duplicates().tolist()) - {NOT_APPLICABLE}) > 1
