"""Dwarfs on Accelerators (B. Johnston and J. Milthorpe, ICPP 2018 Companion).

Eight applications at four sizes on fifteen devices. The timings are those that the authors
released with their study of prediction.
"""

from gpubench.published.dwarfs_data import load
from gpubench.published.dwarfs_findings import side_by_side
from gpubench.published.dwarfs_plots import plot, plot_devices
from gpubench.published.dwarfs_work import APPS, times

__all__ = ["APPS", "load", "plot", "plot_devices", "side_by_side", "times"]
