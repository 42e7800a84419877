"""Equation 4 and the attention's input projections. A program owns a block of positions, in every level.

Each level's rows in `memory` are the null segment and then its segments, so the null segment has position -1.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .tiles import (
    DEFAULT_OPTIONS,
    WIDTH,
    add_partial_sums,
    apply_weight,
    compute_input_grad,
    create_partial_sums,
    load_rows,
    load_vector,
    locate_level,
    store_column_sums,
    store_rows,
    store_weight_grad,
)

OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 32}
RUNTIME_INTEGERS = ["frame_count", "position_count", "level_count", "kernel_size"]


def embed_and_project(
    frames: Tensor, segments: Tensor, weights: list[Tensor], level_count: int, kernel_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the frames plus their positions [T, D], the queries [T, D], and `memory` [S + level_count, 2D].

    `segments` [S, D] concatenates the levels. `weights` are the position table, the null segment, the queries' weight
    and bias, and the weight and bias of the keys and values.
    """
    return _EmbeddingFunction.apply(frames, segments, level_count, kernel_size, torch.is_grad_enabled(), *weights)


class _EmbeddingFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        frames: Tensor,
        segments: Tensor,
        level_count: int,
        kernel_size: int,
        is_training: bool,
        *weights: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        embedded = torch.empty_like(frames)
        queries = torch.empty_like(frames)
        embedded_segments = frames.new_empty(len(segments) + level_count, WIDTH.value)
        memory = frames.new_empty(len(embedded_segments), 2 * WIDTH.value)
        ctx.sizes = len(frames), len(weights[0]), level_count, kernel_size
        ctx.segment_shape = segments.shape
        ctx.program_count = triton.cdiv(len(frames) + 1, OPTIONS["BLOCK"])
        _forward_embedding[(ctx.program_count,)](
            frames, segments, embedded, embedded_segments, queries, memory, *weights, *ctx.sizes,
            TRAINING=is_training, **OPTIONS,
        )  # fmt: skip
        ctx.save_for_backward(embedded, embedded_segments, *weights)
        return embedded, queries, memory

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        embedded, embedded_segments, positions, null_segment, *weights = ctx.saved_tensors
        grad_frames = torch.empty_like(embedded)
        grad_segments = embedded.new_empty(ctx.segment_shape)
        grad_positions = torch.zeros_like(positions)
        grad_null_segment = torch.empty_like(null_segment)
        partial_sums = create_partial_sums(ctx.program_count, weights)
        _backward_embedding[(ctx.program_count,)](
            *(grad.contiguous() for grad in grad_outputs), embedded, embedded_segments, weights[0], weights[2],
            grad_frames, grad_segments, grad_positions, grad_null_segment, partial_sums, *ctx.sizes, **OPTIONS,
        )  # fmt: skip
        grad_weights = grad_positions, grad_null_segment, *add_partial_sums(partial_sums, weights)
        return grad_frames, grad_segments, None, None, None, *grad_weights


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _forward_embedding(
    frames, segments, embedded, embedded_segments, queries, memory,
    positions, null_segment, query_weight, query_bias, memory_weight, memory_bias,
    frame_count, position_count, level_count, kernel_size, TRAINING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    start = tl.program_id(0) * BLOCK
    rows = start + tl.arange(0, BLOCK) - 1
    position = tl.where(rows[:, None] < 0, load_vector(null_segment), load_rows(positions, rows, position_count))
    frame = load_rows(frames, rows, frame_count) + position
    store_rows(embedded, rows, frame_count, frame)
    store_rows(queries, rows, frame_count, apply_weight(frame, query_weight, TRAINING) + load_vector(query_bias))
    for level in range(level_count):
        offset, segment_count, _ = locate_level(level, frame_count, kernel_size)
        if start <= segment_count:
            segment = load_rows(segments + offset * WIDTH, rows, segment_count) + position
            keys = offset + level + rows + 1
            key_stop = offset + level + segment_count + 1
            store_rows(embedded_segments, keys, key_stop, segment)
            for half in tl.static_range(2):
                projected = apply_weight(segment, memory_weight + half * WIDTH * WIDTH, TRAINING)
                projected += load_vector(memory_bias + half * WIDTH)
                store_rows(memory + half * WIDTH, keys, key_stop, projected, 2 * WIDTH)


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _backward_embedding(
    grad_embedded, grad_queries, grad_memory, embedded, embedded_segments, query_weight, memory_weight,
    grad_frames, grad_segments, grad_positions, grad_null_segment, partial_sums,
    frame_count, position_count, level_count, kernel_size, BLOCK: tl.constexpr,
):  # fmt: skip
    start = tl.program_id(0) * BLOCK
    rows = start + tl.arange(0, BLOCK) - 1
    partial_sums += tl.program_id(0) * 3 * (WIDTH + 1) * WIDTH
    grad_query = load_rows(grad_queries, rows, frame_count)
    store_weight_grad(partial_sums, tl.dot(tl.trans(grad_query), load_rows(embedded, rows, frame_count)))
    store_column_sums(partial_sums + WIDTH * WIDTH, grad_query)
    grad_position = load_rows(grad_embedded, rows, frame_count) + compute_input_grad(grad_query, query_weight)
    store_rows(grad_frames, rows, frame_count, grad_position)

    grad_key_weight = tl.zeros((WIDTH, WIDTH), tl.float32)
    grad_value_weight = tl.zeros((WIDTH, WIDTH), tl.float32)
    grad_key_bias = tl.zeros((BLOCK, WIDTH), tl.float32)
    grad_value_bias = tl.zeros((BLOCK, WIDTH), tl.float32)
    for level in range(level_count):
        offset, segment_count, _ = locate_level(level, frame_count, kernel_size)
        if start <= segment_count:
            keys = offset + level + rows + 1
            key_stop = offset + level + segment_count + 1
            segment = load_rows(embedded_segments, keys, key_stop)
            grad_key = load_rows(grad_memory, keys, key_stop, 2 * WIDTH)
            grad_segment = compute_input_grad(grad_key, memory_weight)
            grad_key_weight += tl.dot(tl.trans(grad_key), segment)
            grad_key_bias += grad_key
            grad_value = load_rows(grad_memory + WIDTH, keys, key_stop, 2 * WIDTH)
            grad_segment += compute_input_grad(grad_value, memory_weight + WIDTH * WIDTH)
            grad_value_weight += tl.dot(tl.trans(grad_value), segment)
            grad_value_bias += grad_value
            store_rows(grad_segments + offset * WIDTH, rows, segment_count, grad_segment)
            grad_position += grad_segment
    partial_sums += (WIDTH + 1) * WIDTH
    store_weight_grad(partial_sums, grad_key_weight)
    store_weight_grad(partial_sums + WIDTH * WIDTH, grad_value_weight)
    store_column_sums(partial_sums + 2 * WIDTH * WIDTH, grad_key_bias)
    store_column_sums(partial_sums + (2 * WIDTH + 1) * WIDTH, grad_value_bias)
    store_rows(grad_positions, rows, position_count, grad_position)
    store_rows(grad_null_segment, rows + 1, 1, grad_position)
