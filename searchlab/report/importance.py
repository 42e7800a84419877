"""Parameter importance, estimated from stopped trials as well as completed ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from searchlab.space.schema import Distribution
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

FOLD_COUNT = 5
TREE_COUNT = 40
PERMUTATION_COUNT = 8
MAX_LEAF_COUNT = 128
MIN_CORRELATION_Z_SCORE = 2.33
"""Predictions are better than chance if their correlation with the target is this many standard errors above zero."""


@dataclass(frozen=True)
class Importance:
    fractions: dict[str, float]
    """By parameter, in descending order, with sum 1. Empty if the forest predicts no better than chance."""
    r_squared: float
    """On held-out configurations."""


def compute_win_rates(sweep: Sweep) -> dict[Trial, float]:
    """Return the fraction of the other trials that each trial outperforms. The report calls this its standing.

    Each pair is compared by its best scores up to the last epoch that both trials reached, and a tie counts half.
    A trial with no finite epoch loses to all others. Failed trials are excluded, as the cause may be the machine.
    """
    metric = sweep.space.metric[0]
    sign = sweep.space.signs[0]
    trials = [trial for trial in sweep.trials if trial.values or trial.state == "diverged"]
    curves = [
        np.maximum.accumulate([sign * epoch.metrics.get(metric, -sign * np.inf) for epoch in trial.finite_history])
        if trial.values
        else [-np.inf]
        for trial in trials
    ]
    lengths = np.array([len(curve) for curve in curves])
    offsets = lengths.cumsum() - lengths
    all_scores = np.concatenate(curves)
    wins = np.full(len(trials), -0.5)  # cancels each trial's tie with itself
    for length in np.unique(lengths):
        indices = np.flatnonzero(lengths >= length)
        scores = all_scores[offsets[indices] + length - 1]
        is_last_epoch = lengths[indices] == length
        wins[indices[is_last_epoch]] += _count_wins(scores[is_last_epoch], scores)
        wins[indices[~is_last_epoch]] += _count_wins(scores[~is_last_epoch], scores[is_last_epoch])
    return dict(zip(trials, (wins / max(len(trials) - 1, 1)).tolist(), strict=True))


def compute_importance(
    distributions: Mapping[str, Distribution], configurations: Sequence[Mapping[str, Any]], target: np.ndarray
) -> Importance:
    """Return the cross-validated permutation importance for a forest that predicts `target` from `configurations`."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.model_selection import KFold

    rng = np.random.default_rng(0)
    columns = {
        name: _build_feature_columns(name, distribution, configurations, rng)
        for name, distribution in distributions.items()
        if any(name in params for params in configurations)
    }
    features = np.hstack(list(columns.values())).astype(np.float32)
    param_indices = np.repeat(np.arange(len(columns)), [block.shape[1] for block in columns.values()])
    predicted = np.zeros(len(target))
    permuted_errors = np.zeros(len(columns))
    for train, test in KFold(FOLD_COUNT, shuffle=True, random_state=0).split(features):
        forest = ExtraTreesRegressor(TREE_COUNT, min_samples_leaf=2, max_leaf_nodes=MAX_LEAF_COUNT, random_state=0)
        predicted[test] = forest.fit(features[train], target[train]).predict(features[test])
        for index in range(len(columns)):
            random_rows = features[rng.integers(len(target), size=(PERMUTATION_COUNT, len(test)))]
            permuted = np.where(param_indices == index, random_rows, features[test]).reshape(-1, len(param_indices))
            residuals = forest.predict(permuted).reshape(PERMUTATION_COUNT, -1) - target[test]
            permuted_errors[index] += (residuals**2).sum() / PERMUTATION_COUNT
    error = ((predicted - target) ** 2).sum()
    increases = np.maximum(permuted_errors - error, 0)
    if not (np.ptp(target) > 1e-12 and np.ptp(predicted) and increases.any()):
        return Importance({}, 0.0)
    r_squared = float(1 - error / target.var() / len(target))
    if r_squared <= 0 or np.corrcoef(predicted, target)[0, 1] * math.sqrt(len(target)) < MIN_CORRELATION_Z_SCORE:
        return Importance({}, r_squared)
    fractions = dict.fromkeys(distributions, 0.0)
    fractions.update(zip(columns, (increases / increases.sum()).tolist(), strict=True))
    return Importance(dict(sorted(fractions.items(), key=lambda item: -item[1])), r_squared)


def encode_values(distribution: Distribution, values: Sequence[Any]) -> np.ndarray:
    """Convert `values` to floats. A choice becomes its index in `list_choices(distribution)`."""
    if not distribution.choices:
        return np.array(values, float)
    indices = {repr(choice): index for index, choice in enumerate(list_choices(distribution))}
    return np.array([indices[repr(value)] for value in values], float)


def list_choices(distribution: Distribution) -> list[Any]:
    """Return the choices, sorted if they are all numbers."""
    choices = list(distribution.choices or ())
    return sorted(choices) if _is_numeric(distribution) else choices


def _is_numeric(distribution: Distribution) -> bool:
    return all(type(choice) in (int, float) for choice in distribution.choices or ())


def _count_wins(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    other_scores = np.sort(other_scores)
    return (other_scores.searchsorted(scores, "left") + other_scores.searchsorted(scores, "right")) / 2


def _build_feature_columns(
    name: str, distribution: Distribution, configurations: Sequence[Mapping[str, Any]], rng: np.random.Generator
) -> np.ndarray:
    """Encode parameter `name` as ranks if it is numeric, so that its scale is irrelevant, and otherwise as one-hot.

    It takes random values where it is inactive. A missing value would give it the importance of its `when` condition.
    """
    active_values = encode_values(distribution, [params[name] for params in configurations if name in params])
    column = rng.choice(active_values, len(configurations))
    column[[name in params for params in configurations]] = active_values
    if _is_numeric(distribution):
        return np.unique(column, return_inverse=True)[1][:, None]
    return column[:, None] == np.unique(active_values)
