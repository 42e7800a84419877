"""The decoder's 2x upsampling and two convolutions, fused."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def upsample_and_convolve(x: Tensor, first: nn.Conv2d, second: nn.Conv2d) -> Tensor:
    """Return `second(relu(first(upsample(x))))` for 3x3 convolutions, with less than half the FLOPs.

    Each 2x2 block of pixels is stored as channels, so nothing is upsampled. The hidden blocks are offset by one pixel,
    which makes both convolutions 2x2. The result has the layout of `pack_blocks`.
    """
    assert first.bias is not None and second.bias is not None
    first_taps, second_taps = _build_tap_maps(x.device)
    first_kernel = torch.einsum("oiyx,pqabyx->pqoabi", first.weight, first_taps).flatten(0, 2).permute(0, 3, 1, 2)
    second_kernel = torch.einsum("oiyx,pqabrsyx->pqoabrsi", second.weight, second_taps).flatten(5).flatten(0, 2)
    second_kernel = second_kernel.permute(0, 3, 1, 2)
    hidden = _BorderMaskedRelu.apply(F.conv2d(x, first_kernel, first.bias.repeat(4), padding=1))
    return F.conv2d(hidden, second_kernel, second.bias.repeat(4))


def pack_blocks(frames: Tensor) -> Tensor:
    """Convert [batch, height, width, planes] to [batch, 4 * planes, height / 2, width / 2], channels-last in memory."""
    batch_size, height, width, _ = frames.shape
    blocks = frames.reshape(batch_size, height // 2, 2, width // 2, -1).transpose(2, 3)
    return blocks.reshape(batch_size, height // 2, width // 2, -1).permute(0, 3, 1, 2)


def unpack_blocks(blocks: Tensor) -> Tensor:
    """Invert `pack_blocks`."""
    batch_size, _, row_count, column_count = blocks.shape
    frames = blocks.permute(0, 2, 3, 1).reshape(batch_size, row_count, column_count, 2, -1).transpose(2, 3)
    return frames.reshape(batch_size, 2 * row_count, 2 * column_count, -1)


@cache
@torch.inference_mode(False)
def _build_tap_maps(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return, for the first and the second 2x2 kernel, which taps of the 3x3 kernel sum to each of its taps."""
    # Along one axis: [pixel of the output block, input block, (pixel of the input block,) tap of the 3x3 kernel]
    repeated = torch.tensor([[[1.0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], device=device)
    identity = torch.eye(4, device=device)
    shifted = torch.stack([identity[:, :3], identity[:, 1:]]).view(2, 2, 2, 3)
    return torch.einsum("pay,qbx->pqabyx", repeated, repeated), torch.einsum("pary,qbsx->pqabrsyx", shifted, shifted)


class _BorderMaskedRelu(torch.autograd.Function):
    """In-place ReLU on offset blocks. It also zeroes the pixels outside the image, which act as zero padding."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        pixels = x.relu_().unflatten(1, (2, 2, -1))
        pixels[:, 0, :, :, 0].zero_()  # top
        pixels[:, 1, :, :, -1].zero_()  # bottom
        pixels[:, :, 0, :, :, 0].zero_()  # left
        pixels[:, :, 1, :, :, -1].zero_()  # right
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward(grad, ctx.saved_tensors[0], 0)
