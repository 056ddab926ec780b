"""Points by two quantities, on logarithmic axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gpubench.plot import canvas
from gpubench.plot.naming import name_in_place
from gpubench.results import schema
from gpubench.results.curves import LINE
from gpubench.results.points import Points, count_of, follows, names_of, with_device

MOST_IN_A_LEGEND = 10
MOST_GROUPS = 48
MOST_LARGE_MARKS = 200


def grouped(found: Points, rows: pd.DataFrame, shown: Sequence[str] = ()) -> pd.DataFrame:
    """With `LINE`: a colour for each thing that ran, whatever the size of its problem.

    `_joined` says that a group's points differ in their problem alone.
    """
    free = [name for name in found.varying if rows[name].nunique() > 1 and name not in shown]
    others = [name for name in free if found.role(name) != "problem"]
    labels: list[str] = []
    for name in sorted(others, key=lambda name: name not in schema.IDENTITY):
        most = MOST_GROUPS if name in schema.IDENTITY else MOST_IN_A_LEGEND
        if not follows(rows, name, labels) and count_of(rows, [*labels, name]) <= most:
            labels.append(name)
    joined = all(follows(rows, name, labels) for name in others)
    if not others and count_of(rows, free) <= MOST_IN_A_LEGEND:
        labels = free
    labels = with_device(rows, labels, shown)
    return rows.assign(**{LINE: names_of(rows, labels)}, _joined=joined)


def set_limits(ax: Axes, xs: Any, ys: Any) -> None:
    for values, scale, limit in (
        (xs, ax.set_xscale, ax.set_xlim),
        (ys, ax.set_yscale, ax.set_ylim),
    ):
        low, high = np.min(values), np.max(values)
        margin = max((high / low) ** 0.07, 1.15)
        scale("log")
        limit(low / margin, high * margin)


def draw_points(
    ax: Axes, rows: pd.DataFrame, x: str, y: str, styles: dict[str, dict[str, Any]]
) -> dict[str, Artist]:
    """Call it once the limits are set. Returns the legend's keys, or names groups in place."""
    is_dense, ends = len(rows) > canvas.MOST_VECTOR_MARKS, {}
    for line, style in styles.items():
        own = rows[rows[LINE] == line].sort_values("time")
        if own.empty:
            continue
        colour, is_joined = style["color"], own["_joined"].all() and len(own) > 1
        size = 3.2 if len(rows) > MOST_LARGE_MARKS else 4.5 if is_joined else 6.5
        marks: dict[str, Any] = {
            "ms": size,
            "mew": 0,
            "ls": "",
            "rasterized": is_dense,
            "zorder": 3,
        }
        ax.plot(own[x], own[y], alpha=0.5 if len(rows) > MOST_LARGE_MARKS else 1, **marks, **style)
        if is_joined:
            ax.plot(own[x], own[y], color=colour, linewidth=0.8, alpha=0.45)
            ax.plot(
                own[x].iloc[-1], own[y].iloc[-1], ms=8.5, mec="white", mew=0.5, zorder=4, **style
            )
        if len(rows) <= MOST_LARGE_MARKS:
            _draw_intervals(ax, own, x, y, colour)
        ends[line] = (own[x].iloc[-1], own[y].iloc[-1])
    if len(ends) > MOST_IN_A_LEGEND and max(map(len, ends)) <= 24:
        name_in_place(ax, ends)
        return {}
    return {line: canvas.key(**styles[line], ls="") for line in ends if line}


def thinned(rows: pd.DataFrame, keep: Any = False) -> tuple[pd.DataFrame, str]:
    """Of many workloads, each one's longest solve, and the rows in `keep`; and a note on that."""
    if rows[LINE].nunique() <= MOST_IN_A_LEGEND or not _joining_note(rows):
        return rows, _joining_note(rows)
    is_longest = rows["time"] == rows.groupby(LINE)["time"].transform("max")
    return rows[is_longest | keep], "Each workload is at the size that took longest."


def _joining_note(rows: pd.DataFrame) -> str:
    is_joined = rows["_joined"].any() and rows[LINE].duplicated().any()
    return "A line joins one workload's sizes; the large mark took longest." * bool(is_joined)


def _draw_intervals(ax: Axes, rows: pd.DataFrame, x: str, y: str, colour: Any) -> None:
    if f"{y}_low" in rows:
        ax.vlines(rows[x], rows[f"{y}_low"], rows[f"{y}_high"], color=colour, linewidth=1)
    if f"{x}_low" in rows:
        ax.hlines(rows[y], rows[f"{x}_low"], rows[f"{x}_high"], color=colour, linewidth=1)


def draw_diagonal(
    ax: Axes, ratio: float, until: float = np.inf, **style: Any
) -> tuple[float, float]:
    """The line y = `ratio` x, up to x = `until`. Returns where it leaves the panel."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    start, end = max(left, bottom / ratio), min(right, top / ratio, until)
    if start < end:
        ax.plot([start, end], [start * ratio, end * ratio], **style)
    return end, end * ratio
