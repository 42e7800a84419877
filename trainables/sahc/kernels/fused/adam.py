"""AdamW for all weights in one launch. torch's fused kernel takes the weight decay as a constant, which a graph would
keep, and gives each thread block 65,536 elements, so a network this small would leave most of a GPU idle.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ....common import adam
from .tiles import DEFAULT_OPTIONS

BLOCK_ELEMENTS = 1024
TABLE_COLUMNS = tl.constexpr(6)
BETA1 = tl.constexpr(adam.BETA1)
BETA2 = tl.constexpr(adam.BETA2)
LOG_BETA1 = tl.constexpr(math.log(adam.BETA1))
LOG_BETA2 = tl.constexpr(math.log(adam.BETA2))
EPSILON = tl.constexpr(adam.EPSILON)


class AdamUpdater:
    """The first update of each set of weights uploads their addresses, so it must precede the capture of a graph."""

    def __init__(self) -> None:
        self._tables: dict[tuple[int, ...], Tensor] = {}

    def apply_updates(self, updates: Sequence[adam.Update], lr: Tensor, weight_decay: Tensor) -> None:
        key = tuple(update.weight.data_ptr() for update in updates)
        if key not in self._tables:
            self._tables[key] = _build_table(updates).to(lr.device)
        table = self._tables[key]
        gradients = torch.cat([update.gradient.flatten() for update in updates])
        _update_weights[(len(table),)](table, gradients, lr, weight_decay, BLOCK=BLOCK_ELEMENTS, **DEFAULT_OPTIONS)


def _build_table(updates: Sequence[adam.Update]) -> Tensor:
    """Return a row for each block: its addresses, its offset in the concatenated gradients, and its element count."""
    rows = []
    offset = 0
    for weight, _, mean, square, step_count in updates:
        for start in range(0, weight.numel(), BLOCK_ELEMENTS):
            addresses = [tensor.data_ptr() + start * tensor.itemsize for tensor in (weight, mean, square)]
            rows.append([*addresses, step_count.data_ptr(), offset + start, weight.numel() - start])
        offset += weight.numel()
    return torch.tensor(rows)


@triton.jit
def _load_address(pointer):
    return tl.load(pointer).to(tl.pointer_type(tl.float32))


@triton.jit(do_not_specialize=["lr", "weight_decay"])
def _update_weights(table, gradients, lr, weight_decay, BLOCK: tl.constexpr):
    row = table + tl.program_id(0) * TABLE_COLUMNS
    indices = tl.arange(0, BLOCK)
    weights = _load_address(row) + indices
    means = _load_address(row + 1) + indices
    squares = _load_address(row + 2) + indices
    step_count = tl.load(_load_address(row + 3)).to(tl.float64)  # 1 - BETA2 ** step_count loses digits in float32
    is_valid = indices < tl.load(row + 5)
    gradient = tl.load(gradients + tl.load(row + 4) + indices, is_valid, 0.0)
    mean = BETA1 * tl.load(means, is_valid, 0.0) + (1 - BETA1) * gradient
    square = BETA2 * tl.load(squares, is_valid, 0.0) + (1 - BETA2) * gradient * gradient
    mean_correction = (1 - tl.exp(step_count * LOG_BETA1)).to(tl.float32)
    square_correction = (1 - tl.exp(step_count * LOG_BETA2)).to(tl.float32)
    weight = tl.load(weights, is_valid, 0.0)
    direction = mean / mean_correction / (tl.sqrt(square / square_correction) + EPSILON)
    tl.store(weights, weight - tl.load(lr) * (direction + tl.load(weight_decay) * weight), is_valid)
    tl.store(means, mean, is_valid)
    tl.store(squares, square, is_valid)
