"""A linear layer whose weight matrix is much larger than a batch, and than the CPU cache."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...common import matmul
from ...common.adam import Adam

_TILE_ELEMENTS = 1 << 20


class WideLinear(nn.Linear):
    """By default an `nn.Linear` that works with any optimiser and uses only public torch APIs.

    After `enable_tuned_kernels`, a backward pass on the CPU leaves `weight.grad` as None and stores the gradient's
    two low-rank factors instead. Only `apply_gradients` then updates the weight.
    """

    is_tuned = False
    gradient_factors: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.is_tuned and matmul.has_onednn(x):
            return _FactoredMatmul.apply(x, self.weight, self) + self.bias
        return super().forward(x)

    def iter_gradient_tiles(self) -> Iterator[tuple[slice, Tensor]]:
        """Consume `gradient_factors`, and yield the weight gradient as `(rows, tile)` pairs that fit in the cache."""
        assert self.gradient_factors
        unit_gradients, inputs = self.gradient_factors
        self.gradient_factors = None
        rows_per_tile = max(1, _TILE_ELEMENTS // self.in_features)
        for start in range(0, self.out_features, rows_per_tile):
            rows = slice(start, start + rows_per_tile)
            gradients = unit_gradients[rows]
            active = _find_sparse_rows(gradients)
            if active is None:
                yield rows, matmul.matmul_right_transposed(gradients, inputs.T)
            else:
                yield rows, torch.zeros_like(self.weight[rows]).index_copy_(0, active, gradients[active] @ inputs)


def enable_tuned_kernels(network: nn.Module) -> None:
    """Switch each `WideLinear` to a private oneDNN operator and to tiled updates, which need `apply_gradients`."""
    for layer in network.modules():
        if isinstance(layer, WideLinear):
            layer.is_tuned = True


def apply_gradients(network: nn.Module, optimizer: Adam) -> None:
    """Call `optimizer.step`, then update the weights whose gradients are factored."""
    optimizer.step()
    for layer in network.modules():
        if isinstance(layer, WideLinear) and layer.gradient_factors:
            optimizer.update_in_tiles(layer.weight, layer.iter_gradient_tiles())


class _FactoredMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, layer: WideLinear) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.layer = layer
        return matmul.matmul_right_transposed(weight, x).T.contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, weight = ctx.saved_tensors
        unit_gradients = grad.T.contiguous()
        ctx.layer.gradient_factors = (unit_gradients, x.detach())
        active = _find_sparse_rows(unit_gradients)
        if active is None:
            return matmul.matmul_left_transposed(unit_gradients, weight), None, None
        return grad[:, active] @ weight[active], None, None


def _find_sparse_rows(unit_gradients: Tensor) -> Tensor | None:
    """Return the indices of the non-zero rows, or None if they are over a quarter of all rows.

    Early in training, most ReLUs after the encoder's wide layer become inactive for every frame.
    """
    active = unit_gradients.abs().sum(1).nonzero()[:, 0]
    return active if 4 * len(active) <= len(unit_gradients) else None
