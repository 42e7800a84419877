"""Equations 6 to 10 and their gradient, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ... import loss as plain_loss
from .tiles import DEFAULT_OPTIONS

BLOCK_ELEMENTS = 512
MAX_LOG_SMOOTHING = tl.constexpr(plain_loss.MAX_LOG_SMOOTHING)


def compute_loss_and_grad(logits: Tensor, targets: plain_loss.Targets, is_log_smoothing: bool) -> tuple[Tensor, Tensor]:
    """Return the loss, and its gradient with respect to `logits` [rows, C]."""
    row_count, class_count = logits.shape
    class_block = triton.next_power_of_2(class_count)
    row_block = triton.cdiv(BLOCK_ELEMENTS, class_block)
    losses = logits.new_empty(triton.cdiv(row_count, row_block))
    grad_logits = torch.empty_like(logits)
    _compute_loss[(len(losses),)](
        logits, *(tensor.contiguous() for tensor in targets), losses, grad_logits,
        row_count, class_count, int(is_log_smoothing), CLASSES=class_block, BLOCK=row_block, **DEFAULT_OPTIONS,
    )  # fmt: skip
    return losses.sum(), grad_logits


@triton.jit
def _load_log_probabilities(logits, rows, classes, row_count, class_count):
    """Return the log-probabilities and the probabilities. Both are 0 for a class from `class_count` on."""
    is_class = classes < class_count
    values = tl.load(logits + rows * class_count + classes, (rows >= 0) & (rows < row_count) & is_class, 0.0)
    values = tl.where(is_class, values, float("-inf"))
    values -= tl.max(values, 1)[:, None]
    values -= tl.log(tl.sum(tl.exp(values), 1))[:, None]
    return tl.where(is_class, values, 0.0), tl.exp(values)


@triton.jit(do_not_specialize=["label_weights", "smoothing_weights", "row_count", "class_count", "is_log_smoothing"])
def _compute_loss(
    logits, label_weights, smoothing_weights, losses, grad_logits, row_count, class_count, is_log_smoothing,
    CLASSES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    classes = tl.arange(0, CLASSES)[None, :]
    is_valid = (rows < row_count) & (classes < class_count)
    labels = tl.load(label_weights + rows * class_count + classes, is_valid, 0.0)
    current_log, current = _load_log_probabilities(logits, rows, classes, row_count, class_count)
    previous_log, previous = _load_log_probabilities(logits, rows - 1, classes, row_count, class_count)
    previous_weight = tl.load(smoothing_weights + rows - 1, (rows > 0) & (rows < row_count), 0.0)
    if is_log_smoothing != 0:
        difference = current_log - previous_log
        penalty = tl.minimum(difference * difference, MAX_LOG_SMOOTHING)
        grad = tl.where(difference * difference <= MAX_LOG_SMOOTHING, 2 * previous_weight * difference, 0.0)
    else:
        _, following = _load_log_probabilities(logits, rows + 1, classes, row_count, class_count)
        following_weight = tl.load(smoothing_weights + rows, rows + 1 < row_count, 0.0)
        difference = current - previous
        penalty = difference * difference
        grad = 2 * current * (previous_weight * difference - following_weight * (following - current))
    grad -= labels
    tl.store(grad_logits + rows * class_count + classes, grad - current * tl.sum(grad, 1)[:, None], is_valid)
    tl.store(losses + tl.program_id(0), tl.sum(previous_weight * penalty - labels * current_log))
