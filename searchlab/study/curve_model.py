"""A model of how the ranks of trials change from one rung to the next, for one objective.

It works on scores, so that the metric's scale does not matter. At the first rung, a trial's score is its standardised
loss. At each later one, the trials that reached it exchange their scores according to their new order. So a score
changes only if curves cross, and the scores of trials at different rungs are comparable. Lower is better.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtri

SAMPLE_COUNT = 32
PRIOR_NOISE_VARIANCE = 0.09
PRIOR_OBSERVATION_COUNT = 2
PRIOR_TREND_WEIGHT = 0.5
PARAMETER_WEIGHT_VARIANCE = 2.0
"""In units of the noise variance. That of the other weights is 1."""
CURVE_FEATURE_COUNT = 3
"""The intercept, the score and the trend."""
OUT_OF_RANGE_MARGIN = 0.1
SCORE_CLIP_QUANTILE = 0.6
GAP_CLIP_QUANTILE = 0.75
MAX_COMPARED_TRIALS = 128


class QuantileMap:
    """Maps the nth lowest of `losses` to the nth lowest of `scores`, and interpolates other losses."""

    def __init__(self, losses: np.ndarray, scores: np.ndarray) -> None:
        self._losses, groups, counts = np.unique(np.sort(losses), return_inverse=True, return_counts=True)
        self._scores = np.bincount(groups, np.sort(scores)) / counts

    def convert_losses(self, losses: np.ndarray) -> np.ndarray:
        lowest = self._scores[0] - OUT_OF_RANGE_MARGIN
        highest = self._scores[-1] + OUT_OF_RANGE_MARGIN
        return np.interp(losses, self._losses, self._scores, lowest, highest)


class CurveModel:
    """At each rung, a Bayesian linear regression of the next change in score on the curve and the parameters."""

    def __init__(self, losses: np.ndarray, levels: np.ndarray, basis: np.ndarray) -> None:
        """`losses` is [trials, milestones], `levels` are positive, and `basis` has the features of the parameters."""
        final_level = losses.shape[1] - 1
        self._maps: dict[int, tuple[QuantileMap, QuantileMap]] = {}
        """By level: for the loss, and for its extrapolation to the next rung."""
        self._weights: dict[int, np.ndarray] = {}
        """By level: [features, SAMPLE_COUNT] samples from the posterior."""
        self.discordances = _compute_discordances(losses[levels == final_level][-MAX_COMPARED_TRIALS:])
        """By level: 0 if the order there is that of the final losses, and 1 if it is unrelated or worse."""
        noise_variances = np.zeros(final_level + 1)
        rng = np.random.default_rng(0)
        scores, trends = self._fit_maps(1, losses, _standardize_losses(np.sort(losses[:, 1])))
        for level in range(1, final_level):
            has_passed = levels > level
            losses, levels, basis, scores, trends = (
                rows[has_passed] for rows in (losses, levels, basis, scores, trends)
            )
            features = np.column_stack([np.ones(len(scores)), scores, trends, basis])
            next_scores, trends = self._fit_maps(level + 1, losses, scores)
            self._weights[level], noise_variances[level] = _sample_weights(features, next_scores - scores, rng)
            scores = next_scores
        self._remaining_variances = noise_variances[::-1].cumsum()[::-1]

    def _fit_maps(self, level: int, losses: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Distribute `scores` among the trials at `level`. Return their new scores, and their trends."""
        if len(scores):
            self._maps[level] = (
                QuantileMap(losses[:, level], scores),
                QuantileMap(_extrapolate(losses, level), scores),
            )
        return self._compute_features(level, losses)

    def _compute_features(self, level: int, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and the trends: how they would change if every curve repeated its latest gain."""
        level = min(level, len(self._maps))
        loss_map, extrapolation_map = self._maps[level]
        scores = loss_map.convert_losses(losses[:, level])
        return scores, extrapolation_map.convert_losses(_extrapolate(losses, level)) - scores

    def predict_scores(self, level: int, losses: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of the final scores of trials at `level`."""
        scores, trends = self._compute_features(level, losses)
        samples = scores[:, None]
        for rung_level in range(level, len(self._weights) + 1):
            weights = self._weights[rung_level]
            intercept, score_weight, trend_weight = weights[:CURVE_FEATURE_COUNT]
            samples = samples * (1 + score_weight) + intercept + basis @ weights[CURVE_FEATURE_COUNT:]
            if rung_level == level:
                samples += trend_weight * trends[:, None]
        return samples.mean(axis=1), samples.var(axis=1) + self._remaining_variances[level]


def _extrapolate(losses: np.ndarray, level: int) -> np.ndarray:
    return 2 * losses[:, level] - losses[:, level - 1]


def _sample_weights(features: np.ndarray, changes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return antithetic samples of the regression's weights, and its noise variance."""
    prior_weights = np.zeros(features.shape[1])
    prior_weights[CURVE_FEATURE_COUNT - 1] = PRIOR_TREND_WEIGHT
    prior_precisions = np.ones(features.shape[1])
    prior_precisions[CURVE_FEATURE_COUNT:] /= PARAMETER_WEIGHT_VARIANCE
    residuals = changes - features @ prior_weights
    cholesky = lapack.dpotrf(features.T @ features + np.diag(prior_precisions), lower=True)[0]
    inverse_cholesky = lapack.dtrtri(cholesky, lower=True)[0]
    projection = inverse_cholesky @ (features.T @ residuals)
    square_sum = residuals @ residuals - projection @ projection + PRIOR_OBSERVATION_COUNT * PRIOR_NOISE_VARIANCE
    variance = square_sum / (len(changes) + PRIOR_OBSERVATION_COUNT)
    noise = variance**0.5 * rng.standard_normal((len(prior_weights), SAMPLE_COUNT // 2))
    return prior_weights[:, None] + inverse_cholesky.T @ (projection[:, None] + np.hstack([noise, -noise])), variance


def _compute_discordances(losses: np.ndarray) -> np.ndarray:
    """Return twice the fraction of pairs that each milestone misorders. A pair's weight is its final gap."""
    if len(losses) < 2:
        return np.zeros(losses.shape[1])
    final_losses = _clip_losses(losses[:, -1], GAP_CLIP_QUANTILE)
    gaps = np.maximum(final_losses[:, None] - final_losses, 0)
    errors = np.einsum("ij,ijk->k", gaps, np.sign(losses - losses[:, None]) + 1)
    return np.minimum(errors / (gaps.sum() or 1), 1)


def _standardize_losses(sorted_losses: np.ndarray) -> np.ndarray:
    """Mix ranks, which separate close top trials, with clipped losses, which separate learning from a noisy plateau."""
    ranks = (sorted_losses.searchsorted(sorted_losses, "left") + sorted_losses.searchsorted(sorted_losses, "right")) / 2
    clipped = _clip_losses(sorted_losses, SCORE_CLIP_QUANTILE) - sorted_losses[0]
    rank_scores = standardize_values(ndtri(ranks / len(ranks)))
    return standardize_values(rank_scores + standardize_values(clipped / (clipped[-1] or 1)))


def _clip_losses(losses: np.ndarray, quantile: float) -> np.ndarray:
    return np.minimum(losses, np.sort(losses)[int(quantile * len(losses))])


def standardize_values(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
