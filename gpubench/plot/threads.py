"""Speed-up and parallel efficiency against the number of threads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpubench.plot import canvas
from gpubench.plot.lines import draw_panel, keys_of, styles_of
from gpubench.results.curves import LINE
from gpubench.results.parallelism import THREADS, law, parallelism
from gpubench.results.points import counted, is_ok, title_of

IDEAL: dict[str, Any] = {"color": canvas.INK, "linestyle": "--", "linewidth": 1}


def threads(
    ds: xr.Dataset, metric: str = "time", *, weak: bool | None = None, ax: Axes | None = None
) -> Figure:
    """Speed-up and efficiency over the fewest threads, with the ideal and a fitted serial share.

    Scaling is weak where the problem grows with `threads`, unless `weak` says otherwise. Amdahl's
    law is fitted to strong scaling and Gustafson's to weak. With `ax`, only speed-up is drawn.
    """
    found = parallelism(ds, metric, weak=weak)
    rows, styles = found.rows, styles_of(found.rows)
    is_weak = rows["scaling"].iloc[0] == "weak"
    figure, axes = canvas.panels(2 if ax is None else 1, ax, each=(3.6, 3.3))
    names = {"speedup": "scaled speed-up" if is_weak else "speed-up"}
    names["efficiency"] = "parallel efficiency"
    bases = rows["base_threads"].dropna().unique()
    for panel, (column, name) in zip(axes, names.items(), strict=False):
        y = xr.DataArray(name=column, attrs={"long_name": name})
        top = rows[THREADS].max() / min(bases, default=1) if column == "speedup" else 1
        draw_panel(panel, rows, xr.DataArray(name=THREADS), y, styles, through=top)
        _draw_models(panel, rows, styles, column, is_weak)
        _lay_out(panel, column)
    keys = {}
    for line, key in keys_of(rows, styles).items():
        keys[_with_fit(line, rows[rows[LINE] == line], len(bases) > 1)] = key
    if "" in styles:
        keys = {_with_fit("", rows, False) or "measured": canvas.key(**styles[""])} | keys
    keys["ideal"] = canvas.key(**IDEAL)
    keys[f"{'Gustafson' if is_weak else 'Amdahl'}'s law, fitted"] = canvas.key(ls=":")
    caption = " ".join([*_notes(rows, bases, canvas.name_of(ds[metric])), *found.notes])
    if ax is None:
        canvas.heading(figure, title_of(rows), caption)
    else:
        canvas.headline(ax, title_of(rows), caption)
    canvas.legend(figure, ax, keys)
    return figure


def _draw_models(
    ax: Axes, rows: pd.DataFrame, styles: dict[str, dict[str, Any]], column: str, weak: bool
) -> None:
    def draw(base: float, last: float, serial: float, **style: Any) -> None:
        counts = np.geomspace(base, last, 60)
        speedups = law(serial, counts, base, weak)
        values = speedups if column == "speedup" else speedups * base / counts
        ax.plot(counts, values, scalex=False, scaley=False, zorder=1.5, **style)

    for base in rows["base_threads"].dropna().unique():
        draw(base, rows[THREADS].max(), 0.0, **IDEAL)
    for line, style in styles.items():
        curve = rows[(rows[LINE] == line) & rows["speedup"].notna()]
        if len(curve):
            base, serial = curve[["base_threads", "serial_fraction"]].iloc[0]
            draw(base, curve[THREADS].max(), serial, color=style["color"], linestyle=":")


def _lay_out(ax: Axes, column: str) -> None:
    """Speed-up takes the scale of the threads, so that the ideal is straight."""
    low, high = ax.get_ylim()
    if column == "speedup" and ax.get_xscale() == "log":
        ax.set_yscale("log")
        ax.set_ylim(min(low or 0.9, 0.9), high)
        ax.yaxis.set_major_locator(ticker.LogLocator(2))
        ax.yaxis.set_minor_locator(ticker.NullLocator())
    else:
        ax.set_yscale("linear")
        ax.set_ylim(0, high)
    is_share = column == "efficiency"
    ax.yaxis.set_major_formatter("{x:.0%}" if is_share else "{x:g}" + canvas.TIMES)


def _with_fit(line: str, curve: pd.DataFrame, names_base: bool) -> str:
    if curve["speedup"].isna().all():
        return line
    base, serial = curve[["base_threads", "serial_fraction"]].iloc[0]
    fit = f"{serial:.1%} serial"
    ends = curve.filter(["serial_fraction_low", "serial_fraction_high"]).iloc[0].dropna()
    fit += " ({:.1%} to {:.1%})".format(*ends) if len(ends) == 2 else ""
    if np.isnan(serial):
        fit = (
            "above the ideal"
            if curve["efficiency"].max() > 1 and curve["speedup"].min() >= 1
            else "no gain"
        )
    fit += f", over {counted(int(base), 'thread')}" * names_base
    return f"{line}: {fit}" if line else fit


def _notes(rows: pd.DataFrame, bases: Sequence[float], metric: str) -> list[str]:
    over = counted(int(bases[0]), "thread") if len(bases) == 1 else "the fewest threads"
    notes = [f"{rows['scaling'].iloc[0].capitalize()} scaling of {metric}, over {over}."]
    if (rows.groupby(LINE)["speedup"].count() == 2).any():
        notes.append("A fit through two counts is exact, so it does not test the law.")
    if alone := int((is_ok(rows) & rows["speedup"].isna()).sum()):
        notes.append(f"Not shown: {counted(alone)} with no other count to compare.")
    return notes
