"""The default sampler: Bayesian optimisation of each trial's forecast final score."""

from collections.abc import Callable
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial
from scipy.special import ndtr

from searchlab.study.curve_model import standardize_values
from searchlab.study.forecast import Forecaster
from searchlab.study.samplers.gaussian_process import GaussianProcess, compute_distances
from searchlab.study.samplers.warm_process import EarlierTrials, WarmStartedProcess

STARTUP_TRIALS = 6
"""Sampling is random until this many trials have a forecast."""
CANDIDATE_COUNT = 256
MAX_FITTED_TRIALS = 128
"""Limits the cost of a suggestion. Half are the best trials, and half are a random sample of the others."""
BOUNDARY_MARGIN = 0.15
"""Candidates are sampled this far outside the unit cube and then clipped, so that the bounds themselves are tried."""
EXPLORATION_FACTOR = 1.5
"""Multiplies the predicted standard deviation in a global search."""
PRIOR_MEAN = 0.5
"""The expected loss of an unexplored region, in standard deviations above the mean."""
DISCORDANT_VARIANCE = 4.0
"""The noise of a forecast from a rung whose order is unrelated to the final one, so that it has little weight."""
COST_RIDGE_PENALTY = 0.05
LOCAL_SEARCH_START_TRIALS = 100
LOCAL_SEARCH_PROBABILITY = 0.5
LOCAL_SEARCH_CENTER_COUNT = 3


class AutoSampler(BaseSampler):
    """It reads the trials from `forecaster`, not from the study."""

    def __init__(
        self,
        forecaster: Forecaster,
        earlier_trials: EarlierTrials,
        *,
        seed: int,
        trials: int | None,
        get_cost_exponent: Callable[[], float],
    ) -> None:
        self._transform = forecaster.curves.transform
        self._space = self._transform.distributions
        self._forecaster = forecaster
        self._get_cost_exponent = get_cost_exponent
        self._model = GaussianProcess(self._transform)
        self._extra_candidates = np.empty((0, len(self._space)))
        if earlier_trials and self._space:
            self._model = WarmStartedProcess(self._transform, earlier_trials)
            self._extra_candidates = self._model.best_earlier_points
        self._rng = np.random.default_rng(seed)
        self._local_search_start = min(LOCAL_SEARCH_START_TRIALS, trials // 2) if trials else LOCAL_SEARCH_START_TRIALS
        self._rejected_points = np.empty((0, len(self._space)))
        self._last_suggestion: tuple[int, np.ndarray] | None = None
        """The trial number and the point."""

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"`param_name` must be one of {list(self._space)}, got {param_name!r}.")

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        if self._last_suggestion and self._last_suggestion[0] == trial.number:
            # A second call for the same trial means that the previous suggestion violated a constraint.
            recent_points = self._rejected_points[1 - MAX_FITTED_TRIALS :]
            self._rejected_points = np.vstack([recent_points, self._last_suggestion[1]])
        candidates = self._rank_candidates()
        point = next(filter(self._is_unused, candidates), candidates[0])
        self._last_suggestion = (trial.number, point)
        return self._transform.decode_point(point)

    def _is_unused(self, point: np.ndarray) -> bool:
        rows = self._forecaster.curves.rows
        is_equal = (np.abs(rows["point"] - point) < 1e-9) | ~rows["is_active"]
        return not rows["is_active"][is_equal.all(axis=1)].any()

    def _rank_candidates(self) -> np.ndarray:
        """Return candidate points in decreasing order of expected improvement."""
        rows = self._forecaster.curves.rows
        scores = self._forecaster.get_sampler_targets()[:, 0]
        has_params = rows["is_active"].any(axis=1)
        observed = np.flatnonzero(has_params & ~np.isnan(scores))
        observed = observed[scores[observed].argsort()]
        if len(observed) < STARTUP_TRIALS or scores[observed[0]] == scores[observed[-1]]:
            return self._transform.quantize_points(self._rng.random((CANDIDATE_COUNT, len(self._space))))

        fitted_rows = self._fit_model(rows[observed], scores[observed])
        is_local = len(observed) >= self._local_search_start and self._rng.random() < LOCAL_SEARCH_PROBABILITY
        centers = rows["point"][observed[:LOCAL_SEARCH_CENTER_COUNT]] if is_local else None
        candidates = self._transform.quantize_points(
            np.vstack([self._sample_candidates(centers), self._extra_candidates])
        )
        pending = has_params & np.isnan(scores) & rows["is_running"]
        mean, std = self._model.predict_targets(candidates, rows["point"][pending])
        if not is_local:
            std *= EXPLORATION_FACTOR
        z_score = (self._model.best_mean - mean) / std
        improvement = std * (z_score * ndtr(z_score) + np.exp(-(z_score**2) / 2) / (2 * np.pi) ** 0.5)
        if cost_exponent := self._get_cost_exponent():
            improvement /= np.exp(cost_exponent * self._predict_log_seconds(fitted_rows, candidates))
        if len(self._rejected_points):
            # The constraints are unknown here, so a candidate is assumed invalid if its nearest neighbour was rejected.
            neighbours = self._transform.embed_points(np.vstack([self._rejected_points, fitted_rows["point"]]))
            nearest = compute_distances(self._transform.embed_points(candidates), neighbours).argmin(axis=1)
            improvement[nearest < len(self._rejected_points)] = -1
        return candidates[np.argsort(-improvement)]

    def _fit_model(self, rows: np.ndarray, sorted_scores: np.ndarray) -> np.ndarray:
        """Fit the model to at most MAX_FITTED_TRIALS of `rows`, and return those."""
        indices = np.arange(len(rows))
        if len(rows) > MAX_FITTED_TRIALS:
            half = MAX_FITTED_TRIALS // 2
            indices = np.append(indices[:half], self._rng.choice(indices[half:], half, replace=False))
        rows = rows[indices]
        discordances = self._forecaster.get_forecasts().discordances[rows["level"]] * ~rows["is_invalid"]
        targets = standardize_values(sorted_scores)[indices] - PRIOR_MEAN
        self._model.fit_targets(rows["point"], targets, DISCORDANT_VARIANCE * discordances**2)
        return rows

    def _predict_log_seconds(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the log of the seconds an epoch at `points`, less its mean, by ridge regression on `rows`."""
        rows = rows[rows["level"] > 0]
        log_seconds = np.log(rows["epoch_seconds"])
        basis = self._transform.compute_additive_basis(rows["point"])
        covariance = basis.T @ basis + COST_RIDGE_PENALTY * np.eye(basis.shape[1])
        weights = np.linalg.solve(covariance, basis.T @ (log_seconds - log_seconds.mean()))
        return self._transform.compute_additive_basis(points) @ weights

    def _sample_candidates(self, centers: np.ndarray | None) -> np.ndarray:
        """Sample around `centers` at a range of scales, or from the whole space if `centers` is None."""
        shape = (CANDIDATE_COUNT, len(self._space))
        uniform = self._rng.uniform(-BOUNDARY_MARGIN, 1 + BOUNDARY_MARGIN, shape)
        if centers is None:
            return uniform.clip(0, 1)
        scales = np.geomspace(0.01, 0.3, CANDIDATE_COUNT)[:, None]
        local = self._rng.normal(self._rng.choice(centers, CANDIDATE_COUNT), scales)
        is_resampled = self._rng.random(shape) < 0.5 / max(2, len(self._space))
        return np.where(is_resampled, uniform, local).clip(0, 1)
