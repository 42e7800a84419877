"""Loads, stores and linear layers on tiles of WIDTH columns. A weight matrix is [outputs, inputs], as in torch."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from ... import config

WIDTH = tl.constexpr(config.WIDTH)
# With 4 warps, the layers spill registers and the kernels take almost twice as long to compile.
DEFAULT_OPTIONS = {"num_warps": 8, "num_stages": 1, "enable_fp_fusion": True}


@triton.jit
def load_rows(pointer, rows, row_count, stride=WIDTH):
    """Return [len(rows), WIDTH]. Rows outside [0, row_count) read as zero."""
    is_valid = (rows >= 0) & (rows < row_count)
    return tl.load(pointer + rows[:, None] * stride + tl.arange(0, WIDTH)[None, :], is_valid[:, None], 0.0)


@triton.jit
def store_rows(pointer, rows, row_count, values, stride=WIDTH):
    is_valid = (rows >= 0) & (rows < row_count)
    tl.store(pointer + rows[:, None] * stride + tl.arange(0, WIDTH)[None, :], values, is_valid[:, None])


@triton.jit
def load_vector(pointer):
    return tl.load(pointer + tl.arange(0, WIDTH))[None, :]


@triton.jit
def apply_weight(input, weight, TRAINING: tl.constexpr, stride=WIDTH):
    """Return `input @ weight.T`."""
    transposed = tl.load(weight + tl.arange(0, WIDTH)[:, None] + tl.arange(0, WIDTH)[None, :] * stride)
    return tl.dot(input, transposed, input_precision="tf32" if TRAINING else "tf32x3")


@triton.jit
def compute_input_grad(grad, weight, stride=WIDTH):
    """Return `grad @ weight`."""
    return tl.dot(grad, tl.load(weight + tl.arange(0, WIDTH)[:, None] * stride + tl.arange(0, WIDTH)[None, :]))


@triton.jit
def store_weight_grad(pointer, grad, stride=WIDTH):
    tl.store(pointer + tl.arange(0, WIDTH)[:, None] * stride + tl.arange(0, WIDTH)[None, :], grad)


@triton.jit
def store_column_sums(pointer, values):
    tl.store(pointer + tl.arange(0, WIDTH), tl.sum(values, 0))


@triton.jit
def apply_relu(values):
    return tl.where(values < 0, 0.0, values)  # unlike tl.maximum, propagates NaN


@triton.jit
def locate_level(level, frame_count, kernel_size):
    """Return the first row of segment level `level` among all levels' segments, its row count and its span."""
    offset = 0
    segment_count = frame_count // kernel_size
    span = kernel_size
    for _ in range(level):
        offset += segment_count
        segment_count //= kernel_size
        span = tl.minimum(span * kernel_size, frame_count + 1)  # avoids overflow
    return offset, segment_count, span


def create_partial_sums(part_count: int, weights: Sequence[Tensor]) -> Tensor:
    """Return an uninitialised [part_count, elements], whose rows hold the flattened gradients of `weights` in order."""
    return weights[0].new_empty(part_count, sum(weight.numel() for weight in weights))


def add_partial_sums(partial_sums: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Return the gradient of each of `weights`."""
    total = partial_sums.sum(0) if len(partial_sums) > 1 else partial_sums[0]
    grads = total.split([weight.numel() for weight in weights])
    return [grad.view_as(weight) for grad, weight in zip(grads, weights, strict=True)]
