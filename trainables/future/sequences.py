"""Sequences of consecutive rows in the concatenated videos of a split."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from searchlab.video.data import Video


def concatenate_inputs(videos: Sequence[Video], device: torch.device | str) -> Tensor:
    return torch.cat([video.tensor() for video in videos]).to(device)


def find_sequence_starts(videos: Sequence[Video], length: int) -> np.ndarray:
    """Return the first row of each sequence of `length` rows that crosses no video boundary and no time gap."""
    starts = [np.zeros(0, np.int64)]
    offset = 0
    for video in videos:
        segment_ids = _assign_segment_ids(video.frames)
        first_ids = segment_ids[: max(0, len(video) - length + 1)]
        last_ids = segment_ids[length - 1 :]
        starts.append(offset + np.flatnonzero(first_ids == last_ids))
        offset += len(video)
    return np.concatenate(starts)


def iter_batches(encodings: Tensor, starts: np.ndarray, length: int, batch_size: int) -> Iterator[Tensor]:
    """Yield the sequences that begin at `starts`, as [length, batch, features]."""
    indices = torch.from_numpy(starts + np.arange(length)[:, None]).to(encodings.device)
    for batch_indices in indices.split(batch_size, dim=1):
        yield encodings[batch_indices]


def _assign_segment_ids(frame_indices: np.ndarray) -> np.ndarray:
    """Return the index of each row's gap-free segment. Jitter, as from sampling a 29.97 fps video, is not a gap."""
    steps = np.diff(frame_indices)
    typical_step = np.quantile(steps, 0.25, method="lower") if len(steps) else 0
    return np.concatenate([[0], np.cumsum(steps > 1.5 * typical_step)])
