"""The scores of predictions for a table. This needs only NumPy, because scikit-learn takes a second to import."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from searchlab.errors import UserError

PROBABILITY_TOLERANCE = 1e-3
MIN_PROBABILITY = np.finfo(np.float64).eps


def validate_predictions(predictions: Any, row_count: int, classes: Sequence[str]) -> np.ndarray:
    """Return float64 probabilities, [rows, classes], or values, [rows]. NaN is left for the caller to handle."""
    expected = f"one number for each row, of shape [{row_count}]"
    if classes:
        expected = f"probabilities of shape [{row_count}, {len(classes)}], such as those of `predict_proba`"
    try:
        values = np.asarray(predictions, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"The predictions must be {expected}: {error}.") from None
    if len(classes) in (0, 2) and values.shape in [(row_count,), (row_count, 1)]:
        values = values.reshape(row_count)
        values = np.stack([1 - values, values], axis=1) if classes else values
    if values.shape != ((row_count, len(classes)) if classes else (row_count,)):
        raise UserError(f"The predictions must be {expected}, got shape {list(values.shape)}.")
    if classes and ((values < -PROBABILITY_TOLERANCE).any() or (abs(values.sum(1) - 1) > PROBABILITY_TOLERANCE).any()):
        raise UserError(f"The predictions must be {expected}, got rows that are negative or do not sum to 1.")
    return values


def compute_metrics(targets: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """Score the result of `validate_predictions`. A NaN prediction makes every metric NaN."""
    compute = _compute_classification_metrics if predictions.ndim == 2 else _compute_regression_metrics
    metrics = compute(targets, predictions)
    is_finite = np.isfinite(predictions).all()
    return {name: float(value) if is_finite else math.nan for name, value in metrics.items()}


def _compute_regression_metrics(targets: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    errors = values - targets
    mean_square = np.mean(errors**2)
    variance = targets.var()
    return {
        "rmse": np.sqrt(mean_square),
        "mae": np.mean(abs(errors)),
        "r2": 1 - mean_square / variance if variance else math.nan,
    }


def _compute_classification_metrics(targets: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    row_count, class_count = probabilities.shape
    predicted = probabilities.argmax(1)
    true_counts = np.bincount(targets, minlength=class_count)
    predicted_counts = np.bincount(predicted, minlength=class_count)
    correct_counts = np.bincount(targets[predicted == targets], minlength=class_count)
    is_present = true_counts > 0
    is_used = is_present | (predicted_counts > 0)
    aucs = [
        _compute_auc(probabilities[targets == index, index], probabilities[targets != index, index])
        for index in np.flatnonzero(is_present & (true_counts < row_count))
    ]
    return {
        "accuracy": correct_counts.sum() / row_count,
        "balanced_accuracy": np.mean(correct_counts[is_present] / true_counts[is_present]),
        "macro_f1": np.mean(2 * correct_counts[is_used] / (true_counts + predicted_counts)[is_used]),
        "auc": np.mean(aucs) if aucs else math.nan,
        "log_loss": -np.log(probabilities[np.arange(row_count), targets].clip(MIN_PROBABILITY)).mean(),
    }


def _compute_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the probability that a positive scores above a negative. A tie counts as half."""
    positives = np.sort(positives)
    negatives = np.sort(negatives)
    ranks = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return ranks.mean() / (2 * len(negatives))
