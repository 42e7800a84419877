"""timm and DINOv2 networks, built from a local directory by their own libraries, with their own preprocessing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from searchlab.errors import UserError
from searchlab.video.hub import detect_family


class HubNetwork(nn.Module):
    """Maps images, normalised with `mean_std`, to features. It resizes images that do not have `input_size`."""

    def __init__(self, network: nn.Module, resize_image: Callable[[Image.Image], np.ndarray], mean_std: Any) -> None:
        super().__init__()
        self.network = network.train()
        self.resize_image = resize_image
        """The model's own resize and crop, to uint8 [height, width, 3]. It can be pickled."""
        self.mean_std = np.array(mean_std, np.float32).reshape(2, 3, 1, 1)
        self.input_size: tuple[int, int] = resize_image(Image.new("RGB", (64, 64))).shape[:2]

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.input_size:
            images = F.interpolate(images, self.input_size, mode="bicubic", antialias=True)
        return self.compute_features(images)

    def compute_features(self, images: Tensor) -> Tensor:
        return self.network(images)

    @torch.no_grad()
    def count_features(self) -> int:
        """Run one image, because timm's attributes do not give the width for every architecture."""
        features = self.eval()(torch.zeros(1, 3, *self.input_size))
        self.train()
        if features.ndim != 2:
            raise ValueError(f"its output has shape {list(features.shape[1:])}, and is not one vector per image")
        return features.shape[1]


class Dinov2Network(HubNetwork):
    def compute_features(self, images: Tensor) -> Tensor:
        """Concatenate the class token and the mean patch token, as DINOv2's linear classifiers do."""
        output = self.network(images)
        register_count = getattr(self.network.config, "num_register_tokens", 0)
        tokens = output.last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1 + register_count :].mean(1)], dim=1)


def build_hub_network(directory: Path, *, pretrained: bool = True) -> tuple[HubNetwork, int]:
    """Return the network and its feature count. Without `pretrained`, only the configuration files are read."""
    build_network = _build_timm_network if detect_family(directory) == "timm" else _build_dinov2_network
    try:
        network = build_network(directory, pretrained)
        return network, network.count_features()
    except (RuntimeError, ValueError, OSError, SafetensorError) as error:
        raise UserError(f"Cannot load {directory} as an encoder of RGB images: {error}") from error


def _build_timm_network(directory: Path, pretrained: bool) -> HubNetwork:
    import timm

    network = timm.create_model(f"local-dir:{directory}", pretrained=pretrained, num_classes=0)
    config = timm.data.resolve_model_data_config(network)
    transform = timm.data.create_transform(**config, normalize=False)
    return HubNetwork(network, partial(_apply_transform, transform), (config["mean"], config["std"]))


def _build_dinov2_network(directory: Path, pretrained: bool) -> HubNetwork:
    from transformers import AutoConfig, AutoImageProcessor, AutoModel

    options = {"trust_remote_code": False, "dtype": torch.float32}
    if pretrained:
        with _hide_progress_bars():
            network, report = AutoModel.from_pretrained(
                directory, use_safetensors=True, output_loading_info=True, **options
            )
        if report["missing_keys"]:  # transformers would initialise them randomly
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    else:
        network = AutoModel.from_config(AutoConfig.from_pretrained(directory, trust_remote_code=False), **options)
    processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
    return Dinov2Network(network, partial(_apply_processor, processor), (processor.image_mean, processor.image_std))


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    from transformers.utils.logging import set_tqdm_hook

    previous_hook = set_tqdm_hook(lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous_hook)


def _apply_transform(transform: Callable[[Image.Image], Tensor], image: Image.Image) -> np.ndarray:
    return transform(image).permute(1, 2, 0).numpy()


def _apply_processor(processor: Callable[..., Any], image: Image.Image) -> np.ndarray:
    batch = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")
    return batch["pixel_values"][0].permute(1, 2, 0).numpy()
