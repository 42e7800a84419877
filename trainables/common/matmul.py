"""Matrix products through oneDNN. By default torch uses MKL, which does not use AVX-512 on AMD processors.

A registered model carries its code permanently, so prediction must not call these private operators.
"""

import math

import torch
from torch import Tensor


def has_onednn(x: Tensor) -> bool:
    return x.is_cpu and torch.backends.mkldnn.is_available()


def matmul_right_transposed(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b.T`, without autograd. oneDNN repacks `b`, so it should be the smaller matrix."""
    if not has_onednn(a):
        return a @ b.T
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")


def matmul_left_transposed(a: Tensor, b: Tensor) -> Tensor:
    """Return `a.T @ b` for tall matrices, without autograd, as a 1x1 convolution's weight gradient: no repacking."""
    if not has_onednn(a):
        return a.T @ b
    gradient, image = (x.reshape(math.gcd(len(x), 64), 1, -1, x.shape[1]).permute(0, 3, 1, 2) for x in (a, b))
    kernel = a.new_empty(a.shape[1], b.shape[1], 1, 1)
    _, kernel_gradient, _ = torch.ops.aten.convolution_backward(
        gradient, image, kernel, None, [1], [0], [1], False, [0], 1, output_mask=[False, True, False]
    )
    return kernel_gradient.flatten(1)
