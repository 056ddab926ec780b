"""A metric over the commits of a repository."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpubench.core.errors import Status
from gpubench.core.git import SHORT
from gpubench.plot import canvas
from gpubench.results.history import COMMIT, STEPS, change_of, history_table
from gpubench.results.points import counted, title_of
from gpubench.results.tables import has_failed, is_ok, split

STEP_COLOURS = {"slower": canvas.FAILED, "faster": "#1b7f4b"}
MOST_TICKS, MOST_NAMED = 24, 6
SUBJECT_LENGTH = 60
# Of the data's range, left free for the failed commits' marks and for the steps' sizes.
MARGIN = 0.15


def history(ds: xr.Dataset, y: str = "time", *, ax: Axes | None = None) -> Figure:
    """A metric at each commit, with the steps in time named and the failed commits marked.

    y: the metric.
    ax: a matplotlib Axes to draw in.

    The results come from `gb.history`, or have been labelled with `commit` and combined.

    Example:
        >>> ds = gb.recorded("h100_floyd_warshall").sel(variant="tuned", n=256)
        >>> runs = [ds.assign_coords(commit=name) for name in ("v1.0", "v1.1")]
        >>> figure = gb.combine(runs).gb.plot.history()
    """
    rows = history_table(ds, y)
    commits = list(dict.fromkeys(rows[COMMIT]))
    rows = rows.assign(place=rows[COMMIT].map({each: n for n, each in enumerate(commits)}))
    figure, (panel,) = canvas.panels(ax=ax)
    timed = rows[is_ok(rows) & rows[y].notna()]
    if timed.empty:
        canvas.empty_panel(panel, title_of(rows), f"No commit has a value of {y}.")
        return figure
    styles = canvas.styles_of(rows["line"])
    for line in split(timed, ["line"]):
        _draw_line(panel, line, y, styles[line["line"].iloc[0]])
    _scale(panel, timed[y])
    keys = canvas.line_keys(styles) | _mark_steps(panel, timed, y) | _mark_failures(panel, rows)
    _label_commits(panel, commits, rows)
    canvas.label_metric(panel.yaxis, ds[y])
    canvas.caption_panel(panel, title_of(timed), _unmeasured(rows))
    canvas.legend(figure, ax, keys)
    return figure


def _scale(panel: Axes, values: pd.Series) -> None:
    """By the values alone, or one commit's wide interval would flatten every step."""
    low, high = values.min(), values.max()
    if canvas.spans_decades(values):
        factor = (high / low) ** MARGIN
        panel.set(yscale="log", ylim=(low / factor, high * factor))
    elif room := MARGIN * max(high - low, abs(high) / 2):
        panel.set_ylim(low - room, high + room)


def _draw_line(panel: Axes, line: pd.DataFrame, y: str, style: dict[str, Any]) -> None:
    panel.plot(line["place"], line[y], markersize=4.5, linewidth=1.2, **style)
    if f"{y}_low" in line:
        ends = line[f"{y}_low"], line[f"{y}_high"]
        panel.vlines(line["place"], *ends, color=style["color"], linewidth=3, alpha=0.25)


def _mark_steps(panel: Axes, timed: pd.DataFrame, y: str) -> dict[str, Artist]:
    """A rule through each commit with a step, and a key for the largest."""
    steps = timed[timed["verdict"].isin(STEPS)]
    if steps.empty:
        return {}
    largest = steps.iloc[np.argsort(-np.abs(np.log(steps["ratio"].to_numpy(float))))]
    named = set(largest[COMMIT].drop_duplicates()[:MOST_NAMED])
    keys: dict[str, Artist] = {}
    for _, row in steps.iterrows():
        colour = STEP_COLOURS[row["verdict"]]
        rule: dict[str, Any] = {"color": colour, "linestyle": "--", "linewidth": 1}
        panel.axvline(row["place"], zorder=1.5, **rule)
        if row[COMMIT] in named:
            box = {"fc": "white", "ec": "none", "pad": 0.6, "alpha": 0.85}
            text: dict[str, Any] = {"color": colour, "size": 9, "ha": "right", "bbox": box}
            canvas.annotate(panel, change_of(row["ratio"]), (row["place"], row[y]), (-5, 5), **text)
            subject = row["subject"]
            subject = subject if len(subject) <= SUBJECT_LENGTH else f"{subject[:SUBJECT_LENGTH]}…"
            keys[f"{row['verdict']}: {_short(row[COMMIT])} {subject}"] = canvas.key(**rule)
    return keys


def _mark_failures(panel: Axes, rows: pd.DataFrame) -> dict[str, Artist]:
    failed = rows[has_failed(rows)]
    if failed.empty:
        return {}
    style: dict[str, Any] = {"color": canvas.FAILED, "marker": "x", "linestyle": "none"}
    places = failed["place"].unique()
    panel.plot(places, [0.97] * len(places), transform=panel.get_xaxis_transform(), **style)
    return {", ".join(failed["status"].unique()): canvas.key(**style)}


def _label_commits(panel: Axes, commits: list[Any], rows: pd.DataFrame) -> None:
    """Steps come first, and then as many of the measured commits as stay apart."""
    measured = rows[rows["status"] != Status.PENDING.value]
    wanted = [*measured.loc[measured["verdict"].isin(STEPS), "place"], *measured["place"]]
    places: list[int] = []
    for place in dict.fromkeys(wanted):
        if all(abs(place - other) * MOST_TICKS >= len(commits) for other in places):
            places.append(place)
    places.sort()
    names = [canvas.escaped(_short(commits[place])) for place in places]
    panel.set_xticks(places, names, rotation=60, ha="right", rotation_mode="anchor")
    panel.set_xlim(-0.5 - len(commits) / 100, 1.01 * len(commits) - 0.5)
    panel.grid(False, axis="x")
    canvas.label_axes(panel, x="commit, oldest first")


def _short(commit: Any) -> str:
    """A hash is cut, and a label of the user's own is not."""
    return str(commit)[:SHORT] if len(str(commit)) in (40, 64) else str(commit)


def _unmeasured(rows: pd.DataFrame) -> str:
    is_pending = (rows["status"] == Status.PENDING.value).groupby(rows["place"]).all()
    count = int(is_pending.sum())
    return f"Not measured: {counted(count, 'commit')} of {len(is_pending):,}." * bool(count)
