"""Equation 5 in tiles of frames, skipping the keys that are masked for a whole tile. Memory is linear in length.

torch's fused CPU kernel is slow for heads this narrow. Here a tile's scores are [heads, keys, frames], so every pass
is vectorised along the frames, however few keys there are.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .matmul import align_rows, can_use_onednn_bmm, compute_bmm, transpose_matrix

MIN_TILE_FRAMES = 256
TILE_SCORES = 1 << 17
# oneDNN takes one head at a time, in full tiles whose level and visible range have more keys than these thresholds.
ONEDNN_TILE_FRAMES = 512
ONEDNN_LEVEL_KEYS = 500
ONEDNN_TILE_KEYS = 96
MASKED_SCORE = -1e30
MAX_SAVED_WEIGHTS = 1 << 23
"""The number of attention weights saved for the backward pass, which recomputes the rest."""


def compute_attention(
    queries: Tensor, memory: Tensor, heads: int, key_counts: Sequence[int], spans: Sequence[int]
) -> Tensor:
    """Return [T, levels * D] from `queries` [T, D] and `memory` [sum(key_counts), 2D], which holds keys and values.

    Level i has the next `key_counts[i]` rows of `memory`. Frame t attends to its key j if j * spans[i] <= t + 1: always
    to key 0, and to a segment once it has ended. A span of 0 masks nothing.
    """
    spans = [min(span, len(queries) + 1) for span in spans]
    save_budget = MAX_SAVED_WEIGHTS if torch.is_grad_enabled() else 0
    return _AttentionFunction.apply(queries, memory, heads, key_counts, spans, save_budget)


class _Tile(NamedTuple):
    frame_index: tuple[int, slice, slice, slice]
    """Into [levels, heads, channels, frames]."""
    key_index: tuple[slice, slice]
    """Into [heads, keys]."""
    mask: Tensor
    """[the tile's last keys, frames]: 0 where the key is visible, and at least 1 where it is masked."""


class _AttentionFunction(torch.autograd.Function):
    """Each head's values get an extra channel of ones, so the same products also sum and shift the softmax weights."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, memory: Tensor, heads: int, key_counts: list[int], spans: list[int], save_budget: int
    ) -> Tensor:
        length, width = queries.shape
        channels = width // heads
        ctx.key_counts = key_counts
        ctx.tile_results = []
        with torch.inference_mode():
            query = transpose_matrix(queries).view(heads, channels, length)
            key_value = memory.view(-1, 2, heads, channels).permute(1, 2, 0, 3)  # [2, heads, keys, channels]
            padding = max(align_rows(count) - count for count in key_counts)
            value = F.pad(key_value[1], (0, 1, 0, padding), value=1.0).contiguous()
            key = F.pad(key_value[0], (0, 0, 0, padding)).contiguous()
            key.mul_(channels**-0.5 / math.log(2))  # exp2 is several times faster than exp
            sums = query.new_empty(len(key_counts), heads, channels + 1, length)
            for tile in _iterate_tiles(query, key_counts, spans):
                scores = _compute_scores(key[tile.key_index], query[tile.frame_index[1:]], tile.mask)
                max_score = scores.amax(1, keepdim=True)
                weights = scores.sub_(max_score).exp2_()
                sums[tile.frame_index] = compute_bmm(value[tile.key_index].mT, weights)
                save_budget -= weights.numel()
                ctx.tile_results.append((tile, weights if save_budget >= 0 else None, max_score))
            normalizer = sums[:, :, -1:]
            output = sums[:, :, :-1] / normalizer
            ctx.activations = query, key, value, output, normalizer
        return transpose_matrix(output.view(-1, length))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, normalizer = ctx.activations
        _, channels, length = query.shape
        with torch.inference_mode():
            grad_sums = transpose_matrix(grad_output).view_as(output).div_(normalizer)
            grad_normalizer = (grad_sums * output).sum(2, keepdim=True).neg_()
            grad_sums = torch.cat([grad_sums, grad_normalizer], dim=2)
            grad_query = torch.zeros_like(query)
            grad_key_value = key.new_zeros(2, *key.shape)
            grad_key, grad_value = grad_key_value
            for tile, weights, max_score in ctx.tile_results:
                tile_key = key[tile.key_index]
                tile_query = query[tile.frame_index[1:]]
                tile_grad = grad_sums[tile.frame_index]
                if weights is None:
                    weights = _compute_scores(tile_key, tile_query, tile.mask).sub_(max_score).exp2_()
                grad_value[tile.key_index].add_(compute_bmm(weights, tile_grad[:, :-1].mT))
                grad_scores = weights.mul_(compute_bmm(value[tile.key_index], tile_grad))
                grad_key[tile.key_index].add_(compute_bmm(grad_scores, tile_query.mT), alpha=channels**-0.5)
                grad_query[tile.frame_index[1:]].add_(compute_bmm(tile_key.mT, grad_scores), alpha=math.log(2))
        del ctx.activations, ctx.tile_results
        grad_memory = grad_key_value[:, :, : sum(ctx.key_counts)].permute(2, 0, 1, 3).flatten(1)
        return transpose_matrix(grad_query.view(-1, length)), grad_memory, None, None, None, None


def _iterate_tiles(query: Tensor, key_counts: Sequence[int], spans: Sequence[int]) -> Iterator[_Tile]:
    heads, _, length = query.shape
    frame_numbers = torch.arange(1, length + 1, device=query.device, dtype=query.dtype)
    offsets = accumulate(key_counts[:-1], initial=0)
    for level, (key_count, span, offset) in enumerate(zip(key_counts, spans, offsets, strict=True)):
        use_onednn = key_count > ONEDNN_LEVEL_KEYS and can_use_onednn_bmm(query)
        tile_count = math.ceil(length / max(MIN_TILE_FRAMES, TILE_SCORES // (heads * key_count)))
        tile_frames = ONEDNN_TILE_FRAMES if use_onednn else math.ceil(length / tile_count)
        visible_from = torch.arange(align_rows(key_count), device=query.device, dtype=query.dtype).mul_(span)
        visible_from[key_count:].fill_(length + 1)
        for stop in range(length, 0, -tile_frames):  # the partial tile is the earliest, which has the fewest keys
            start = max(0, stop - tile_frames)
            unmasked_count = _count_visible_keys(start + 1, key_count, span)
            visible_count = _count_visible_keys(stop, key_count, span)
            head_slices = [slice(None)]
            if use_onednn and visible_count > ONEDNN_TILE_KEYS and stop - start == tile_frames:
                visible_count = align_rows(visible_count)
                head_slices = [slice(head, head + 1) for head in range(heads)]
            mask = (visible_from[unmasked_count:visible_count, None] - frame_numbers[start:stop]).clamp_(min=0)
            for head_slice in head_slices:
                frame_index = (level, head_slice, slice(None), slice(start, stop))
                yield _Tile(frame_index, (head_slice, slice(offset, offset + visible_count)), mask)


def _count_visible_keys(frame_number: int, key_count: int, span: int) -> int:
    return min(key_count, frame_number // span + 1) if span else key_count


def _compute_scores(key: Tensor, query: Tensor, mask: Tensor) -> Tensor:
    scores = compute_bmm(key, query)
    scores[:, key.shape[1] - len(mask) :].add_(mask, alpha=MASKED_SCORE)
    return scores
