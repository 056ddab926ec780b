"""Predicting run time from AIWC features (B. Johnston, G. Falzon and J. Milthorpe, HPCS 2018)."""

from gpubench.published.dwarfs_data import load
from gpubench.published.prediction_errors import errors, side_by_side
from gpubench.published.prediction_forest import validate
from gpubench.published.prediction_model import Predictor
from gpubench.published.prediction_plots import plot, plot_predictions
from gpubench.published.prediction_runs import runs_of

__all__ = [
    "Predictor",
    "errors",
    "load",
    "plot",
    "plot_predictions",
    "runs_of",
    "side_by_side",
    "validate",
]
