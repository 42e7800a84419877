"""Each trial's forecast: its expected final score, as CurveModel defines it, with a variance."""

from dataclasses import dataclass

import numpy as np

from searchlab.study.curve_model import CurveModel
from searchlab.study.curves import LearningCurves

INVALID_MARGIN = 0.1
REFIT_GROWTH = 1.04
"""The models are fitted again once the sweep's epochs have grown by this factor, or a trial has completed."""


@dataclass
class Forecasts:
    means: np.ndarray
    """[trials, objectives]. Lower is better. NaN for a trial at level 0."""
    variances: np.ndarray
    """[trials, objectives]"""
    discordances: np.ndarray
    """By level: the highest of the objectives' `CurveModel.discordances`."""


class Forecaster:
    def __init__(self, curves: LearningCurves) -> None:
        self.curves = curves
        self._update_count = curves.update_count - 1
        self._models: list[CurveModel] = []
        self._fitted_epochs = 0
        self._fitted_completions = 0

    def get_forecasts(self) -> Forecasts:
        """Bring the forecasts up to date first. The caller must not modify them."""
        if self._update_count != self.curves.update_count:
            self._update_count = self.curves.update_count
            self._update_models()
            self._update_forecasts()
        return self._forecasts

    def get_sampler_targets(self) -> np.ndarray:
        """Return the means, in which a trial that ended without a value is worse than all others."""
        means = self.get_forecasts().means
        worst_scores = np.fmax.reduce(means, axis=0, initial=np.nan)
        return np.where(self.curves.rows["is_invalid"][:, None], worst_scores + INVALID_MARGIN, means)

    def _update_models(self) -> None:
        levels = self.curves.rows["level"]
        epochs = self.curves.count_epochs()
        completions = np.count_nonzero(levels == self.curves.final_level)
        if self._models and epochs <= REFIT_GROWTH * self._fitted_epochs and completions == self._fitted_completions:
            return
        self._fitted_epochs = epochs
        self._fitted_completions = completions
        rows = self.curves.rows[levels > 0]
        self._models = []
        discordances = np.zeros(self.curves.final_level + 1)
        if len(rows):
            basis = self.curves.transform.compute_additive_basis(rows["point"])
            self._models = [CurveModel(losses, rows["level"], basis) for losses in rows["losses"].swapaxes(0, 1)]
            discordances = np.max([model.discordances for model in self._models], axis=0)
        empty = np.zeros((0, rows["losses"].shape[1]))
        self._forecasts = Forecasts(empty, empty, discordances)
        self._predicted_levels = np.zeros(0, int)

    def _update_forecasts(self) -> None:
        """Predict only for the trials whose level has changed since the previous call."""
        rows = self.curves.rows
        levels = rows["level"].copy()
        forecasts = self._forecasts
        padding = np.full((len(rows) - len(forecasts.means), forecasts.means.shape[1]), np.nan)
        forecasts.means = np.vstack([forecasts.means, padding])
        forecasts.variances = np.vstack([forecasts.variances, padding])
        has_changed = levels != np.append(self._predicted_levels, np.zeros(len(padding), int))
        self._predicted_levels = levels
        forecasts.means[has_changed] = np.nan
        for level in set(levels[has_changed].tolist()) - {0}:
            numbers = np.flatnonzero(has_changed & (levels == level))
            basis = self.curves.transform.compute_additive_basis(rows["point"][numbers])
            for index, model in enumerate(self._models):
                prediction = model.predict_scores(level, rows["losses"][numbers, index], basis)
                forecasts.means[numbers, index], forecasts.variances[numbers, index] = prediction
