"""Feature standardisation. Training applies it to the inputs, and the served network has it in its projection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from searchlab.video.data import Video

STANDARD_NORM = 4.0
"""The root mean square of a standardised row's norm. At unit variance, thousands of features overfit within epochs."""


class Standardization(NamedTuple):
    """Maps a row to `(row - mean) * scale`."""

    mean: Tensor
    scale: Tensor

    def fold_into(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the linear layer that gives, on raw rows, what `weight` and `bias` give on standardised rows."""
        scaled_weight = weight * self.scale
        return scaled_weight, bias - (scaled_weight * self.mean).sum(1)


def fit_standardization(videos: Sequence[Video], device: torch.device) -> Standardization:
    """Add the mean variance to each feature's variance, so that a nearly constant feature is not amplified."""
    row_count = sum(map(len, videos))
    mean = sum(video.inputs.sum(0, dtype=np.float64) for video in videos) / np.float64(row_count)
    deviations = (video.inputs - mean for video in videos)
    variance = sum(np.einsum("ij,ij->j", rows, rows) for rows in deviations) / np.float64(row_count)
    scale = np.ones_like(mean)
    if variance.any():
        precision = 1 / (variance + variance.mean())
        scale = STANDARD_NORM * np.sqrt(precision / (variance * precision).sum())
    return Standardization(*(torch.tensor(values, dtype=torch.float32, device=device) for values in (mean, scale)))
