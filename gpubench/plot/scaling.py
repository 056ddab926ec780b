"""A metric against a parameter, with intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpubench.model.errors import GpubenchError, unknown
from gpubench.model.status import Status
from gpubench.plot import canvas
from gpubench.results import schema
from gpubench.results.layout import distinguishing, in_natural_order, to_trials
from gpubench.results.tables import numeric_names, table

MOST_LINES = 40
MOST_TICKS = 9
MOST_APPS_IN_A_PANEL = 6
# Nothing lies between two of these, so no line joins them.
UNORDERED = ("app", "device")


def scaling(
    ds: xr.Dataset,
    x: str | None = None,
    y: str = "time",
    *,
    col: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """`y` against `x`, with a line for each combination of the other labels that vary.

    `x` is a parameter or a variable such as `footprint`, and defaults to the swept size. `col`
    gives a label a panel for each value. Repeats are pooled as in `table(pooled=True)`.
    """
    trials = to_trials(ds.drop_dims(schema.INNER_DIMENSIONS, errors="ignore"))
    swept = [name for name in schema.point_dimensions(ds) if name not in (schema.TRIAL, "repeat")]
    varying = distinguishing(trials, [name for name in swept if ds.sizes[name] > 1])
    x = x or _default_x(trials, varying or swept)
    for name in filter(None, (x, col)):
        if name not in (known := [*schema.label_names(trials), *numeric_names(trials)]):
            raise unknown("label", name, known)
    rows = table(trials, list(dict.fromkeys([y, *[x] * (x in ds.data_vars)])), pooled=True)
    others = _telling_apart(rows, [name for name in varying if name != x], x)
    if col is None and ax is None and "app" in others:
        crowded = len(others) > 1 or rows["app"].nunique() > MOST_APPS_IN_A_PANEL
        col = "app" if crowded else None
    rows["_line"] = _line_names(rows, [name for name in others if name != col])
    lines = list(dict.fromkeys(rows["_line"]))
    if len(lines) > MOST_LINES:
        raise GpubenchError(
            f"That is {len(lines)} lines, over {', '.join(others)}; the limit is {MOST_LINES}. "
            "Fix some with ds.gb.sel first."
        )
    facets = list(rows.groupby(col, sort=False)) if col else [(_title(rows), rows)]
    figure, axes = canvas.panels(len(facets), ax)
    for panel, (title, facet) in zip(axes, facets, strict=True):
        _draw(panel, facet, trials[x], trials[y], lines)
        named = f"{col} = {title}" if col and not isinstance(title, str) else title
        panel.set_title(canvas.plain(named), loc="left", fontsize=10.5, color=canvas.INK)
    if col and ax is None:
        title = canvas.plain(_title(rows))
        figure.suptitle(title, y=1 - 0.08 / figure.get_figheight(), size=11, color=canvas.INK)
    _add_legend(figure, ax, rows, lines)
    return figure


def _default_x(trials: xr.Dataset, candidates: Sequence[str]) -> str:
    def preference(name: str) -> tuple[bool, bool, bool]:
        is_ordered = name == "problem_size" or trials[name].dtype.kind in "iuf"
        return trials[name].attrs.get("role") != "problem", not is_ordered, name == "device"

    return min(
        candidates or ["problem_size" if "problem_size" in trials else "app"], key=preference
    )


def _telling_apart(rows: pd.DataFrame, labels: list[str], x: str) -> list[str]:
    """Without the one that `x` stands for, as `footprint` or `n` does for `problem_size`."""
    for name in sorted(labels, key=lambda name: name != "problem_size"):
        rest = [other for other in labels if other != name]
        placed = rows.dropna(subset=x)
        if name not in schema.IDENTITY and not placed.duplicated([x, *rest]).any():
            return rest
    return labels


def _line_names(rows: pd.DataFrame, labels: Sequence[str]) -> list[str]:
    def name(row: Sequence[Any]) -> str:
        pairs = zip(labels, row, strict=True)
        return ", ".join(str(v) if n in schema.IDENTITY else f"{n} = {v}" for n, v in pairs)

    return [name(row) for row in rows[list(labels)].astype(object).to_numpy().tolist()]


def _title(rows: pd.DataFrame) -> str:
    constant = (name for name in ("app", "device") if rows[name].nunique() == 1)
    return " on ".join(str(rows[name].iloc[0]) for name in constant)


def _draw(ax: Axes, rows: pd.DataFrame, x: xr.DataArray, y: xr.DataArray, lines: list[str]) -> None:
    rows = rows.assign(_x=_lay_out_x(ax, rows[x.name], x)).sort_values("_x")
    timed = rows[rows[y.name].notna() & (rows["status"] == Status.OK.value)]
    values = timed[y.name]
    if canvas.spans_decades(values):
        ax.set_yscale("log")
    for number, (line, colour) in enumerate(zip(lines, canvas.colours(len(lines)), strict=True)):
        points = timed[timed["_line"] == line]
        _draw_line(ax, points, str(y.name), colour, _marker(number), x.name not in UNORDERED)
        failed = rows["_x"][_has_failed(rows) & (rows["_line"] == line)]
        if len(failed):  # along the top edge: they have no value
            height = np.full(len(failed), 0.97 - 0.035 * (number % 6))
            ax.plot(failed, height, "x", color=colour, mew=2, transform=ax.get_xaxis_transform())
    if ax.get_yscale() == "linear" and not (values < 0).any():
        ax.set_ylim(0, ax.get_ylim()[1] * 1.1)
    if timed.empty:
        ax.set_yticks([])
    else:
        canvas.label_with_units(ax.yaxis, canvas.units_of(y))
    ax.set_xlabel(canvas.plain(x.attrs.get("long_name", x.name)), color=canvas.INK)
    ax.set_ylabel(canvas.plain(y.attrs.get("long_name", y.name)), color=canvas.INK)


def _draw_line(
    ax: Axes, rows: pd.DataFrame, y: str, colour: Any, marker: str, joined: bool
) -> None:
    if rows.empty:
        return
    # No estimator: seaborn would average in the axis's scale, and disagree with the table.
    style = {"color": colour, "marker": marker, "ms": 6.5, "linestyle": "-" if joined else ""}
    sns.lineplot(rows[["_x", y]], x="_x", y=y, estimator=None, ax=ax, **style)
    if f"{y}_low" in rows:
        interval = (rows["_x"], rows[f"{y}_low"], rows[f"{y}_high"])
        ax.fill_between(*interval, color=colour, alpha=0.15, linewidth=0, visible=joined)
        ax.vlines(*interval, color=colour, linewidth=1.2)
    near = rows[rows["near_timer_floor"]]
    ax.scatter(near["_x"], near[y], s=30, marker=marker, fc="white", ec=colour, zorder=3)


def _lay_out_x(ax: Axes, values: pd.Series, x: xr.DataArray) -> list[float]:
    """Fix the axis by all points, measured or not, so that it holds still while a curve grows."""
    labels = list(dict.fromkeys(values.dropna().tolist()))
    if not labels or any(isinstance(label, str | bool) for label in labels):
        labels = in_natural_order(labels)
        is_long = sum(len(str(label)) for label in labels) > 45
        slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if is_long else {}
        ax.set_xticks(range(len(labels)), [canvas.plain(label) for label in labels], **slant)
        ax.set_xlim(-0.3, max(len(labels), 1) - 0.7)
        return [labels.index(value) if value in labels else np.nan for value in values.tolist()]
    low, high = min(labels), max(labels)
    if canvas.spans_decades(labels):
        ax.set_xscale("log")
        ax.set_xlim(low / (high / low) ** 0.05, high * (high / low) ** 0.05)
    else:
        margin = 0.05 * ((high - low) or abs(low) or 1)
        ax.set_xlim(low - margin, high + margin)
    if "units" in x.attrs or len(labels) > MOST_TICKS:
        canvas.label_with_units(ax.xaxis, canvas.units_of(x))
    else:
        ax.set_xticks(labels, [f"{label:,.10g}" for label in labels])
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    return [float(value) for value in values.tolist()]


def _has_failed(rows: pd.DataFrame) -> pd.Series:
    return ~rows["status"].isin([Status.OK.value, Status.PENDING.value])


def _marker(number: int) -> str:
    return canvas.MARKERS[(number + number // 10) % len(canvas.MARKERS)]


def _add_legend(figure: Figure, ax: Axes | None, rows: pd.DataFrame, lines: list[str]) -> None:
    colours = canvas.colours(len(lines))
    keys = {
        canvas.plain(line): Line2D([], [], color=colours[number], marker=_marker(number))
        for number, line in enumerate(lines)
        if line
    }
    if _has_failed(rows).any():
        keys["failed or invalid"] = Line2D([], [], color=canvas.FAINT, marker="x", mew=2, ls="")
    if rows["near_timer_floor"].any():
        hollow = Line2D([], [], color=canvas.FAINT, marker="o", mfc="white", ls="")
        keys["near the timer's floor"] = hollow
    if keys and ax is not None:
        ax.legend(list(keys.values()), list(keys), frameon=False, fontsize=9)
    elif keys:
        canvas.figure_legend(figure, keys)
