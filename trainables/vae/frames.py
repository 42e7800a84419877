"""Batches of frames from the concatenated videos of a split."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..common.training import copy_to_device

_BATCH_ELEMENTS = 64 * 64 * 64 * 3  # the activations of a larger batch exceed the CPU cache
_MAX_GPU_MEMORY_FRACTION = 0.25


class FrameLoader:
    """Preloads uint8 `videos` to a GPU if they are small enough. Otherwise reads the memory that trials share."""

    def __init__(self, videos: Sequence[np.ndarray], device: torch.device | str = "cpu") -> None:
        self.videos = videos
        self.device = torch.device(device)
        self.offsets = np.cumsum([0, *map(len, videos)])
        self.preloaded: Tensor | None = None
        if sum(video.nbytes for video in videos) < _get_preload_limit_bytes(self.device):
            self.preloaded = torch.cat([torch.tensor(video, device=device) for video in videos])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        """Return the frames on the device, as floats in [0, 1]."""
        if self.preloaded is not None:
            return self.preloaded[copy_to_device(torch.from_numpy(indices), self.device)] / 255
        video_indices = self.offsets.searchsorted(indices, "right") - 1
        rows = indices - self.offsets[video_indices]
        frames = np.stack([self.videos[index][row] for index, row in zip(video_indices, rows, strict=True)])
        return copy_to_device(torch.from_numpy(frames), self.device).float().div_(255)

    def __iter__(self) -> Iterator[Tensor]:
        """Yield all frames in order, in batches."""
        batch_size = _BATCH_ELEMENTS // math.prod(self.videos[0].shape[1:])
        for start in range(0, len(self), batch_size):
            yield self[np.arange(start, min(start + batch_size, len(self)))]


def _get_preload_limit_bytes(device: torch.device) -> float:
    return _MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def sample_indices(count: int, max_count: int, seed: int) -> np.ndarray:
    """Return up to `max_count` distinct indices below `count`, sorted."""
    return np.sort(np.random.default_rng(seed % 2**64).permutation(count)[:max_count])
