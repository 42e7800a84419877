"""Per-frame cross-entropy, with mixed precision."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def compute_loss(body: nn.Module, head: nn.Module, images: Tensor, phases: Tensor, *, use_bfloat16: bool) -> Tensor:
    """`images` are normalised."""
    # The weights, the loss and validation stay in float32, so a score does not depend on bfloat16 support.
    with torch.autocast(images.device.type, torch.bfloat16, enabled=use_bfloat16):
        features = body(images)
    return F.cross_entropy(head(features.float()), phases)


def has_native_bfloat16(device: str) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()
