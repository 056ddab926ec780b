"""How much each parameter matters, estimated from a model of the measured points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpubench.results.layout import in_natural_order
from gpubench.results.rivals import varies

FEWEST_POINTS = 10
# More points hardly move the estimate, and a figure should not take longer than a few seconds.
MOST_POINTS = 3000
FOLDS = 5
TREES = 30
# Small sets are shuffled several times, until about this many predictions are averaged.
SHUFFLED_POINTS = 2000


@dataclass(frozen=True)
class Importance:
    """`shares` of the variance, largest first, with standard `errors` over the held-out points.

    A share includes interactions, so the shares can sum to more than 1. `fit` is R² on
    held-out points.
    """

    shares: pd.Series
    errors: pd.Series
    fit: float
    points: int
    logarithmic: bool


def obstacle(rows: pd.DataFrame, knobs: Sequence[str], metric: str) -> str | None:
    """Why these `ok` rows allow no estimate, if so."""
    if len(rows) < FEWEST_POINTS:
        return f"An estimate needs {FEWEST_POINTS} ok points; there are {len(rows)}."
    if not any(varies(rows[name]) for name in knobs):
        return "No parameter varies among the ok points."
    return None if varies(_sample(rows)[metric]) else f"{metric} hardly varies among the ok points."


def estimate(rows: pd.DataFrame, knobs: Sequence[str], metric: str) -> Importance:
    """Permutation importance of a cross-validated forest of extremely randomised trees."""
    rows = _sample(rows)
    names = [name for name in knobs if varies(rows[name])]
    features = np.column_stack([_ranks(rows[name]) for name in names] or [np.zeros(len(rows))])
    target, logarithmic = _target(rows[metric])
    errors, shuffled = _held_out_errors(features, (target - target.mean()) / target.std())
    # Redrawing a parameter adds twice the variance that it accounts for.
    effects = pd.DataFrame((shuffled - errors[:, None])[:, : len(names)] / 2, columns=names)
    shares = effects.mean().clip(lower=0).sort_values(ascending=False, kind="stable")
    fit = float(1 - errors.mean())
    return Importance(shares, effects.sem()[shares.index], fit, len(rows), logarithmic)


def by_main_effect(rows: pd.DataFrame, knobs: Sequence[str], metric: str) -> list[str]:
    """`knobs`, the strongest first by a quick measure: the variance that each explains alone."""
    target = pd.Series(_target(rows[metric])[0], rows.index)

    def unexplained(name: str) -> float:
        groups = target.groupby(rows[name], sort=False, dropna=False)
        freedom = len(rows) - groups.ngroups
        residue = ((target - groups.transform("mean")) ** 2).sum()
        return residue / freedom if freedom else np.inf

    return sorted(knobs, key=unexplained)


def _sample(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(min(len(rows), MOST_POINTS), random_state=0)


def _target(values: pd.Series) -> tuple[np.ndarray, bool]:
    """Logarithms, where they exist, so that a few very slow points do not decide everything."""
    is_positive = bool((values > 0).all())
    return np.log(values.to_numpy()) if is_positive else values.to_numpy(), is_positive


def _ranks(labels: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    rank = {value: position for position, value in enumerate(in_natural_order(list(distinct)))}
    return np.array([rank.get(value, -1) for value in distinct], float)[codes]


def _held_out_errors(features: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's squared error: as it is, and with each feature redrawn from other points."""
    from sklearn.ensemble import ExtraTreesRegressor

    rng, count = np.random.default_rng(0), len(target)
    errors, shuffled = np.empty(count), np.empty(features.shape)
    copies = max(1, SHUFFLED_POINTS // count)
    for fold in range(FOLDS):
        held = np.arange(count) % FOLDS == fold
        model = ExtraTreesRegressor(TREES, random_state=fold).fit(features[~held], target[~held])
        errors[held] = (model.predict(features[held]) - target[held]) ** 2
        for column in range(features.shape[1]):
            changed = np.tile(features[held], (copies, 1))
            changed[:, column] = rng.choice(features[:, column], len(changed))
            predicted = model.predict(changed).reshape(copies, -1)
            shuffled[held, column] = ((predicted - target[held]) ** 2).mean(axis=0)
    return errors, shuffled
