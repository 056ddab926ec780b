"""Each point against the baseline's point for the same problem."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpubench.core.errors import GpubenchError, unknown
from gpubench.core.parameters import NOT_APPLICABLE, label
from gpubench.results import schema
from gpubench.results.comparison import Side, ratio_of
from gpubench.results.layout import codes_of, groups_of, in_natural_order, to_trials
from gpubench.results.points import Points, counted, listed, points, winners
from gpubench.results.rivals import in_order, input_groups, sign_of, with_inputs_group
from gpubench.results.schema import INPUTS_GROUP, INPUTS_SUMMARY, numeric_names
from gpubench.results.tables import count_of, follows, is_ok
from gpubench.workloads.base import CUSTOM

# With more lines than this, each side is represented by its best.
MOST_CONFIGURATIONS = 12
# The code of a label that a workload lacks, which agrees with every value.
ANY = -1
# A column that numbers the points, under a name that no parameter can have.
POINT = "point number"


def speedups(
    ds: xr.Dataset, baseline: Any, metric: str, axes: Sequence[str | None]
) -> tuple[Points, dict[str, Any]]:
    """Rows with `speedup`, which is above 1 where a point is better; and the baseline's labels.

    `axes` are the labels that the figure spreads out.
    """
    schema.check_is_result(ds)
    if metric not in numeric_names(ds):
        raise unknown("metric", metric, numeric_names(ds))
    found = points(ds, [metric])
    found.check_labels(*axes)
    found = replace(found, rows=found.rows.assign(**{POINT: np.arange(len(found.rows))}))
    chosen = _resolved(found, baseline, metric)
    found = replace(found, varying=list(dict.fromkeys([*found.varying, *chosen])))
    shown = [*chosen, *filter(None, axes)]
    knobs = [n for n in found.varying if found.role(n) == "tuning" and n not in shown]
    # Other tools' files do not say which parameters are sizes, so there all must agree.
    is_strict = not found.with_role("problem") and "finalist" not in found.rows
    # Unless x is given, the first of them can be x.
    if count_of(found.rows, knobs if axes[0] else knobs[1:]) > MOST_CONFIGURATIONS:
        found, is_strict = winners(found, shown), False
        found = replace(found, varying=list(dict.fromkeys([*found.varying, *shown])))
    rows = found.rows.reset_index(drop=True)
    is_base = _is_baseline(rows, chosen)
    found = replace(found, rows=rows)
    context, differing = _context(found, list(chosen))
    baselines = _baselines(found, chosen, context, metric, is_strict)
    baselines[_had_other_inputs(rows, baselines)] = -1
    rows = rows.assign(**_ratios(rows, baselines, metric, sign_of(ds, metric)), is_baseline=is_base)
    if metric == "time" or ds[metric].attrs.get("time_exponent"):
        rows = rows.assign(**_as_compared(ds, rows, baselines, metric))
    alone = int((is_ok(rows) & rows[metric].notna() & rows["speedup"].isna()).sum())
    is_checked = rows["verified"].to_numpy(bool)
    is_unchecked = ~is_checked & (rows["protocol"] != "").to_numpy()  # or another tool checked
    is_unproven = is_unchecked & is_checked[baselines] & (rows["speedup"] > 1)
    rows.loc[is_unproven, [name for name in rows if name.startswith("speedup")]] = np.nan
    unproven = int(is_unproven.sum())
    has_unchecked_base = (is_checked & is_unchecked[baselines] & rows["speedup"].notna()).any()
    return replace(found, rows=rows).noting(
        f"Not shown: {counted(unproven)} ahead of a verified baseline, but not verified."
        * bool(unproven),
        "The baseline is not verified." * bool(has_unchecked_base),
        f"They also differ in {listed(differing)}." if differing else "",
        f"Not shown: {counted(alone)} with no ok baseline for the same problem and inputs."
        if alone
        else "",
    ), chosen


def speedup_table(
    ds: xr.Dataset,
    baseline: Any = None,
    metric: str = "time",
    *,
    x: str | None = None,
    col: str | None = None,
    row: str | None = None,
) -> pd.DataFrame:
    found, _ = speedups(ds, baseline, metric, [x, col, row])
    return found.listing(metric, f"baseline_{metric}", "speedup")


def _is_baseline(rows: pd.DataFrame, chosen: Mapping[str, Any]) -> np.ndarray:
    return np.all([(rows[name] == value).to_numpy(bool) for name, value in chosen.items()], axis=0)


def _resolved(found: Points, baseline: Any, metric: str) -> dict[str, Any]:
    rows = found.rows
    if baseline is None:
        return _default(found, metric)
    if not isinstance(baseline, Mapping):
        holders = [name for name in found.varying if label(baseline) in rows[name].tolist()]
        if not holders and "variant" in rows and label(baseline) in rows["variant"].tolist():
            holders = ["variant"]
        if len(holders) > 1:
            raise GpubenchError(
                f"baseline={baseline!r} is a value of {' and '.join(holders)}. Say which: "
                f"baseline={{{holders[0]!r}: {baseline!r}}}."
            )
        if not holders:
            values = [value for name in found.varying for value in rows[name].unique()[:10]]
            raise unknown("baseline", baseline, values)
        baseline = {holders[0]: baseline}
    found.check_labels(*baseline)
    chosen = {name: label(value) for name, value in baseline.items()}
    for name, value in chosen.items():
        if value not in rows[name].tolist():
            raise unknown(f"value of {name}", value, rows[name].unique()[:20])
    if not chosen or not _is_baseline(rows, chosen).any():
        raise GpubenchError(f"No point has the labels baseline={chosen}. Name one that was run.")
    return chosen


def _default(found: Points, metric: str) -> dict[str, Any]:
    """The baseline if none is named: one label's value `baseline`, or else its first value."""

    def preference(name: str) -> tuple[bool, bool, bool]:
        is_version = name in ("variant", "app_variant") and not follows(found.rows, name, ["app"])
        return not is_version, found.role(name) == "tuning", name == "cache"

    names = [n for n in found.varying if n != "app" and found.role(n) != "problem"]
    if not names:
        raise GpubenchError(
            "A speed-up needs two points of one problem, and these are all of different problems. "
            "Sweep variant, device or a tuning parameter, join results with gb.combine, or name a "
            "baseline, as in baseline={'app': 'gemm'}. For threads, see plot.threads()."
        )
    name = min(names, key=preference)
    rows = found.rows
    measured = rows[is_ok(rows) & rows[metric].notna()]
    values = in_natural_order(list(dict.fromkeys((measured if len(measured) else rows)[name])))
    if name == "device" and len(measured):  # so that a GPU reads as a gain over a CPU
        values = _slowest_first(found, measured, values)
    return {name: label("baseline" if "baseline" in values else values[0])}


def _slowest_first(found: Points, measured: pd.DataFrame, devices: list[Any]) -> list[Any]:
    problem = ["app", *(name for name in found.varying if found.role(name) == "problem")]
    logs = np.log(measured["time"])
    relative = logs - logs.groupby([measured[n] for n in problem], sort=False).transform("mean")
    slowness = relative.groupby(measured["device"]).mean()
    return sorted(devices, key=lambda device: -slowness[device])


def _context(found: Points, along: Sequence[str]) -> tuple[list[str], list[str]]:
    """The labels in which a point and its baseline must agree, and those that may differ."""
    rows, roles = found.rows, {found.role(name) for name in along}
    problem = found.with_role("problem")
    labels = [n for n in schema.label_names(found.trials) if n in rows and n not in along]
    context = [n for n in labels if found.role(n) != "tuning" and rows[n].nunique() > 1]
    if "problem" in roles or "app" in along:  # then other sizes follow from the baseline's
        kept = [n for n in found.varying if n in context and not follows(rows, n, along)]
        same = [n for n in context if n in (*kept, INPUTS_GROUP) or n not in problem]
        return same, [n for n in context if not follows(rows, n, same)]
    # A user's label stands for whatever is constant under it.
    implied = ["app", "device", "cache"] * bool({*along} - {*schema.IDENTITY} and None in roles)
    implied = list(context) if "label" in roles else implied
    implied += [n for n in context if found.role(n) is None and n not in schema.IDENTITY]
    ignored = [n for n in context if n in implied and n != INPUTS_GROUP and follows(rows, n, along)]
    differing = [n for n in ignored if n not in ("app", "device") and _codes(rows, [n]).max() > 0]
    return [name for name in context if name not in ignored], differing


def _codes(rows: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """A column of numbers for each label, with `ANY` where a workload lacks it."""
    codes = np.full((len(rows), len(names)), ANY)
    for column, name in zip(codes.T, names, strict=True):
        absent = [NOT_APPLICABLE, *[CUSTOM] * (name == "problem_size")]
        has = ~rows[name].isin(absent).to_numpy()
        column[has] = codes_of(rows[name].to_numpy()[has])[0]
    return codes


def _agree(candidates: np.ndarray, own: np.ndarray) -> np.ndarray:
    return ((candidates == own) | (candidates == ANY) | (own == ANY)).all(axis=1)


def _baselines(
    found: Points, chosen: Mapping[str, Any], context: Sequence[str], metric: str, is_strict: bool
) -> np.ndarray:
    """For each row, the position of its baseline, or -1."""
    rows, is_base = found.rows, _is_baseline(found.rows, chosen)
    tuning = [name for name in found.with_role("tuning") if name not in chosen]
    knobs = [name for name in tuning if is_strict or name in found.varying]
    problems, settings = _codes(rows, context), _codes(rows, knobs)
    scored = in_order(found.trials, rows[is_base], metric).index
    bases = np.array([*scored, *rows.index[is_base].difference(scored)], np.intp)
    baselines = np.where(is_base, np.arange(len(rows)), -1)
    for row in np.flatnonzero(~is_base):
        same = bases[_agree(problems[bases], problems[row])]
        if len(np.unique(problems[same], axis=0)) > 1:  # it lacks what tells those problems apart
            same = same[(problems[same] == problems[row]).all(axis=1)]
        alike = same[_agree(settings[same], settings[row])]
        if alike.size or (same.size == 1 and not is_strict and "threads" not in knobs):
            baselines[row] = (alike if alike.size else same)[0]
    return baselines


def _had_other_inputs(rows: pd.DataFrame, baselines: np.ndarray) -> np.ndarray:
    """Whether each row has its baseline's problem but not its inputs, under another name."""
    if INPUTS_SUMMARY not in rows:
        return np.zeros(len(rows), bool)
    problems, summaries = rows["problem"].to_numpy(), rows[INPUTS_SUMMARY].fillna("").to_numpy()
    found = (problems == problems[baselines]) & (summaries != summaries[baselines])
    found &= (rows["app"].to_numpy() != rows["app"].to_numpy()[baselines]) & (baselines >= 0)
    for row in np.flatnonzero(found):
        found[row] = max(input_groups(summaries[[row, baselines[row]]].tolist())) > 1
    return found


def _ratios(rows: pd.DataFrame, baselines: np.ndarray, metric: str, sign: int) -> dict[str, Any]:
    def sides(column: str) -> tuple[np.ndarray, np.ndarray]:
        own = rows[column].where(is_ok(rows) & (rows[column] > 0)).to_numpy(float)
        return np.where(baselines >= 0, own[baselines], np.nan), own

    base, own = sides(metric)
    columns = {f"baseline_{metric}": base, "speedup": (base / own) ** sign}
    is_near = rows["near_timer_floor"].to_numpy(bool)
    columns["near_timer_floor"] = is_near | (is_near[baselines] & (baselines >= 0))
    if f"{metric}_low" in rows:
        (base_low, low), (base_high, high) = sides(f"{metric}_low"), sides(f"{metric}_high")
        ends = [(base_low / high) ** sign, (base_high / low) ** sign][::sign]
        is_itself = baselines == np.arange(len(rows))
        for name, end in zip(("speedup_low", "speedup_high"), ends, strict=True):
            columns[name] = np.where(is_itself, np.nan, end)
    return columns


def _as_compared(
    ds: xr.Dataset, rows: pd.DataFrame, baselines: np.ndarray, metric: str
) -> dict[str, np.ndarray]:
    """Speed-ups in a metric that follows from time, with the ratio and interval of `gb.compare`."""
    side = Side(with_inputs_group(to_trials(ds)))
    groups = groups_of(side.trials, side.labels)
    trials = {groups[point[0]]: point for point in side.points}
    power = -sign_of(ds, metric) * ds[metric].attrs.get("time_exponent", 1)

    @functools.cache
    def timed(row: int) -> Any:
        point = trials[rows[POINT].iat[row]]
        return side, point, side.timings(point)

    found = np.full((len(rows), 3), np.nan)
    found[:, 0] = rows["speedup"]
    for row in np.flatnonzero(rows["speedup"].notna() & (baselines != np.arange(len(rows)))):
        base, own = timed(baselines[row]), timed(row)
        if base[2] and own[2] and (base[2].half_width or own[2].half_width or len(own[1]) > 1):
            ratio = np.array(ratio_of(base, own)[0]) * base[2].time / own[2].time
            median, *ends = found[row, 0] * ratio**power
            found[row] = median, *sorted(ends)
    return dict(zip(("speedup", "speedup_low", "speedup_high"), found.T, strict=True))
