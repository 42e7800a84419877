"""A Gaussian process whose mean follows an earlier sweep's model, as far as that model predicts the new results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from searchlab.study.curve_model import standardize_values
from searchlab.study.samplers.gaussian_process import GaussianProcess
from searchlab.study.transform import SearchSpaceTransform

MAX_EARLIER_TRIALS = 192
"""Half are the best trials, and half are spread evenly over the others."""
EARLIER_FIT_COUNT = 3
CANDIDATE_COUNT = 32
PRIOR_CORRELATION = 0.7
PRIOR_OBSERVATION_COUNT = 4
MAX_WEIGHT = 0.9

EarlierTrials = Sequence[tuple[Mapping[str, Any], float]]
"""An earlier sweep's params, as Optuna represents them, and scores, best first."""


class WarmStartedProcess(GaussianProcess):
    def __init__(self, transform: SearchSpaceTransform, trials: EarlierTrials) -> None:
        super().__init__(transform)
        half = MAX_EARLIER_TRIALS // 2
        indices = np.unique(np.r_[:half, np.linspace(0, len(trials) - 1, half)].astype(int).clip(0, len(trials) - 1))
        points = np.array([transform.encode_params(trials[index][0]) for index in indices])
        points = np.where(np.isnan(points), np.random.default_rng(0).random(points.shape), points)
        targets = standardize_values(np.array([score for _, score in trials]))[indices]
        self.best_earlier_points = points[:CANDIDATE_COUNT]
        self._earlier_model = GaussianProcess(transform)
        for _ in range(EARLIER_FIT_COUNT):
            self._earlier_model.fit_targets(points, targets, np.zeros(len(points)))
        self.weight = PRIOR_CORRELATION
        """The correlation of the earlier model's predictions with the latest targets, or 0 if it is negative."""

    def fit_targets(self, points: np.ndarray, targets: np.ndarray, variances: np.ndarray) -> None:
        predictions = self._predict_earlier_scores(points)
        self._earlier_mean = predictions.mean()
        self._earlier_std = predictions.std() or 1
        products = standardize_values(predictions) @ standardize_values(targets)
        correlation = (products + PRIOR_OBSERVATION_COUNT * PRIOR_CORRELATION) / (len(points) + PRIOR_OBSERVATION_COUNT)
        self.weight = float(np.clip(correlation, 0, MAX_WEIGHT))
        self._residual_std = (1 - self.weight**2) ** 0.5
        residuals = (targets - self._compute_prior_means(points)) / self._residual_std
        super().fit_targets(points, residuals, variances / self._residual_std**2)
        self.best_mean = float(self.predict_targets(points, points[:0])[0].min())

    def predict_targets(self, points: np.ndarray, pending_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, std = super().predict_targets(points, pending_points)
        return self._compute_prior_means(points) + self._residual_std * mean, self._residual_std * std

    def _predict_earlier_scores(self, points: np.ndarray) -> np.ndarray:
        return self._earlier_model.predict_targets(points, points[:0])[0]

    def _compute_prior_means(self, points: np.ndarray) -> np.ndarray:
        return self.weight * (self._predict_earlier_scores(points) - self._earlier_mean) / self._earlier_std
