"""Batched inference. A torchvision ResNet has its batch norm folded into the convolutions."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ..hub_network import HubNetwork
from ..transforms import load_images, normalise_images

_CPU_BATCH_PIXELS = 4 * 224 * 224  # the activations of a larger batch exceed the CPU cache
_GPU_BATCH_PIXELS = 64 * 224 * 224


class FrozenNetwork:
    """An inference-only copy of `network`. It maps uint8 [frames, height, width, 3] to float32 [frames, features]."""

    def __init__(self, network: nn.Module, device: str) -> None:
        frozen = copy.deepcopy(network).eval()
        if not isinstance(frozen, HubNetwork):  # timm's norm layers can include an activation
            _fold_batch_norm(frozen)
        self.network = frozen.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device = device

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return self.compute_features(frames).cpu().numpy()

    @torch.inference_mode()
    def compute_features(self, frames: np.ndarray) -> Tensor:
        """Return the features on the device, without synchronising with it."""
        batch_pixels = _CPU_BATCH_PIXELS if self.device == "cpu" else _GPU_BATCH_PIXELS
        height, width = getattr(self.network, "input_size", frames.shape[1:3])
        batch_size = max(1, batch_pixels // (height * width))
        batches = (
            load_images(batch, self.device) for batch in np.split(frames, range(batch_size, len(frames), batch_size))
        )
        return torch.cat([self.network(normalise_images(images, self.network)) for images in batches])


def _fold_batch_norm(network: nn.Module) -> None:
    for module in list(network.modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(module.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                setattr(module, name, nn.utils.fuse_conv_bn_eval(layer, next_layer))
                setattr(module, next_name, nn.Identity())
