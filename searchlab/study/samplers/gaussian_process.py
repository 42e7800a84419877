"""A small Gaussian process. Its kernel is a main effect per parameter plus a Matern 3/2 term for interactions."""

import numpy as np
from scipy.linalg import lapack

from searchlab.study.transform import SearchSpaceTransform

MAIN_EFFECT_VARIANCE = 1.5
PRIOR_NOISE_VARIANCE = 0.005
JITTER = 1e-5


def compute_distances(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance between each row of `x1` and each row of `x2`."""
    squared = np.square(x1).sum(axis=1)[:, None] + np.square(x2).sum(axis=1) - 2 * x1 @ x2.T
    return np.sqrt(np.maximum(squared, 0))


def _compute_matern(x1: np.ndarray, x2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation, and its derivative with respect to minus half the squared distance."""
    scaled_distances = 3**0.5 * compute_distances(x1, x2)
    decay = np.exp(-scaled_distances)
    return (1 + scaled_distances) * decay, 3 * decay


class GaussianProcess:
    """The hyperparameters are a length scale per axis, the variance of the Matern term, and the noise variance."""

    def __init__(self, transform: SearchSpaceTransform) -> None:
        axis_count = len(transform.axes)
        self._transform = transform
        self._prior_mean = np.log([0.3 * axis_count**0.5] * axis_count + [1, PRIOR_NOISE_VARIANCE])
        self._prior_variance = np.array([0.5] * axis_count + [1, 1])
        self._log_hyperparameters = self._prior_mean.copy()
        self._mean_square_gradient = np.zeros(axis_count + 2)
        self._step_count = 0

    def fit_targets(self, points: np.ndarray, targets: np.ndarray, variances: np.ndarray) -> None:
        """Take a few gradient steps from the previous hyperparameters, as the data changes little between calls.

        `variances` are added to each target's noise.
        """
        embeddings = self._transform.embed_points(points)
        self._basis = self._transform.compute_additive_basis(points)
        additive_covariance = MAIN_EFFECT_VARIANCE * self._basis @ self._basis.T
        iteration_count = 3 if self._step_count else 3 + len(points) // 4
        for remaining_steps in reversed(range(iteration_count)):
            *length_scales, self._variance, noise = np.exp(self._log_hyperparameters)
            self._length_scales = np.array(length_scales)[self._transform.column_axes]
            self._inputs = embeddings / self._length_scales
            correlation, derivative = _compute_matern(self._inputs, self._inputs)
            covariance = self._variance * correlation + additive_covariance
            covariance.flat[:: len(points) + 1] += noise + variances + JITTER
            self._inverse_cholesky = lapack.dtrtri(lapack.dpotrf(covariance, lower=True)[0], lower=True)[0]
            self._weights = self._inverse_cholesky.T @ (self._inverse_cholesky @ targets)
            if remaining_steps:
                self._take_rmsprop_step(self._compute_likelihood_gradient(correlation, derivative, noise))
        self.best_mean = float((targets - (noise + variances + JITTER) * self._weights).min())
        """The lowest posterior mean at the fitted points."""

    def _compute_likelihood_gradient(self, correlation: np.ndarray, derivative: np.ndarray, noise: float) -> np.ndarray:
        inputs = self._inputs
        residual = np.outer(self._weights, self._weights) - self._inverse_cholesky.T @ self._inverse_cholesky
        pair_weights = residual * derivative * self._variance
        column_gradient = pair_weights.sum(axis=1) @ np.square(inputs) - (pair_weights @ inputs * inputs).sum(axis=0)
        length_scale_gradient = np.bincount(self._transform.column_axes, column_gradient)
        variance_gradient = self._variance * np.vdot(residual, correlation) / 2
        return np.append(length_scale_gradient, [variance_gradient, noise * residual.trace() / 2])

    def _take_rmsprop_step(self, likelihood_gradient: np.ndarray) -> None:
        gradient = likelihood_gradient - (self._log_hyperparameters - self._prior_mean) / self._prior_variance
        self._step_count += 1
        self._mean_square_gradient = 0.9 * self._mean_square_gradient + 0.1 * gradient**2
        scale = np.sqrt(self._mean_square_gradient / (1 - 0.9**self._step_count)) + 1e-3
        self._log_hyperparameters += 0.15 * gradient / scale

    def predict_targets(self, points: np.ndarray, pending_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation, which is reduced near the running trials at `pending_points`."""
        inputs = self._transform.embed_points(points) / self._length_scales
        basis = self._transform.compute_additive_basis(points)
        correlation, _ = _compute_matern(inputs, self._inputs)
        cross_covariance = self._variance * correlation + MAIN_EFFECT_VARIANCE * basis @ self._basis.T
        variance = self._variance + MAIN_EFFECT_VARIANCE * np.square(basis).sum(axis=1)
        variance -= np.square(cross_covariance @ self._inverse_cholesky.T).sum(axis=1)
        if len(pending_points):
            pending_inputs = self._transform.embed_points(pending_points) / self._length_scales
            pending_correlation, _ = _compute_matern(2 * inputs, 2 * pending_inputs)
            variance *= 1 - pending_correlation.max(axis=1) ** 2
        return cross_covariance @ self._weights, np.sqrt(np.maximum(variance, 1e-9))
