"""Curves with intervals, in one panel or a grid of them."""

import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
import xarray as xr
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpubench.plot import canvas
from gpubench.results.curves import LINE, Curves, is_numeric
from gpubench.results.layout import in_natural_order
from gpubench.results.points import has_failed, is_ok, names_of, title_of

MOST_TICKS = 9
LONGEST_TICK = 30
# Marks at one label are spread over this share of the way to the next.
DODGE = 0.5


@dataclass(frozen=True)
class Drawing:
    """What was drawn, for a plot to add its own marks and its legend."""

    figure: Figure
    panels: list[tuple[Axes, pd.DataFrame]]
    styles: dict[str, dict[str, Any]]
    keys: dict[str, Artist]


def styles_of(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    lines = list(dict.fromkeys(rows[LINE]))
    colours = canvas.colours(len(lines))
    return {line: {"color": colours[n], "marker": canvas.marker(n)} for n, line in enumerate(lines)}


def draw_curves(
    curves: Curves, y: xr.DataArray, ax: Axes | None, *, through: float | None = None
) -> Drawing:
    """`through` is a value that the y axis must hold."""
    rows, found = curves.points.rows, curves.points
    x = found.trials[curves.x] if curves.x in found.trials else xr.DataArray(name=curves.x)
    facets, columns = _facets(rows, curves.facets)
    is_wide = not is_numeric(rows[curves.x]) and rows[curves.x].nunique() > MOST_TICKS
    each = (7.0, 3.8) if is_wide else None
    figure, axes = canvas.panels(
        len(facets), ax, columns=columns or (1 if is_wide else None), each=each
    )
    styles, caption = styles_of(rows), " ".join(found.notes)
    # Applications differ by orders of magnitude; other panels are there to be compared.
    is_shared = len(facets) > 1 and "app" not in curves.facets
    drawn = []
    for panel, facet in zip(axes, facets, strict=True):
        if facet.empty and len(facets) > 1:
            panel.set_axis_off()
            continue
        draw_panel(panel, facet, x, y, styles, scale=rows if is_shared else None, through=through)
        drawn.append((panel, facet))
        if curves.facets and len(facet):
            title = textwrap.fill(names_of(facet[:1], curves.facets)[0], 36)
            panel.set_title(canvas.plain(title), loc="left", fontsize=10.5, color=canvas.INK)
    if not curves.facets:
        canvas.headline(axes[0], title_of(rows), caption)
    elif ax is None:
        canvas.heading(figure, title_of(rows), caption)
    return Drawing(figure, drawn, styles, keys_of(rows, styles))


def _facets(rows: pd.DataFrame, labels: Sequence[str]) -> tuple[list[pd.DataFrame], int | None]:
    """The rows of each panel; and with two labels, how many panels lie side by side."""
    if not labels or rows.empty:
        return [rows], None
    values = [in_natural_order(list(dict.fromkeys(rows[name].dropna()))) for name in labels]
    facets = []
    for cell in itertools.islice(itertools.product(*values), canvas.MOST_PANELS**2):
        matches = [rows[name] == value for name, value in zip(labels, cell, strict=True)]
        facets.append(rows[np.all(matches, axis=0)])
    return facets, len(values[-1]) if len(labels) > 1 else None


def draw_panel(
    ax: Axes,
    rows: pd.DataFrame,
    x: xr.DataArray,
    y: xr.DataArray,
    styles: dict[str, dict[str, Any]],
    *,
    scale: pd.DataFrame | None = None,
    through: float | None = None,
) -> None:
    """The y axis holds the values of `scale`, by default those of `rows`."""
    rows = rows.assign(_x=_lay_out_x(ax, rows[x.name], x)).sort_values("_x")
    timed = rows[rows[y.name].notna() & is_ok(rows)]
    held = timed if scale is None else scale[is_ok(scale)]
    values = np.append(held[y.name].dropna().to_numpy(float), [through] if through else [])
    if ax.has_data():  # the user's own marks stay in view
        values = np.append(values, ax.dataLim.intervaly[np.isfinite(ax.dataLim.intervaly)])
    if canvas.spans_decades(values):
        ax.set_yscale("log")
    if values.size:
        ends = held.filter([f"{y.name}_low", f"{y.name}_high"]).to_numpy(float)
        _lay_out_y(ax, values, ends, has_failed(rows if scale is None else scale).any())
    # Nothing lies between two applications or two devices, so no line joins them.
    joined = x.name == "problem_size" or is_numeric(rows[x.name])
    for number, (line, style) in enumerate(styles.items()):
        shift = 0 if joined else DODGE * ((number + 0.5) / len(styles) - 0.5)
        own = timed[timed[LINE] == line]
        _draw_line(ax, own.assign(_x=own["_x"] + shift), str(y.name), style, joined)
        failed = rows["_x"][has_failed(rows) & (rows[LINE] == line)]
        if len(failed):  # along the top edge: they have no value
            height = np.full(len(failed), 0.97 - 0.025 * (number % 6))
            edge = ax.get_xaxis_transform()
            ax.plot(failed + shift, height, "x", color=style["color"], mew=2, transform=edge)
    if values.size:
        canvas.label_with_units(ax.yaxis, canvas.units_of(y))
    else:
        ax.set_yticks([])
    ax.set_xlabel(canvas.plain(canvas.name_of(x)), color=canvas.INK)
    ax.set_ylabel(canvas.plain(canvas.name_of(y)), color=canvas.INK)


def _draw_line(ax: Axes, rows: pd.DataFrame, y: str, style: dict[str, Any], joined: bool) -> None:
    if rows.empty:
        return
    colour, dashes = style["color"], "-" if joined else ""
    # No estimator: seaborn would average in the axis's scale, and disagree with the table.
    data = rows[["_x", y]].reset_index(drop=True)
    sns.lineplot(data, x="_x", y=y, estimator=None, ax=ax, ms=6.5, linestyle=dashes, **style)
    if f"{y}_low" in rows:
        interval = (rows["_x"], rows[f"{y}_low"], rows[f"{y}_high"])
        ax.fill_between(*interval, color=colour, alpha=0.15, linewidth=0, visible=joined)
        ax.vlines(*interval, color=colour, linewidth=1.2)
    near = rows[rows["near_timer_floor"]]
    ax.scatter(near["_x"], near[y], s=30, marker=style["marker"], fc="white", ec=colour, zorder=3)


def _lay_out_x(ax: Axes, values: pd.Series, x: xr.DataArray) -> list[float]:
    """Fix the axis by all points, measured or not, so that it holds still while a curve grows."""
    labels = list(dict.fromkeys(values.dropna().tolist()))
    if not labels or not is_numeric(values):
        labels = in_natural_order(labels)
        widths = [len(str(label)) + 1 for label in labels]
        widest = max(map(np.mean, itertools.pairwise(widths)), default=0)  # of two neighbours
        is_long = widest * len(labels) > 14 * canvas.inches(ax)[0]
        slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        texts = [canvas.short(label, LONGEST_TICK) for label in labels]
        ax.set_xticks(range(len(labels)), texts, **slant if is_long else {})
        margin = 0.3 if x.name == "problem_size" else 0.5
        ax.set_xlim(-margin, max(len(labels), 1) - 1 + margin)
        return [labels.index(value) if value in labels else np.nan for value in values.tolist()]
    low, high = min(labels), max(labels)
    if canvas.spans_decades(labels):
        ax.set_xscale("log")
        ax.set_xlim(low / (high / low) ** 0.05, high * (high / low) ** 0.05)
    else:
        margin = 0.05 * ((high - low) or abs(low) or 1)
        ax.set_xlim(low - margin, high + margin)
    texts = [f"{label:,.10g}" for label in labels]
    is_crowded = sum(len(text) + 1 for text in texts) > 13 * canvas.inches(ax)[0]
    if "units" in x.attrs or len(labels) > MOST_TICKS or is_crowded:
        canvas.label_with_units(ax.xaxis, canvas.units_of(x))
    else:
        ax.set_xticks(labels, _spaced(ax, labels, texts))
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    return [float(value) for value in values.tolist()]


def _spaced(ax: Axes, ticks: list[float], texts: list[str]) -> list[str]:
    """A text that would touch the one before it goes on a second line."""
    shares = (ax.transScale + ax.transLimits).transform([(tick, 1) for tick in ticks])[:, 0]
    places, spaced, end = shares * 13 * canvas.inches(ax)[0], list(texts), -np.inf
    for at in np.argsort(places):
        if places[at] - len(texts[at]) / 2 < end + 0.5:
            spaced[at] = f"\n{texts[at]}"
        else:
            end = places[at] + len(texts[at]) / 2
    return spaced


def _lay_out_y(ax: Axes, values: np.ndarray, ends: np.ndarray, has_crosses: bool) -> None:
    """Room for the intervals, unless one is so wide that it would flatten the curves."""
    low, high, headroom = values.min(), values.max(), 0.25 if has_crosses else 0.07
    if low < 0 or not high:
        return
    ends = np.append(np.clip(ends[np.isfinite(ends)], low / 3, high * 3), values)
    low, high = ends.min(), ends.max()
    if ax.get_yscale() == "log":
        span = max(high / low, 2)
        ax.set_ylim(low / span**0.05, high * span**headroom)
    else:
        ax.set_ylim(0, high * (1.05 + headroom))


def keys_of(rows: pd.DataFrame, styles: dict[str, dict[str, Any]]) -> dict[str, Artist]:
    keys: dict[str, Artist] = {line: canvas.key(**style) for line, style in styles.items() if line}
    if has_failed(rows).any():
        keys["failed or invalid"] = canvas.key(marker="x", mew=2, ls="")
    if rows["near_timer_floor"].any():
        keys["near the timer's floor"] = canvas.key(marker="o", mfc="white", ls="")
    return keys
