"""The input and the targets of each training step, with the recipe's augmentation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from searchlab.metrics.segments import find_segments
from searchlab.video.data import TrialData

from ..common.training import copy_to_device
from .loss import Targets, build_targets, compute_class_weights, count_labels
from .recipe import Recipe
from .standardization import Standardization

LENGTHS_PER_OCTAVE = 4
"""A stretched video's length is rounded to a geometric series, so that a GPU needs few graphs."""


class Example(NamedTuple):
    features: Tensor
    targets: Targets


def get_phases(data: TrialData) -> list[np.ndarray]:
    return [np.asarray(video.phases) for video in data.train]


def list_lengths(frame_count: int, stretch: float) -> list[int]:
    """Return the lengths that a video of `frame_count` rows can have in training."""
    if stretch == 1:
        return [frame_count]
    lowest, highest = (round(LENGTHS_PER_OCTAVE * math.log2(frame_count * factor)) for factor in (1 / stretch, stretch))
    return sorted({math.ceil(2 ** (step / LENGTHS_PER_OCTAVE)) for step in range(lowest, highest + 1)})


def sample_rows(phases: np.ndarray, stretch: float, rng: np.random.Generator) -> np.ndarray:
    """Return ascending row indices that repeat or skip rows, at a random rate for each phase."""
    starts, ends, _ = find_segments(phases)
    new_ends = np.cumsum((ends - starts) * stretch ** rng.uniform(-1, 1, len(starts)))
    length = min(list_lengths(len(phases), stretch), key=lambda length: abs(length - new_ends[-1]))
    times = (np.arange(length) + rng.random()) * new_ends[-1] / length
    return np.interp(times, [0, *new_ends], [0, *ends]).astype(np.int64).clip(max=len(phases) - 1)


class ExampleSampler:
    """Draws no random number for an augmentation that is off."""

    def __init__(
        self,
        config: Recipe,
        data: TrialData,
        features: Sequence[Tensor],
        standardization: Standardization | None,
        device: torch.device,
        get_padded_length: Callable[[int], int] = int,
    ) -> None:
        """`features` has a tensor for each training video. The targets are padded to `get_padded_length(length)`."""
        self._config = config
        self._features = features
        self._standardization = standardization
        self._device = device
        self._get_padded_length = get_padded_length
        self._phases = get_phases(data)
        self._class_count = len(data.classes)
        label_counts = count_labels(self._phases, self._class_count)
        self._class_weights = compute_class_weights(label_counts) if config.balance_classes else 1.0
        self._fixed_targets = list(map(self.create_targets, self._phases)) if config.stretch == 1 else None

    def __len__(self) -> int:
        return len(self._phases)

    def sample_example(self, index: int, rng: np.random.Generator) -> Example:
        features = self._features[index].to(self._device, non_blocking=True)
        if self._fixed_targets:
            return Example(self._transform_features(features, rng), self._fixed_targets[index])
        rows = sample_rows(self._phases[index], self._config.stretch, rng)
        features = features.index_select(0, self._upload_tensor(torch.from_numpy(rows)))
        return Example(self._transform_features(features, rng), self.create_targets(self._phases[index][rows]))

    def create_targets(self, phases: np.ndarray) -> Targets:
        padded_length = self._get_padded_length(len(phases))
        targets = build_targets(phases, self._class_count, self._config, padded_length, self._class_weights)
        return Targets(*map(self._upload_tensor, targets.to(torch.float32)))

    def _transform_features(self, features: Tensor, rng: np.random.Generator) -> Tensor:
        """Standardise, shift and drop features, in one pass over the rows."""
        mean, scale = self._standardization or (None, None)
        if self._config.feature_shift:
            shift = self._config.feature_shift * (self._sample_row(rng) - self._sample_row(rng))
            mean = shift if mean is None else mean + shift
        dropout = self._config.feature_dropout
        if dropout:
            is_kept = rng.random(features.shape[1]) >= dropout
            mask = self._upload_tensor(torch.from_numpy(is_kept / (1 - dropout)).float())
            scale = mask if scale is None else scale * mask
        if scale is None:
            return features if mean is None else features - mean
        return features * scale if mean is None else torch.addcmul(-mean * scale, features, scale)

    def _sample_row(self, rng: np.random.Generator) -> Tensor:
        features = self._features[rng.integers(len(self._features))]
        return features[int(rng.integers(len(features)))].to(self._device, non_blocking=True)

    def _upload_tensor(self, tensor: Tensor) -> Tensor:
        return copy_to_device(tensor, self._device)
