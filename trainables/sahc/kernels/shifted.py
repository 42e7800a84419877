"""The layers of `dilated.py` for unaligned rows: each tap is a matrix product over a shifted view of the rows.

It gathers no taps and multiplies no padding. It needs products that accumulate in place, which oneDNN's do not.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..config import WIDTH
from .matmul import compute_relu_grad

TAP_COUNT = 3


def train_shifted_layers(input: Tensor, weights: Sequence[Tensor], masks: Tensor, scale: float) -> Tensor:
    """`scale` multiplies `masks`, whose extra rows are ignored."""
    return _ShiftedLayersFunction.apply(input, masks[:, : len(input)], scale, *weights)


def infer_shifted_layers(input: Tensor, weights: Sequence[Tensor]) -> Tensor:
    w1, b1, w2, b2 = weights
    residual = input.clone()
    hidden = torch.empty_like(residual)
    for layer, (taps, layer_b1, layer_w2, layer_b2) in enumerate(zip(_split_taps(w1).mT, b1, w2.mT, b2, strict=True)):
        _compute_hidden(residual, taps, layer_b1, layer, out=hidden)
        residual.addmm_(hidden, layer_w2).add_(layer_b2)
    return residual


class _ShiftedLayersFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, masks: Tensor, scale: float, *weights: Tensor) -> Tensor:
        output = torch.empty_like(input)
        with torch.inference_mode():
            w1, b1, w2, b2 = (weight.detach() for weight in weights)
            masks = masks.to(input.dtype, copy=True)  # the backward pass overwrites it
            inputs = torch.empty_like(masks)
            hiddens = torch.empty_like(masks)
            residuals = (*inputs, output)
            residuals[0].copy_(input)
            layers = zip(_split_taps(w1).mT, b1, w2.mT, b2, masks, hiddens, strict=True)
            for layer, (taps, layer_b1, layer_w2, layer_b2, mask, hidden) in enumerate(layers):
                _compute_hidden(residuals[layer], taps, layer_b1, layer, out=hidden)
                update = torch.addmm(layer_b2, hidden, layer_w2, out=residuals[layer + 1])
                torch.addcmul(residuals[layer], update, mask, value=scale, out=update)
        ctx.activations = w1, w2, masks, inputs, hiddens
        ctx.scale = scale
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        w1, w2, masks, inputs, hiddens = ctx.activations
        del ctx.activations
        grad_residual = grad_output.clone(memory_format=torch.contiguous_format)
        grad_w1 = torch.zeros_like(w1)
        grad_w2 = torch.empty_like(w2)
        with torch.inference_mode():
            grad_hidden = torch.empty_like(grad_residual)
            grad_hidden_transposed = grad_hidden.T
            grad_b1 = []
            layers = zip(_split_taps(w1), _split_taps(grad_w1), w2, grad_w2, masks, inputs, hiddens, strict=True)
            for layer, (taps, grad_taps, layer_w2, layer_grad_w2, mask, input, hidden) in reversed(
                [*enumerate(layers)]
            ):
                grad_update = mask.mul_(grad_residual)
                layer_grad_w2.addmm_(grad_update.T, hidden, beta=0, alpha=ctx.scale)
                grad_hidden.addmm_(grad_update, layer_w2, beta=0, alpha=ctx.scale)
                compute_relu_grad(grad_hidden, hidden, out=grad_hidden)
                grad_b1.append(grad_hidden.sum(0))
                grad_residual.addmm_(grad_hidden, taps[-1])
                grad_taps[-1].addmm_(grad_hidden_transposed, input)
                for tap, lag in _iterate_lags(layer, input.shape[0]):
                    later_grad = grad_hidden[lag:]
                    grad_residual[:-lag].addmm_(later_grad, taps[tap])
                    grad_taps[tap].addmm_(later_grad.T, input[:-lag])
        return grad_residual, None, None, grad_w1, torch.stack(grad_b1[::-1]), grad_w2, masks.sum(1) * ctx.scale


def _compute_hidden(input: Tensor, taps: Tensor, bias: Tensor, layer: int, out: Tensor) -> None:
    torch.addmm(bias, input, taps[-1], out=out)
    for tap, lag in _iterate_lags(layer, input.shape[0]):
        out[lag:].addmm_(input[:-lag], taps[tap])
    out.relu_()


def _split_taps(w1: Tensor) -> Tensor:
    """Return a view of `w1` [L, D, 3D] as [L, 3, D, D]."""
    return w1.view(-1, WIDTH, TAP_COUNT, WIDTH).transpose(1, 2)


def _iterate_lags(layer: int, row_count: int) -> Iterator[tuple[int, int]]:
    """Yield the index and the lag of each tap before the newest, unless it would read only padding."""
    for tap in range(TAP_COUNT - 1):
        lag = (TAP_COUNT - 1 - tap) * 2**layer
        if lag < row_count:
            yield tap, lag
