"""`ds.gb.plot`: each method forwards to a figure's own module."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import xarray as xr
from matplotlib.figure import Figure

from gpubench.plot.convergence import convergence
from gpubench.plot.distribution import distribution
from gpubench.plot.heatmap import heatmap
from gpubench.plot.importance import importance
from gpubench.plot.pareto import pareto
from gpubench.plot.scaling import scaling

P = ParamSpec("P")


def _method(
    plot: Callable[Concatenate[xr.Dataset, P], Figure],
) -> Callable[Concatenate[Any, P], Figure]:
    @wraps(plot)
    def method(self: "Plots", /, *args: P.args, **kwargs: P.kwargs) -> Figure:
        return plot(self._ds, *args, **kwargs)

    return method


class Plots:
    """Every plot returns its figure."""

    def __init__(self, ds: xr.Dataset) -> None:
        self._ds = ds

    scaling = _method(scaling)
    convergence = _method(convergence)
    distribution = _method(distribution)
    heatmap = _method(heatmap)
    importance = _method(importance)
    pareto = _method(pareto)
