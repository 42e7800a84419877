"""The loss of the paper's section III-D. Its rows are those of the logits: frames, then each level's segments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from searchlab.video.data import UNLABELLED

from .recipe import Recipe

MAX_LOG_SMOOTHING = 16


class Targets(NamedTuple):
    """Labels and loss weights. A padding row, or a row with no label, has weight 0."""

    label_weights: Tensor
    """[rows, C]: the one-hot label times the row's cross-entropy weight."""
    smoothing_weights: Tensor
    """[rows - 1, 1]: the weight of the difference between a row and the next."""

    def to(self, dtype_or_device: torch.dtype | torch.device) -> "Targets":
        return Targets(*(tensor.to(dtype_or_device) for tensor in self))


def count_labels(label_sequences: Sequence[np.ndarray], class_count: int) -> np.ndarray:
    labels = np.concatenate(label_sequences)
    return np.bincount(labels[labels != UNLABELLED], minlength=class_count)


def compute_class_weights(label_counts: np.ndarray) -> np.ndarray:
    """Median frequency balancing: the median count of the classes that occur, divided by each class's count."""
    return np.median(label_counts[label_counts > 0]) / np.maximum(label_counts, 1)


def build_targets(
    phases: np.ndarray,
    class_count: int,
    config: Recipe,
    padded_length: int | None = None,
    class_weights: np.ndarray | float = 1.0,
) -> Targets:
    """Return float64 targets for `phases` [T]. A segment's label is the majority label of its labelled frames."""
    # The last row, which is all zeros, is that of UNLABELLED.
    weights_by_label = np.eye(class_count + 1, class_count) * class_weights
    label_weights = []
    smoothing_weights = []
    row_counts = config.get_level_lengths(padded_length or len(phases))
    for level, row_count in zip(config.list_levels(), row_counts, strict=False):
        length = len(phases) // level.span
        labels = np.full(row_count, UNLABELLED)
        labels[:length] = _find_majority_labels(phases[: length * level.span].reshape(length, level.span), class_count)
        is_labelled = labels != UNLABELLED
        weight = level.loss_weight / max(1, is_labelled.sum())
        label_weights.append((weights_by_label * weight).take(labels, axis=0))
        is_pair_labelled = is_labelled & np.append(is_labelled[1:], False)
        smoothing_weights.append(is_pair_labelled * (weight * config.lambda_ / class_count))
    return Targets(
        torch.from_numpy(np.concatenate(label_weights)), torch.from_numpy(np.concatenate(smoothing_weights)[:-1, None])
    )


def _find_majority_labels(windows: np.ndarray, class_count: int) -> np.ndarray:
    """Return each row's most frequent label, or UNLABELLED if it has none. With `stretch` this runs in every step."""
    if windows.shape[1] == 1:
        return windows[:, 0]
    cells = (windows + class_count * np.arange(len(windows))[:, None])[windows != UNLABELLED]
    counts = np.bincount(cells, minlength=len(windows) * class_count).reshape(-1, class_count)
    return np.where(counts.any(1), counts.argmax(1), UNLABELLED)


def compute_loss(logits: Tensor, targets: Targets, config: Recipe) -> Tensor:
    """Equations 6 to 10, for `logits` [rows, C] of all levels at once."""
    log_probabilities = F.log_softmax(logits, 1)
    if config.smoothing == "log":
        differences = (log_probabilities[1:] - log_probabilities[:-1].detach()).square().clamp(max=MAX_LOG_SMOOTHING)
    else:
        differences = log_probabilities.exp().diff(dim=0).square()
    return (differences * targets.smoothing_weights).sum() - (log_probabilities * targets.label_weights).sum()
