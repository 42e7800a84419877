"""A training step's dropout masks: from NumPy's generator on the CPU, and from a hash of a seed tensor on a GPU."""

import numpy as np
import torch
from torch import Tensor

from ..config import WIDTH
from ..recipe import Recipe
from .matmul import align_rows

BFLOAT16_ONE = np.int16(0x3F80)  # as a bit pattern, since NumPy has no bfloat16
BYTE_TO_MASK = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) * BFLOAT16_ONE
HASH_MULTIPLIER = 0x45D9F3B
MAX_LAYER_COUNT = 16


def sample_masks(frame_count: int, config: Recipe, rng: np.random.Generator) -> list[Tensor]:
    """Return each level's 0/1 masks in bfloat16. On the CPU, torch's generator would take longer than the layers."""
    shapes = _get_mask_shapes(frame_count, config)
    row_counts = [layers * rows for layers, rows in shapes]
    row_count = sum(row_counts)
    if config.dropout == 0.5:  # one random bit per element
        random_bytes = rng.bit_generator.random_raw(row_count * WIDTH // 64).view(np.uint8)
        masks = BYTE_TO_MASK.take(random_bytes, axis=0, mode="wrap")
    else:
        samples = rng.bit_generator.random_raw(row_count * WIDTH // 4).view(np.uint16)
        masks = (samples >= int(config.dropout * 2**16)) * BFLOAT16_ONE
    levels = torch.from_numpy(masks.reshape(row_count, WIDTH)).view(torch.bfloat16).split(row_counts)
    return [level.view(*shape, WIDTH) for level, shape in zip(levels, shapes, strict=True)]


def compute_masks(frame_count: int, config: Recipe, seed: Tensor, dropout: Tensor) -> list[Tensor]:
    """Return the boolean masks that `fused/dilated.py` draws. They use `seed` modulo 2^32, and not `frame_count`."""
    masks = []
    for level, (layer_count, row_count) in enumerate(_get_mask_shapes(frame_count, config)):
        layers = level * MAX_LAYER_COUNT + torch.arange(layer_count, device=seed.device)
        keys = _hash_integers(_hash_integers(seed & 0xFFFFFFFF) ^ layers)
        elements = torch.arange(row_count * WIDTH, device=seed.device).view(row_count, WIDTH)
        samples = _hash_integers(_hash_integers(elements) ^ keys[:, None, None]) >> 8
        masks.append(samples >= dropout * 2**24)
    return masks


def _hash_integers(values: Tensor) -> Tensor:
    """A permutation of the 32-bit integers, which are stored as int64."""
    for _ in range(2):
        values = (values ^ (values >> 16)) * HASH_MULTIPLIER & 0xFFFFFFFF
    return values ^ (values >> 16)


def _get_mask_shapes(frame_count: int, config: Recipe) -> list[tuple[int, int]]:
    """Return each level's layer count and aligned row count. Its masks are [layers, rows, D]."""
    levels = zip(config.list_levels(), config.get_level_lengths(frame_count), strict=False)
    return [(level.layer_count, align_rows(length)) for level, length in levels]
