"""An estimate of the winner's score on new data. The best score is a maximum over noisy values, so it is too high."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from searchlab.formatting import format_number
from searchlab.study.trial import Epoch, Trial
from searchlab.trainable.folds import get_fold_metric

NEIGHBOUR_RADIUS = 2
"""In epochs, on each side of the best."""
METHOD_DESCRIPTIONS = {
    "nested_folds": "each fold scores the trial and epoch that the other folds select",
    "neighbouring_epochs": "the mean of the epochs around the best; still optimistic, as one split selected the trial",
    "best_epoch": "the score that selected the trial and its epoch, so it is optimistic",
}


@dataclass(frozen=True)
class ScoreEstimate:
    metric: str
    value: float
    method: Literal["nested_folds", "neighbouring_epochs", "best_epoch"]
    standard_error: float | None = None
    """Over folds."""

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" ± {self.standard_error:.2g} (standard error)"
        return f"{self.metric} {format_number(self.value)}{error}"

    @property
    def description(self) -> str:
        return METHOD_DESCRIPTIONS[self.method]


def estimate_score(trials: Sequence[Trial], metric: str, sign: int, fold_count: int | None) -> ScoreEstimate:
    """Allow for the selection among `trials`, which have values and begin with the selected one, and their epochs."""
    if fold_count:
        return _estimate_by_folds(trials, metric, sign, fold_count)
    trial = trials[0]
    assert trial.best
    epochs = [epoch for epoch in trial.history if _has_value(epoch, metric)]
    values = [epoch.metrics[metric] for epoch in epochs]
    index = [epoch.number for epoch in epochs].index(trial.best.number)
    radius = min(NEIGHBOUR_RADIUS, index, len(values) - 1 - index)  # a one-sided window would measure the trend
    neighbours = values[index - radius : index] + values[index + 1 : index + 1 + radius]
    if not neighbours:
        return ScoreEstimate(metric, values[index], "best_epoch")
    return ScoreEstimate(metric, statistics.fmean(neighbours), "neighbouring_epochs")


def _estimate_by_folds(trials: Sequence[Trial], metric: str, sign: int, fold_count: int) -> ScoreEstimate:
    """Every recorded epoch is a candidate, as in the sweep itself, however long ASHA let its trial run."""
    names = [get_fold_metric(metric, fold) for fold in range(fold_count)]
    # In trial order: the order of `trials` depends on every fold, so it must not break ties.
    epochs = (epoch for trial in sorted(trials, key=lambda trial: trial.number) for epoch in trial.history)
    rows = [[epoch.metrics[name] for name in names] for epoch in epochs if _has_value(epoch, metric)]
    scores = [max(rows, key=lambda row: sign * sum(row[:fold] + row[fold + 1 :]))[fold] for fold in range(fold_count)]
    return ScoreEstimate(metric, statistics.fmean(scores), "nested_folds", statistics.stdev(scores) / fold_count**0.5)


def _has_value(epoch: Epoch, metric: str) -> bool:
    return math.isfinite(epoch.metrics.get(metric, math.nan))
