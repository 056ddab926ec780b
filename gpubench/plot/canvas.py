"""The look that all figures share.

Nothing here touches pyplot, rcParams or mathtext: widgets draw from a thread while cells run.
"""

import io
import math
from collections.abc import Sequence
from typing import Any

import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from gpubench.model.errors import GpubenchError
from gpubench.model.units import readable

INK, FAINT, GRID, FAILED = "#2b2f36", "#6b7280", "#e5e7eb", "#b3261e"
MARKERS = "osD^vP*Xph"
DPI = 130
MOST_COLUMNS = 4
MOST_PANELS = 64


class NotebookFigure(Figure):
    """Shows itself in a notebook whether or not pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI)
    return buffer.getvalue()


def panels(count: int = 1, ax: Axes | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with `count` styled panels, or the one that the user brought."""
    if ax is not None:
        if count > 1:
            raise GpubenchError(f"This plot has {count} panels, so it cannot use ax=. Select one.")
        figure = ax.get_figure(root=True)
        assert figure is not None
        return figure, [_styled(ax)]
    if count > MOST_PANELS:
        raise GpubenchError(f"That is {count} panels; the limit is {MOST_PANELS}. Select fewer.")
    rows = math.ceil(count / MOST_COLUMNS)
    columns = math.ceil(count / rows)
    size = (7.6, 4.3) if count == 1 else (3.1 * columns + 1, 2.6 * rows + 0.8)
    figure = NotebookFigure(figsize=size, layout="constrained", facecolor="white")
    return figure, [_styled(figure.add_subplot(rows, columns, i + 1)) for i in range(count)]


def _styled(ax: Axes) -> Axes:
    ax.grid(True, color=GRID, linewidth=0.8)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(FAINT)
    ax.tick_params(which="both", color=FAINT, labelcolor=INK, labelsize=9)
    return ax


def colours(count: int) -> Sequence[Any]:
    """Safe for colour-blind readers; past ten they repeat, and markers tell them apart."""
    return sns.color_palette("colorblind", count)


def plain(text: object) -> str:
    """A user's label, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def label_with_units(axis: Axis, units: str) -> None:
    """Tick labels such as `200 µs`. Call it once the limits are final."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log":
        decades = math.log10(high / low)
        if decades < 0.8:
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        else:
            subs = (1.0, 2.0, 5.0) if decades < 2.5 else (1.0,)
            axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=10))
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: plain(readable(value, units))))
