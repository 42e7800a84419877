"""Figure 4b in one launch: the attention's output projection, both norms and the feed-forward network."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ... import config
from .tiles import (
    DEFAULT_OPTIONS,
    WIDTH,
    add_partial_sums,
    apply_relu,
    apply_weight,
    compute_input_grad,
    create_partial_sums,
    load_rows,
    load_vector,
    store_column_sums,
    store_rows,
    store_weight_grad,
)

FORWARD_OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 32}
BACKWARD_OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 32}
FEEDFORWARD_WIDTH = tl.constexpr(config.FEEDFORWARD_WIDTH)
NORM_EPSILON = tl.constexpr(1e-5)


def refine_frames(frames: Tensor, attended: Tensor, weights: list[Tensor]) -> Tensor:
    """Map `frames` [T, D] and `attended` [T, levels, D] to [T, levels, D].

    `weights` are the weight and bias of the output projection, the first norm, both linear layers and the second norm.
    """
    return _FeedforwardFunction.apply(frames, attended, torch.is_grad_enabled(), *weights)


class _FeedforwardFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: Tensor, attended: Tensor, is_training: bool, *weights: Tensor) -> Tensor:
        frame_count, level_count, _ = attended.shape
        ctx.row_count = frame_count * level_count
        output = torch.empty_like(attended)
        norm_inputs = [torch.empty_like(attended) if is_training else output for _ in range(2)]
        _forward_feedforward[(triton.cdiv(ctx.row_count, FORWARD_OPTIONS["BLOCK"]),)](
            frames, attended, *norm_inputs, output, *weights, ctx.row_count, level_count,
            TRAINING=is_training, **FORWARD_OPTIONS,
        )  # fmt: skip
        ctx.save_for_backward(attended, *norm_inputs, *weights)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        attended, first_norm_input, second_norm_input, *weights = ctx.saved_tensors
        grad_frames = torch.empty_like(attended)
        grad_attended = torch.empty_like(attended)
        partial_sums = create_partial_sums(triton.cdiv(ctx.row_count, BACKWARD_OPTIONS["BLOCK"]), weights)
        _backward_feedforward[(len(partial_sums),)](
            grad_output.contiguous(), attended, first_norm_input, second_norm_input, grad_frames, grad_attended,
            *weights, partial_sums, partial_sums.stride(0), ctx.row_count, **BACKWARD_OPTIONS,
        )  # fmt: skip
        return grad_frames.sum(1), grad_attended, None, *add_partial_sums(partial_sums, weights)


@triton.jit
def _normalize_rows(values):
    """Return the rows with mean 0 and variance 1, and the reciprocals of their standard deviations."""
    centered = values - tl.sum(values, 1)[:, None] / WIDTH
    scale = tl.rsqrt(tl.sum(centered * centered, 1)[:, None] / WIDTH + NORM_EPSILON)
    return centered * scale, scale


@triton.jit
def _apply_norm(values, weight, bias):
    normalized, _ = _normalize_rows(values)
    return normalized * load_vector(weight) + load_vector(bias)


@triton.jit
def _backward_norm(grad, input, weight, partial_sums):
    """Store the gradients of the norm's weight and bias, and return that of its input."""
    normalized, scale = _normalize_rows(input)
    store_column_sums(partial_sums, grad * normalized)
    store_column_sums(partial_sums + WIDTH, grad)
    grad *= load_vector(weight)
    return scale * (grad - (tl.sum(grad, 1)[:, None] + normalized * tl.sum(grad * normalized, 1)[:, None]) / WIDTH)


@triton.jit
def _expand_rows(hidden, weight, bias, start, TRAINING: tl.constexpr):
    """Return WIDTH of the feed-forward network's hidden units, from unit `start` on."""
    return apply_relu(apply_weight(hidden, weight + start * WIDTH, TRAINING) + load_vector(bias + start))


@triton.jit(do_not_specialize=["row_count", "level_count"])
def _forward_feedforward(
    frames, attended, first_norm_input, second_norm_input, output,
    output_weight, output_bias, first_norm_weight, first_norm_bias, expand_weight, expand_bias,
    contract_weight, contract_bias, second_norm_weight, second_norm_bias,
    row_count, level_count, TRAINING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    residual = apply_weight(load_rows(attended, rows, row_count), output_weight, TRAINING) + load_vector(output_bias)
    residual += load_rows(frames, rows // level_count, row_count // level_count)
    if TRAINING:
        store_rows(first_norm_input, rows, row_count, residual)
    hidden = _apply_norm(residual, first_norm_weight, first_norm_bias)
    residual = hidden + load_vector(contract_bias)
    for start in range(0, FEEDFORWARD_WIDTH, WIDTH):
        expanded = _expand_rows(hidden, expand_weight, expand_bias, start, TRAINING)
        residual += apply_weight(expanded, contract_weight + start, TRAINING, FEEDFORWARD_WIDTH)
    if TRAINING:
        store_rows(second_norm_input, rows, row_count, residual)
    store_rows(output, rows, row_count, _apply_norm(residual, second_norm_weight, second_norm_bias))


@triton.jit(do_not_specialize=["row_count"])
def _backward_feedforward(
    grad_output, attended, first_norm_input, second_norm_input, grad_frames, grad_attended,
    output_weight, output_bias, first_norm_weight, first_norm_bias, expand_weight, expand_bias,
    contract_weight, contract_bias, second_norm_weight, second_norm_bias,
    partial_sums, partial_stride, row_count, BLOCK: tl.constexpr,
):  # fmt: skip
    """Recomputes the feed-forward network's hidden units."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    output_sums = partial_sums + tl.program_id(0).to(tl.int64) * partial_stride
    first_norm_sums = output_sums + (WIDTH + 1) * WIDTH
    expand_sums = first_norm_sums + 2 * WIDTH
    contract_sums = expand_sums + (WIDTH + 1) * FEEDFORWARD_WIDTH
    second_norm_sums = contract_sums + (FEEDFORWARD_WIDTH + 1) * WIDTH

    grad = load_rows(grad_output, rows, row_count)
    grad = _backward_norm(grad, load_rows(second_norm_input, rows, row_count), second_norm_weight, second_norm_sums)
    store_column_sums(contract_sums + FEEDFORWARD_WIDTH * WIDTH, grad)
    residual = load_rows(first_norm_input, rows, row_count)
    hidden = _apply_norm(residual, first_norm_weight, first_norm_bias)
    grad_hidden = grad
    for start in range(0, FEEDFORWARD_WIDTH, WIDTH):
        expanded = _expand_rows(hidden, expand_weight, expand_bias, start, True)
        store_weight_grad(contract_sums + start, tl.dot(tl.trans(grad), expanded), FEEDFORWARD_WIDTH)
        grad_expanded = compute_input_grad(grad, contract_weight + start, FEEDFORWARD_WIDTH)
        grad_expanded = tl.where(expanded > 0, grad_expanded, 0.0)
        store_weight_grad(expand_sums + start * WIDTH, tl.dot(tl.trans(grad_expanded), hidden))
        store_column_sums(expand_sums + FEEDFORWARD_WIDTH * WIDTH + start, grad_expanded)
        grad_hidden += compute_input_grad(grad_expanded, expand_weight + start * WIDTH)
    grad = _backward_norm(grad_hidden, residual, first_norm_weight, first_norm_sums)
    store_rows(grad_frames, rows, row_count, grad)
    store_weight_grad(output_sums, tl.dot(tl.trans(grad), load_rows(attended, rows, row_count)))
    store_column_sums(output_sums + WIDTH * WIDTH, grad)
    store_rows(grad_attended, rows, row_count, compute_input_grad(grad, output_weight))
