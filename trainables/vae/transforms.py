"""Views: fixed transforms from a frame to the network's input. They depend on no label and on no other frame."""

from collections.abc import Sequence

import numpy as np
import torch

from searchlab.video.data import Video

from .config import View
from .frames import FrameLoader

INPUT_SHAPE = (64, 64, 3)
VIEW_SHAPES: dict[View, tuple[int, int, int]] = {"pixels": INPUT_SHAPE, "texture": (16, 16, 6)}
"""The first three planes of each view are RGB."""
_BATCH_SIZE = 32
_SUM_FOUR_PIXELS = np.tile(np.eye(3, dtype=np.float32), (4, 1))


def apply_view(pixels: np.ndarray, view: View) -> np.ndarray:
    """Transform uint8 frames. The result is also uint8."""
    if view == "pixels":
        return pixels
    return np.concatenate([_compute_texture(batch) for batch in _split_batches(pixels)])


def load_frames(videos: Sequence[Video], view: View, device: torch.device | str = "cpu") -> FrameLoader:
    return FrameLoader([apply_view(video.inputs, view) for video in videos], device)


def compute_view_error(videos: Sequence[Video], view: View) -> float:
    """Return the mean squared error between the view's RGB planes and the original pixels, both in [0, 1]."""
    if view == "pixels":
        return 0.0
    batches = (batch / np.float32(255) for video in videos for batch in _split_batches(video.inputs))
    variances = [(_average_blocks(x * x) - _average_blocks(x) ** 2).mean((1, 2, 3)) for x in batches]
    return float(np.concatenate(variances).mean())


def _split_batches(pixels: np.ndarray) -> list[np.ndarray]:
    return np.split(pixels, range(_BATCH_SIZE, len(pixels), _BATCH_SIZE))


def _compute_texture(pixels: np.ndarray) -> np.ndarray:
    """Return each 4x4 block's mean colour, and its contrast: the mean deviation of its pixels from a 3x3 box filter.

    With squared error on pixels, an autoencoder learns blurred frames, because it cannot localise fine detail. It can
    learn the amount of detail, which distinguishes a sharp surgical scene from a smeared lens or a trocar's wall.
    """
    padded = np.pad(pixels, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge").astype(np.int16)
    column_sums = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    centres = padded[:, 1:-1, 1:-1]
    deviations = np.abs(9 * centres - column_sums[:, :, :-2] - column_sums[:, :, 1:-1] - column_sums[:, :, 2:])
    contrast = np.sqrt(255 * _average_blocks(deviations))  # scaled to the same range as the colour
    return np.concatenate([_average_blocks(centres), contrast], axis=3).round().clip(max=255).astype(np.uint8)


def _average_blocks(x: np.ndarray) -> np.ndarray:
    """Return the mean of each 4x4 block: [batch, 64, 64, 3] to [batch, 16, 16, 3]."""
    row_sums = x[:, 0::4] + x[:, 1::4] + x[:, 2::4] + x[:, 3::4]
    return row_sums.reshape(-1, 12).astype(np.float32).dot(_SUM_FOUR_PIXELS).reshape(-1, 16, 16, 3) / 16
