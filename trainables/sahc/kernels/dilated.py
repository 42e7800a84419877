"""A stack of residual causal dilated layers as one autograd node: matrix products over shifted rows.

A layer's taps are the three rows that its convolution reads for a step. A "dilated" layer uses all three. Once the
dilation reaches the row count, the two older taps read only zero padding, so the remaining layers are "pointwise".
The loops run in inference mode, which has the lowest overhead per call.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import WIDTH
from .matmul import align_rows, compute_linear, compute_relu_grad, get_training_dtype, uses_aligned_rows
from .shifted import infer_shifted_layers, train_shifted_layers


def apply_dilated_layers(input: Tensor, weights: Sequence[Tensor], masks: Tensor | None, dropout: float) -> Tensor:
    """Map `input` [T, D] to [T, D] through L layers.

    `weights` are W1 [L, D, 3D], b1 [L, D], W2 [L, D, D] and b2 [L, D]. The dropout `masks` are [L, align_rows(T), D].
    """
    layer_count = len(weights[0])
    if torch.is_grad_enabled():
        if masks is None:
            masks = input.new_ones(layer_count, align_rows(len(input)), WIDTH)
            dropout = 0
        scale = 1 / (1 - dropout)
        if not uses_aligned_rows(input):
            return train_shifted_layers(input, weights, masks, scale)
        return _DilatedLayersFunction.apply(input, masks, scale, *weights)
    if not uses_aligned_rows(input):
        return infer_shifted_layers(input, weights)
    padded, residual = _pad_input(input, layer_count)
    row_count = len(residual)
    for layer, (w1, b1, w2, b2) in enumerate(_iterate_layer_weights(weights, row_count)):
        taps = _gather_causal_taps(padded, row_count, layer) if 2**layer < row_count else residual
        residual.add_(compute_linear(compute_linear(taps, w1, b1, relu=True), w2, b2))
    return residual[: len(input)]


class _DilatedLayersFunction(torch.autograd.Function):
    """The residual stream and its gradient keep the input's dtype, even if the products use bfloat16."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, masks: Tensor, scale: float, *weights: Tensor) -> Tensor:
        padded, residual = _pad_input(input, len(masks))
        row_count = len(residual)
        dtype = get_training_dtype(residual)
        dilated_count = _count_dilated_layers(len(masks), row_count)
        with torch.inference_mode():
            weights = tuple(weight.to(dtype) for weight in weights)
            masks = masks.to(dtype)
            padded = padded.to(dtype)  # still shares memory with `residual` if the dtype is unchanged
            padded_residual = padded[-row_count:]
            dilated_taps = masks.new_empty(dilated_count, row_count, 3 * WIDTH)
            pointwise_taps = torch.empty_like(masks[dilated_count:])
            hiddens = []
            layer_weights = _iterate_layer_weights(weights, row_count)
            layers = zip(layer_weights, masks, (*dilated_taps, *pointwise_taps), strict=True)
            for layer, ((w1, b1, w2, b2), mask, taps) in enumerate(layers):
                if layer >= dilated_count:
                    taps.copy_(residual)
                else:
                    if dtype != residual.dtype:
                        padded_residual.copy_(residual)
                    _gather_causal_taps(padded, row_count, layer, out=taps)
                hidden = compute_linear(taps, w1, b1, relu=True)
                hiddens.append(hidden)
                residual.addcmul_(compute_linear(hidden, w2, b2), mask, value=scale)
        ctx.activations = weights, masks, dilated_taps, pointwise_taps, hiddens
        ctx.scale = scale
        return residual[: len(input)]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (w1, _, w2, _), masks, dilated_taps, pointwise_taps, hiddens = ctx.activations
        del ctx.activations
        dilated_count = len(dilated_taps)
        row_count = masks.shape[1]
        is_full_precision = grad_output.dtype == masks.dtype
        grad_residual = grad_output.new_zeros(row_count, WIDTH)
        grad_residual[: len(grad_output)] = grad_output
        with torch.inference_mode():
            # A step's gradient comes from the later steps that read it, so the order of W1's taps is reversed.
            w1_taps = w1[:dilated_count].split(WIDTH, dim=2)
            w1_reversed = (*torch.cat(w1_taps[::-1], dim=1), *w1[dilated_count:, :, -WIDTH:].contiguous())
            padded = w1.new_zeros(row_count + 2**dilated_count, WIDTH)
            grad_hiddens = torch.empty_like(masks)
            grad_updates = torch.empty_like(masks)
            padded_grad = padded[:row_count]
            layers = list(enumerate(zip(w1_reversed, w2, masks, hiddens, grad_hiddens, grad_updates, strict=True)))
            for layer, (layer_w1, layer_w2, mask, hidden, grad_hidden, grad_update) in reversed(layers):
                grad_layer = grad_residual if is_full_precision else grad_update.copy_(grad_residual)
                torch.mul(grad_layer, mask, out=grad_update)
                taps = compute_relu_grad(torch.mm(grad_update, layer_w2), hidden, out=grad_hidden)
                if layer < dilated_count:
                    padded_grad.copy_(grad_hidden)
                    taps = _gather_taps(padded, 0, 2**layer, row_count)
                if is_full_precision:
                    grad_residual.addmm_(taps, layer_w1, alpha=ctx.scale)
                else:
                    grad_residual.add_(torch.mm(taps, layer_w1), alpha=ctx.scale)
            # One batched product gives a weight's gradient for all layers.
            grad_w1_dilated = grad_hiddens[:dilated_count].mT @ dilated_taps
            grad_w1_pointwise = grad_hiddens[dilated_count:].mT @ pointwise_taps
            grad_w2 = grad_updates.mT @ torch.stack(hiddens)
        grad_w1 = torch.cat([grad_w1_dilated, F.pad(grad_w1_pointwise, (2 * WIDTH, 0))])
        grad_weights = grad_w1, grad_hiddens.sum(1), grad_w2, grad_updates.sum(1)
        grad_input = grad_residual[: len(grad_output)]
        return grad_input, None, None, *(grad.to(grad_output.dtype) * ctx.scale for grad in grad_weights)


def _pad_input(input: Tensor, layer_count: int) -> tuple[Tensor, Tensor]:
    """Return `input` with causal zero padding before it and alignment padding after it, and the aligned rows' view."""
    row_count = align_rows(len(input))  # exact, since no step reads a later row
    padded = input.new_zeros(2 ** _count_dilated_layers(layer_count, row_count) + row_count, WIDTH)
    padded[-row_count:][: len(input)] = input
    return padded, padded[-row_count:]


def _iterate_layer_weights(weights: Sequence[Tensor], row_count: int) -> Iterator[tuple[Tensor, ...]]:
    """Yield each layer's W1, b1, W2 and b2. A pointwise layer's W1 has only the newest tap."""
    w1, b1, w2, b2 = weights
    dilated_count = _count_dilated_layers(len(w1), row_count)
    return zip((*w1[:dilated_count], *w1[dilated_count:, :, -WIDTH:].contiguous()), b1, w2, b2, strict=True)


def _count_dilated_layers(layer_count: int, row_count: int) -> int:
    """Return the number of layers whose dilation is less than `row_count`."""
    return min(layer_count, (row_count - 1).bit_length())


def _gather_causal_taps(padded: Tensor, row_count: int, layer: int, out: Tensor | None = None) -> Tensor:
    dilation = 2**layer
    return _gather_taps(padded, len(padded) - row_count - 2 * dilation, dilation, row_count, out)


def _gather_taps(padded: Tensor, start: int, dilation: int, row_count: int, out: Tensor | None = None) -> Tensor:
    """Return [row_count, 3D], whose row t concatenates rows `start + t + i * dilation` of `padded`, for i = 0, 1, 2."""
    taps = padded.as_strided((3, row_count, WIDTH), (dilation * WIDTH, WIDTH, 1), start * WIDTH)
    return torch.cat(taps.unbind(), dim=1, out=out)
