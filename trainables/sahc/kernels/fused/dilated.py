"""A stack of residual causal dilated layers, with the dropout masks drawn in the kernels.

With P programs, where P is a power of two, program p owns rows p, p + P, p + 2P and so on. A layer whose dilation is a
multiple of P then reads only the program's own rows, so all such layers run in one launch.
"""

from itertools import pairwise
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import dropout as plain_dropout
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

# Software pipelining, with num_stages above 1, would move a layer's loads before the previous layer's barrier.
LAYER_OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 32}
WEIGHT_GRAD_OPTIONS = DEFAULT_OPTIONS | {"BLOCK": 64, "num_stages": 2}
MAX_SPLIT_COUNT = 8
MIN_SPLIT_ROWS = 128
HASH_MULTIPLIER = tl.constexpr(plain_dropout.HASH_MULTIPLIER)
MAX_LAYER_COUNT = tl.constexpr(plain_dropout.MAX_LAYER_COUNT)
RUNTIME_INTEGERS = ["level", "row_count", "layer_count", "first_layer", "stop_layer"]


def apply_dilated_layers(input: Tensor, weights: list[Tensor], level: int, seed: Tensor, dropout: Tensor) -> Tensor:
    """Map `input` [T, D] to [T, D]. Under autograd, applies the masks of `dropout.compute_masks(seed, dropout)`."""
    return _DilatedLayersFunction.apply(input, level, seed, dropout, torch.is_grad_enabled(), *weights)


class _DilatedLayersFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, level: int, seed: Tensor, dropout: Tensor, is_training: bool, *weights: Tensor
    ) -> Tensor:
        layer_count = len(weights[0])
        signals = input.new_empty(layer_count + 1, *input.shape)
        signals[0] = input
        hiddens = torch.empty_like(signals[1:]) if is_training else signals
        program_count, shared_count = _plan_launches(len(input), layer_count)
        for first_layer, stop_layer in pairwise([*range(max(1, shared_count)), layer_count]):
            _forward_layers[(program_count,)](
                signals, hiddens, *weights, seed, dropout, level, len(input), first_layer, stop_layer,
                TRAINING=is_training, **LAYER_OPTIONS,
            )  # fmt: skip
        ctx.save_for_backward(signals, hiddens, seed, dropout, *weights)
        ctx.level = level
        return signals[-1]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        signals, hiddens, seed, dropout, *weights = ctx.saved_tensors
        layer_count, row_count, _ = hiddens.shape
        grad = grad_output.clone(memory_format=torch.contiguous_format)
        grad_hiddens = torch.empty_like(hiddens)
        grad_updates = torch.empty_like(hiddens)
        program_count, shared_count = _plan_launches(row_count, layer_count)
        for first_layer, stop_layer in pairwise([layer_count, *range(shared_count - 1, -2, -1)]):
            _backward_layers[(program_count,)](
                grad, grad_hiddens, grad_updates, hiddens, weights[0], weights[2], seed, dropout,
                ctx.level, row_count, layer_count, first_layer, stop_layer, **LAYER_OPTIONS,
            )  # fmt: skip
        partial_sums = create_partial_sums(min(MAX_SPLIT_COUNT, triton.cdiv(row_count, MIN_SPLIT_ROWS)), weights)
        _compute_weight_grads[(layer_count, 4, len(partial_sums))](
            signals, hiddens, grad_hiddens, grad_updates, partial_sums, row_count, **WEIGHT_GRAD_OPTIONS
        )
        return grad, None, None, None, None, *add_partial_sums(partial_sums, weights)


def _plan_launches(row_count: int, layer_count: int) -> tuple[int, int]:
    """Return the number of programs, and the number of leading layers that read other programs' rows."""
    exponent = (triton.cdiv(row_count, LAYER_OPTIONS["BLOCK"]) - 1).bit_length()
    return 2**exponent, min(exponent, layer_count)


@triton.jit
def _hash_integers(values):
    values = (values ^ (values >> 16)) * HASH_MULTIPLIER
    values = (values ^ (values >> 16)) * HASH_MULTIPLIER
    return values ^ (values >> 16)


@triton.jit
def _apply_dropout(values, seed, dropout, level, layer, rows):
    rate = tl.load(dropout)
    key = _hash_integers(_hash_integers(tl.load(seed).to(tl.uint32)) ^ (level * MAX_LAYER_COUNT + layer).to(tl.uint32))
    elements = (rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]).to(tl.uint32)
    samples = _hash_integers(_hash_integers(elements) ^ key) >> 8
    return values * tl.where(samples.to(tl.float32) >= rate * 2**24, 1 / (1 - rate), 0.0)


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _forward_layers(
    signals, hiddens, w1, b1, w2, b2, seed, dropout, level, row_count, first_layer, stop_layer,
    TRAINING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Layer l maps `signals[l]` to `signals[l + 1]`."""
    rows = tl.program_id(0) + tl.num_programs(0) * tl.arange(0, BLOCK)
    size = row_count.to(tl.int64) * WIDTH
    for layer in range(first_layer, stop_layer):
        input = signals + layer * size
        taps = w1 + layer * 3 * WIDTH * WIDTH
        current = load_rows(input, rows, row_count)
        hidden = apply_weight(current, taps + 2 * WIDTH, TRAINING, 3 * WIDTH) + load_vector(b1 + layer * WIDTH)
        for tap in tl.static_range(2):
            earlier = load_rows(input, rows - ((2 - tap) << layer), row_count)
            hidden += apply_weight(earlier, taps + tap * WIDTH, TRAINING, 3 * WIDTH)
        hidden = apply_relu(hidden)
        update = apply_weight(hidden, w2 + layer * WIDTH * WIDTH, TRAINING) + load_vector(b2 + layer * WIDTH)
        if TRAINING:
            store_rows(hiddens + layer * size, rows, row_count, hidden)
            update = _apply_dropout(update, seed, dropout, level, layer, rows)
        store_rows(input + size, rows, row_count, current + update)
        tl.debug_barrier()  # the next layer reads rows that other threads stored


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _backward_layers(
    grad_signal, grad_hiddens, grad_updates, hiddens, w1, w2, seed, dropout,
    level, row_count, layer_count, first_layer, stop_layer, BLOCK: tl.constexpr,
):  # fmt: skip
    """Iteration l, in descending order, completes the gradient of layer l's input and begins layer l - 1."""
    rows = tl.program_id(0) + tl.num_programs(0) * tl.arange(0, BLOCK)
    size = row_count.to(tl.int64) * WIDTH
    grad = load_rows(grad_signal, rows, row_count)
    for index in range(first_layer - stop_layer):
        layer = first_layer - index
        if layer < layer_count:
            for tap in tl.static_range(3):
                later = load_rows(grad_hiddens + layer * size, rows + ((2 - tap) << layer), row_count)
                grad += compute_input_grad(later, w1 + (layer * 3 * WIDTH + tap) * WIDTH, 3 * WIDTH)
        if layer > 0:
            offset = (layer - 1) * size
            grad_update = _apply_dropout(grad, seed, dropout, level, layer - 1, rows)
            store_rows(grad_updates + offset, rows, row_count, grad_update)
            grad_hidden = compute_input_grad(grad_update, w2 + (layer - 1) * WIDTH * WIDTH)
            is_active = load_rows(hiddens + offset, rows, row_count) > 0
            store_rows(grad_hiddens + offset, rows, row_count, tl.where(is_active, grad_hidden, 0.0))
        tl.debug_barrier()
    store_rows(grad_signal, rows, row_count, grad)


@triton.jit(do_not_specialize=RUNTIME_INTEGERS)
def _compute_weight_grads(signals, hiddens, grad_hiddens, grad_updates, partial_sums, row_count, BLOCK: tl.constexpr):
    """The grid is (layer, matrix, split of the rows). Matrices 0 to 2 are the taps of W1, and matrix 3 is W2."""
    layer = tl.program_id(0)
    matrix = tl.program_id(1)
    layer_count = tl.num_programs(0)
    offset = layer.to(tl.int64) * row_count * WIDTH
    partial_sums += tl.program_id(2) * layer_count * (4 * WIDTH + 2) * WIDTH
    if matrix < 3:
        grads = grad_hiddens + offset
        inputs = signals + offset
        shift = (2 - matrix) << layer
        tap_count = 3
    else:
        grads = grad_updates + offset
        inputs = hiddens + offset
        shift = 0
        tap_count = 1
        partial_sums += layer_count * (3 * WIDTH + 1) * WIDTH
    grad_weight = tl.zeros((WIDTH, WIDTH), tl.float32)
    grad_bias = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(tl.program_id(2) * BLOCK, row_count, tl.num_programs(2) * BLOCK):
        rows = start + tl.arange(0, BLOCK)
        grad = load_rows(grads, rows, row_count)
        grad_weight += tl.dot(tl.trans(grad), load_rows(inputs, rows - shift, row_count))
        grad_bias += grad
    stride = tap_count * WIDTH
    store_weight_grad(partial_sums + (layer * stride + matrix % 3) * WIDTH, grad_weight, stride)
    if matrix >= 2:
        store_column_sums(partial_sums + (layer_count * stride + layer) * WIDTH, grad_bias)
