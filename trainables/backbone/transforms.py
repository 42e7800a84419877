"""Normalisation and augmentation, applied to a whole batch on its device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.training import copy_to_device
from .config import Config

IMAGENET_MEAN_STD = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32).reshape(2, 3, 1, 1)


def load_images(frames: np.ndarray, device: str) -> Tensor:
    """Convert uint8 [frames, height, width, 3] to channels-last floats in [0, 1], [frames, 3, height, width]."""
    return copy_to_device(torch.tensor(frames), device).permute(0, 3, 1, 2).float().div_(255)


def normalise_images(images: Tensor, network: nn.Module) -> Tensor:
    """Use the statistics of a Hugging Face model, and ImageNet's for a torchvision ResNet."""
    mean, std = copy_to_device(torch.tensor(getattr(network, "mean_std", IMAGENET_MEAN_STD)), images.device)
    return (images - mean).div_(std)


def augment_images(images: Tensor, config: Config, rng: np.random.Generator) -> Tensor:
    """Apply an independent random crop, rotation, flip and colour jitter to each image from `load_images`."""
    count = len(images)
    scale = np.sqrt(rng.uniform(config.crop, 1, count))
    angle = np.radians(rng.uniform(-config.rotation, config.rotation, count))
    mirror = rng.choice([-1, 1], count) if config.flip else 1
    shift_x, shift_y = rng.uniform(-1, 1, (2, count)) * (1 - scale)
    cos = scale * np.cos(angle)
    sin = scale * np.sin(angle)
    matrices = np.array([[mirror * cos, -sin, shift_x], [mirror * sin, cos, shift_y]], np.float32).transpose(2, 0, 1)
    grid = F.affine_grid(copy_to_device(torch.tensor(matrices), images.device), list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, align_corners=False)  # zero padding resembles an endoscope's black corners

    factors = rng.uniform(1 - config.colour, 1 + config.colour, (3, count, 1, 1, 1)).astype(np.float32)
    brightness, contrast, saturation = copy_to_device(torch.tensor(factors), images.device)
    grey = images.mean(1, keepdim=True)
    images = grey.lerp(images, saturation)
    images = grey.mean((2, 3), keepdim=True).lerp(images, contrast)
    return images.mul_(brightness).clamp_(0, 1).contiguous(memory_format=torch.channels_last)
