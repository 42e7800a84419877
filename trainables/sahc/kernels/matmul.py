"""Matrix products of many rows by few columns.

With AVX-512, oneDNN runs these at up to twice the rate of `torch.mm`, and twice that again in bfloat16, for which
`torch.mm` calls it too. It compiles a kernel for each new shape and has a bounded kernel cache, while every video has
a different length, so it receives only aligned row counts: see `align_rows`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
ALIGNMENT_ROWS = 32
MIN_ONEDNN_ROWS = 128
BLOCK_ROWS = 1024

_allow_private_ops = ContextVar("allow_private_ops", default=True)


@contextmanager
def disable_private_ops() -> Iterator[None]:
    """Restrict inference in this thread to public torch APIs, which later torch releases keep."""
    token = _allow_private_ops.set(False)
    try:
        yield
    finally:
        _allow_private_ops.reset(token)


class Linear(nn.Linear):
    """`nn.Linear` with an optional fused ReLU. Under autograd, the output's dtype is `get_training_dtype(input)`."""

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        if not torch.is_grad_enabled():
            return compute_linear(input, self.weight, self.bias, relu)
        if uses_aligned_rows(input):
            return _LinearFunction.apply(input, self.weight, self.bias, relu)
        output = F.linear(input, self.weight, self.bias)
        return output.relu_() if relu else output


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        dtype = get_training_dtype(input)
        input = input.to(dtype)
        weight = weight.to(dtype)
        output = compute_linear(input, weight, bias.to(dtype), relu)
        ctx.save_for_backward(input, weight, output if relu else None)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, relu_output = ctx.saved_tensors
        grad_output = grad_output.contiguous() if relu_output is None else compute_relu_grad(grad_output, relu_output)
        grad_input = grad_output @ weight if ctx.needs_input_grad[0] else None
        return grad_input, grad_output.T @ input, grad_output.sum(0), None


def compute_linear(input: Tensor, weight: Tensor, bias: Tensor, relu: bool = False) -> Tensor:
    """Return `F.linear(input, weight, bias)` for a 2-D `input`, with an optional ReLU. Not differentiable."""
    use_onednn = _has_onednn_shape(input)
    if _allow_private_ops.get():
        if use_onednn:
            return _call_onednn_linear(input, weight, bias, relu)
        if relu:
            return torch._addmm_activation(bias, input, weight.T)
    elif use_onednn and len(input) >= BLOCK_ROWS:  # a convolution has more overhead per call
        return _call_onednn_convolution(input, weight, bias, relu)
    output = F.linear(input, weight, bias)
    return output.relu_() if relu else output


def compute_bmm(left: Tensor, right: Tensor) -> Tensor:
    """Return `torch.bmm(left, right)`. A batch of one may go to oneDNN, so its shapes should be aligned."""
    if left.shape[0] > 1 or not can_use_onednn_bmm(left):
        return torch.bmm(left, right)
    # oneDNN falls back to a very slow kernel unless `weight` is dense, in row-major or column-major order.
    weight = right[0].contiguous().T if right.stride(2) == 1 else right[0].T.contiguous()
    return _call_onednn_linear(left[0], weight)[None]


def compute_relu_grad(grad_output: Tensor, output: Tensor, out: Tensor | None = None) -> Tensor:
    out = torch.empty_like(output) if out is None else out
    return torch.ops.aten.threshold_backward.grad_input(grad_output, output, 0, grad_input=out)


def transpose_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix.T.contiguous()`. A one-pixel channel shuffle is the only CPU transpose that torch vectorises."""
    if not matrix.is_cpu:
        return matrix.T.clone(memory_format=torch.contiguous_format)
    pixel = matrix.reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return F.channel_shuffle(pixel, len(matrix)).view(-1, len(matrix))


def apply_blockwise(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Apply a row-wise `function` to aligned blocks of rows that fit in the CPU cache."""
    row_count = len(inputs[0])
    block_count, remainder = divmod(row_count, BLOCK_ROWS)
    unaligned = remainder % ALIGNMENT_ROWS if uses_aligned_rows(inputs[0]) else 0
    sizes = [size for size in [BLOCK_ROWS] * block_count + [remainder - unaligned, unaligned] if size]
    if len(sizes) == 1 or row_count < MIN_ONEDNN_ROWS:
        return function(*inputs)
    blocks = zip(*(tensor.split(sizes) for tensor in inputs), strict=True)
    return torch.cat([function(*block) for block in blocks])


def uses_aligned_rows(tensor: Tensor) -> bool:
    """Return False on a CPU without AVX-512, where `torch.mm` is as fast at any row count and padding gains nothing."""
    return HAS_ONEDNN or not tensor.is_cpu


def align_rows(row_count: int) -> int:
    """Round `row_count` up to one of at most 16 sizes between consecutive powers of two. Small counts are kept."""
    if row_count <= MIN_ONEDNN_ROWS - ALIGNMENT_ROWS:
        return row_count
    multiple = max(ALIGNMENT_ROWS, 1 << (row_count.bit_length() - 5))
    return row_count + -row_count % multiple


def get_training_dtype(input: Tensor) -> torch.dtype:
    """Return the dtype of products with `input` in training. Inference never reduces precision."""
    return torch.bfloat16 if has_bfloat16() and _has_onednn_shape(input) else input.dtype


@cache
def has_bfloat16() -> bool:
    """A function and not a constant, so that importing this module calls no private API."""
    return HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()


def can_use_onednn_bmm(tensor: Tensor) -> bool:
    return _supports_onednn(tensor) and _allow_private_ops.get()


def _supports_onednn(tensor: Tensor) -> bool:
    return HAS_ONEDNN and tensor.is_cpu and tensor.dtype != torch.float64


def _has_onednn_shape(input: Tensor) -> bool:
    return input.shape[0] >= MIN_ONEDNN_ROWS and input.shape[0] % ALIGNMENT_ROWS == 0 and _supports_onednn(input)


def _call_onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(input, weight, bias, "relu" if relu else "none", [], "")


def _call_onednn_convolution(input: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """Reach oneDNN through a public API. On one thread, torch sends it a 1x1 convolution only from batch size 16."""
    images = input.reshape(16, 1, -1, input.shape[1]).permute(0, 3, 1, 2)  # channels last, so nothing is copied
    output = F.conv2d(images, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(len(input), -1)
    return output.relu_() if relu else output
