"""Which parameters matter."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpubench.plot import canvas
from gpubench.results.importance import FOLDS, Importance, estimate, obstacle
from gpubench.results.rivals import chosen_metric, contests

# Under this R², most of the variation is something that the model has not learnt.
POOR_FIT = 0.5


def importance(ds: xr.Dataset, metric: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Each parameter's estimated share of the variation in `metric` among the `ok` points.

    The caption gives the method and how well its model predicts points that it has not seen.
    """
    metric = chosen_metric(ds, metric)
    found = contests(ds, [metric])
    figure, axes = canvas.panels(len(found), ax, roomy=True)
    for panel, contest in zip(axes, found, strict=True):
        rows = contest.scored(metric)
        if rows.empty:
            canvas.say(panel, contest.title, contest.why_unscored(metric))
        elif reason := obstacle(rows, contest.knobs, metric):
            canvas.say(panel, contest.title, reason)
        else:
            result = estimate(rows, contest.knobs, metric)
            _draw(panel, result, canvas.name_of(ds[metric]))
            canvas.headline(panel, contest.title, _caption(result, len(rows)))
    return figure


def _draw(ax: Axes, result: Importance, metric: str) -> None:
    positions = range(len(result.shares))
    colour = canvas.colours(1)[0] if result.fit >= POOR_FIT else canvas.MUTED
    whiskers = {"ecolor": canvas.INK, "elinewidth": 1}
    bars = ax.barh(
        positions, result.shares, 0.68, xerr=result.errors, color=colour, error_kw=whiskers
    )
    labels = [f"{share:.0%}" for share in result.shares]
    ax.bar_label(bars, labels, padding=4, fontsize=8.5, color=canvas.INK)
    ax.set_yticks(positions, [canvas.plain(name) for name in result.shares.index])
    spare = max(0, 4 - len(positions)) / 2
    ax.set_ylim(len(positions) - 0.4 + spare, -0.6 - spare)
    ax.set_xlim(0, max([0.1, *(1.12 * (result.shares + result.errors))]))
    ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")
    ax.grid(False, axis="y")
    of = f"log {metric}" if result.logarithmic else metric
    ax.set_xlabel(canvas.plain(f"share of the variance of {of}"), color=canvas.INK)


def _caption(result: Importance, available: int) -> str:
    points = f"{result.points:,}" + (f" of {available:,}" if available > result.points else "")
    verdict = ": too poor a fit to rely on" if result.fit < POOR_FIT else ""
    return (
        "Estimated by shuffling each parameter in a forest of trees; interactions included, "
        f"± 1 standard error. R² = {result.fit:.2f} on held-out points ({FOLDS} folds, "
        f"{points} ok points){verdict}."
    )
