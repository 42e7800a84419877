"""Equation 5 as flash attention, for all levels and heads in one launch.

A product needs at least 16 channels. A narrower head loads the group of 16 that contains it and zeroes the other heads'
channels in the queries, so all such heads share one compilation.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...config import Config
from .tiles import DEFAULT_OPTIONS, WIDTH, locate_level

FORWARD_OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 64, "num_warps": 4}
BACKWARD_OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 64, "num_warps": 4}
MIN_GROUP_CHANNELS = 16
SPLIT_COUNT = 8
RUNTIME_INTEGERS = ["frame_count", "kernel_size", "is_causal", "memory_rows", "split_count"]


def compute_attention(queries: Tensor, memory: Tensor, config: Config) -> Tensor:
    """Return [T, levels, D] from `queries` [T, D] and `memory`, which `embed_and_project` returns."""
    return _AttentionFunction.apply(queries, memory, config, torch.is_grad_enabled())


class _AttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor, config: Config, is_training: bool) -> Tensor:
        frame_count, width = queries.shape
        level_count = config.attended_level_count
        output = queries.new_empty(frame_count, level_count, width)
        log_normalizers = queries.new_empty(level_count, config.heads, frame_count)
        ctx.sizes = frame_count, config.kernel_size, int(not config.lookahead)
        ctx.group_channels = max(MIN_GROUP_CHANNELS, width // config.heads)
        _forward_attention[(triton.cdiv(frame_count, FORWARD_OPTIONS["BLOCK"]), config.heads, level_count)](
            queries, memory, output, log_normalizers, *ctx.sizes,
            GROUP=ctx.group_channels, TRAINING=is_training, **FORWARD_OPTIONS,
        )  # fmt: skip
        ctx.save_for_backward(queries, memory, output, log_normalizers)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, memory, output, log_normalizers = ctx.saved_tensors
        level_count, head_count, _ = log_normalizers.shape
        frame_count, kernel_size, _ = ctx.sizes
        query_blocks = triton.cdiv(frame_count, BACKWARD_OPTIONS["BLOCK"])
        key_blocks = triton.cdiv(frame_count // kernel_size + 1, BACKWARD_OPTIONS["BLOCK"])
        split_count = min(SPLIT_COUNT, query_blocks)
        grad_queries = torch.empty_like(output)
        grad_memory = memory.new_empty(split_count, *memory.shape)
        _backward_attention[(split_count * key_blocks + query_blocks, head_count, level_count)](
            queries, memory, output, log_normalizers, grad_output.contiguous(), grad_queries, grad_memory,
            *ctx.sizes, len(memory), split_count, GROUP=ctx.group_channels, **BACKWARD_OPTIONS,
        )  # fmt: skip
        return grad_queries.sum(1), grad_memory.sum(0), None, None


@triton.jit
def _locate_head(GROUP: tl.constexpr):
    """Return the channels of this program's group, which of them are its head's, and the scale of the scores."""
    head_channels = WIDTH // tl.num_programs(1)
    channels = tl.program_id(1) * head_channels // GROUP * GROUP + tl.arange(0, GROUP)[None, :]
    return channels, channels // head_channels == tl.program_id(1), tl.rsqrt(head_channels.to(tl.float32))


@triton.jit
def _locate_keys(frame_count, kernel_size, is_causal):
    """Return the first row of this program's level in `memory`, its key count, and its span, or 0 for lookahead."""
    offset, segment_count, span = locate_level(tl.program_id(2), frame_count, kernel_size)
    return offset + tl.program_id(2), segment_count + 1, span * is_causal


@triton.jit
def _count_visible_keys(frame_number, key_count, span):
    return tl.where(span > 0, tl.minimum(key_count, frame_number // tl.maximum(span, 1) + 1), key_count)


@triton.jit
def _load_group(pointer, rows, row_count, stride, channels):
    return tl.load(pointer + rows[:, None] * stride + channels, rows[:, None] < row_count, 0.0)


@triton.jit
def _store_head(pointer, rows, row_count, stride, channels, is_own, values):
    tl.store(pointer + rows[:, None] * stride + channels, values, (rows[:, None] < row_count) & is_own)


@triton.jit
def _compute_scores(query, key, rows, keys, key_count, span, TRAINING: tl.constexpr):
    """Frame t attends to key j if j * span <= t + 1."""
    is_visible = (keys[None, :] < key_count) & (keys[None, :] * span <= rows[:, None] + 1)
    scores = tl.dot(query, tl.trans(key), input_precision="tf32" if TRAINING else "tf32x3")
    return tl.where(is_visible, scores, float("-inf"))


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _forward_attention(
    queries, memory, output, log_normalizers, frame_count, kernel_size, is_causal,
    GROUP: tl.constexpr, TRAINING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The grid is (block of frames, head, level)."""
    level = tl.program_id(2)
    start = tl.program_id(0) * BLOCK
    rows = start + tl.arange(0, BLOCK)
    channels, is_own, scale = _locate_head(GROUP)
    offset, key_count, span = _locate_keys(frame_count, kernel_size, is_causal)
    memory += offset * 2 * WIDTH
    query = _load_group(queries, rows, frame_count, WIDTH, channels) * tl.where(is_own, scale, 0.0)
    max_score = tl.full((BLOCK,), float("-inf"), tl.float32)
    normalizer = tl.zeros((BLOCK,), tl.float32)
    result = tl.zeros((BLOCK, GROUP), tl.float32)
    for first_key in range(0, _count_visible_keys(start + BLOCK, key_count, span), BLOCK):
        keys = first_key + tl.arange(0, BLOCK)
        key = _load_group(memory, keys, key_count, 2 * WIDTH, channels)
        value = _load_group(memory + WIDTH, keys, key_count, 2 * WIDTH, channels)
        scores = _compute_scores(query, key, rows, keys, key_count, span, TRAINING)
        new_max_score = tl.maximum(max_score, tl.max(scores, 1))
        weights = tl.exp(scores - new_max_score[:, None])
        decay = tl.exp(max_score - new_max_score)
        result = result * decay[:, None] + tl.dot(weights, value, input_precision="tf32" if TRAINING else "tf32x3")
        normalizer = normalizer * decay + tl.sum(weights, 1)
        max_score = new_max_score
    stride = tl.num_programs(2) * WIDTH
    _store_head(output + level * WIDTH, rows, frame_count, stride, channels, is_own, result / normalizer[:, None])
    log_normalizers += (level * tl.num_programs(1) + tl.program_id(1)) * frame_count
    tl.store(log_normalizers + rows, max_score + tl.log(normalizer), rows < frame_count)


@triton.jit
def _compute_score_grads(
    queries, memory, output, log_normalizers, grad_output, rows, keys, frame_count, key_count, span,
    GROUP: tl.constexpr,
):  # fmt: skip
    """Return a tile's scaled queries, keys, output gradients, attention weights and score gradients."""
    channels, is_own, scale = _locate_head(GROUP)
    stride = tl.num_programs(2) * WIDTH
    query = _load_group(queries, rows, frame_count, WIDTH, channels) * tl.where(is_own, scale, 0.0)
    key = _load_group(memory, keys, key_count, 2 * WIDTH, channels)
    value = _load_group(memory + WIDTH, keys, key_count, 2 * WIDTH, channels)
    grad = tl.where(is_own, _load_group(grad_output, rows, frame_count, stride, channels), 0.0)
    mean_grad = tl.sum(grad * _load_group(output, rows, frame_count, stride, channels), 1)
    log_normalizer = tl.load(log_normalizers + rows, rows < frame_count, 0.0)
    weights = tl.exp(_compute_scores(query, key, rows, keys, key_count, span, True) - log_normalizer[:, None])
    return query, key, grad, weights, weights * (tl.dot(grad, tl.trans(value)) - mean_grad[:, None])


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _backward_attention(
    queries, memory, output, log_normalizers, grad_output, grad_queries, grad_memory,
    frame_count, kernel_size, is_causal, memory_rows, split_count, GROUP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The first programs each own a block of frames. The others each own a block of keys and a split of the frames."""
    level = tl.program_id(2)
    channels, is_own, scale = _locate_head(GROUP)
    offset, key_count, span = _locate_keys(frame_count, kernel_size, is_causal)
    memory += offset * 2 * WIDTH
    output += level * WIDTH
    grad_output += level * WIDTH
    log_normalizers += (level * tl.num_programs(1) + tl.program_id(1)) * frame_count
    index = tl.program_id(0) - tl.cdiv(frame_count, BLOCK)
    if index < 0:
        start = tl.program_id(0) * BLOCK
        rows = start + tl.arange(0, BLOCK)
        grad_query = tl.zeros((BLOCK, GROUP), tl.float32)
        for first_key in range(0, _count_visible_keys(start + BLOCK, key_count, span), BLOCK):
            query, key, grad, weights, grad_scores = _compute_score_grads(
                queries, memory, output, log_normalizers, grad_output, rows, first_key + tl.arange(0, BLOCK),
                frame_count, key_count, span, GROUP,
            )  # fmt: skip
            grad_query += tl.dot(grad_scores, key)
        stride = tl.num_programs(2) * WIDTH
        _store_head(grad_queries + level * WIDTH, rows, frame_count, stride, channels, is_own, grad_query * scale)
    elif index // split_count * BLOCK < key_count:
        split = index % split_count
        key_start = index // split_count * BLOCK
        keys = key_start + tl.arange(0, BLOCK)
        grad_key = tl.zeros((BLOCK, GROUP), tl.float32)
        grad_value = tl.zeros((BLOCK, GROUP), tl.float32)
        for first_row in range(tl.maximum(key_start * span - 1, 0) + split * BLOCK, frame_count, split_count * BLOCK):
            query, key, grad, weights, grad_scores = _compute_score_grads(
                queries, memory, output, log_normalizers, grad_output, first_row + tl.arange(0, BLOCK), keys,
                frame_count, key_count, span, GROUP,
            )  # fmt: skip
            grad_key += tl.dot(tl.trans(grad_scores), query)
            grad_value += tl.dot(tl.trans(weights), grad)
        partial_sums = grad_memory + (split * memory_rows + offset) * 2 * WIDTH
        _store_head(partial_sums, keys, key_count, 2 * WIDTH, channels, is_own, grad_key)
        _store_head(partial_sums + WIDTH, keys, key_count, 2 * WIDTH, channels, is_own, grad_value)
