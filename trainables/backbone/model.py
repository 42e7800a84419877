"""Networks from images to features: torchvision's ResNets with ImageNet weights, and Hugging Face models."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from searchlab.video import hub

from .hub_network import build_hub_network
from .kernels.frozen_network import FrozenNetwork


def build_resnet(architecture: str, weights_path: Path | None = None) -> nn.Module:
    """Return a network from normalised images to features. Without `weights_path` it is randomly initialised."""
    from torchvision import models

    with torch.device("meta" if weights_path else "cpu"):
        network = getattr(models, architecture)()
    network.fc = nn.Identity()
    if weights_path:
        weights = load_file(weights_path)
        network.load_state_dict({name: weights[name].clone() for name in network.state_dict()}, assign=True)
    return network.to(memory_format=torch.channels_last)


def fetch_imagenet_weights(architecture: str) -> Path:
    return hub.fetch_file(f"timm/{architecture}.a1_in1k", hub.WEIGHTS_FILE)


def load_resnet50(weights_path: Path, device: str) -> FrozenNetwork:
    """Return the encoder for `ingest --encoder resnet50`."""
    return FrozenNetwork(build_resnet("resnet50", weights_path), device)


def load_hub_encoder(directory: Path, device: str) -> FrozenNetwork:
    network, _ = build_hub_network(directory)
    return FrozenNetwork(network, device)
