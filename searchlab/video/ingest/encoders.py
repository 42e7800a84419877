"""Encoders convert frames to a dataset's input rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from searchlab.errors import UserError
from searchlab.filesystem import compute_checksum
from searchlab.video import hub
from searchlab.video.data import EncoderInfo
from searchlab.video.ingest.images import resize_image
from searchlab.video.model import ModelSpec

EncodeFunction = Callable[[np.ndarray], np.ndarray]
_NETWORKS_MODULE = "searchlab.trainables.backbone.model"  # It imports torch.


@dataclass(frozen=True)
class Encoder:
    """Refers to its weights by path, so it is cheap to send to a worker."""

    info: EncoderInfo
    size: tuple[int, int]
    """The height and width that frames are cropped and resized to."""
    weights: Path | None = None
    """A file or a directory. If None, the pixels are stored unchanged."""
    loader: Callable[[Path, str], EncodeFunction] | None = None
    digest: str | None = None
    """Of `weights`. A name does not identify them: MLflow reuses version numbers, and hub models change."""
    revision: str | None = None
    """The commit hash of a Hugging Face model."""
    transform: Callable[[Image.Image], np.ndarray] | None = None
    """The model's own resize and crop. The default is the largest centre crop."""
    training_data: Any = None
    """The `TrainingData` of a registered model."""

    @property
    def is_registered_model(self) -> bool:
        return is_registered_name(self.info.name)

    def resize_image(self, image: Image.Image) -> np.ndarray:
        """Convert an RGB image to uint8 [height, width, 3]."""
        return self.transform(image) if self.transform else resize_image(image, self.size)

    def load(self, device: str = "cpu") -> EncodeFunction:
        """Return a function from uint8 [frames, height, width, 3] to input rows."""
        return self.loader(self.weights, device) if self.loader and self.weights else np.asarray


def is_registered_name(name: str) -> bool:
    """Return whether the encoder name that a dataset records is a registered model's `NAME/version`."""
    return "/" in name and not hub.is_hub_name(name)


def create_encoder(name: str | None = None, size: int | None = None) -> Encoder:
    """Return the encoder for `ingest --encoder NAME --size SIZE`."""
    if name is None or name == "resnet50":
        return create_resnet50_encoder()
    if name == "pixels":
        return create_pixel_encoder(size) if size else create_pixel_encoder()
    return create_hub_encoder(name) if hub.is_hub_name(name) else _create_registered_encoder(name)


def create_pixel_encoder(size: int = 64) -> Encoder:
    return Encoder(EncoderInfo("pixels"), (size, size))


def create_resnet50_encoder() -> Encoder:
    networks = import_module(_NETWORKS_MODULE)
    weights = networks.fetch_imagenet_weights("resnet50")
    return Encoder(EncoderInfo("resnet50"), (224, 224), weights, networks.load_resnet50, compute_checksum(weights))


def create_hub_encoder(name: str) -> Encoder:
    """`name` is a timm or DINOv2 model on Hugging Face, as `owner/model` or `owner/model@revision`."""
    directory = hub.fetch_snapshot(name)
    networks = import_module(_NETWORKS_MODULE)
    network, _ = networks.build_hub_network(directory)
    repository, _ = hub.parse_hub_name(name)
    return Encoder(
        EncoderInfo(repository if hub.is_hub_name(repository) else hub.HUB_PREFIX + repository),
        network.input_size,
        directory,
        networks.load_hub_encoder,
        hub.compute_snapshot_digest(directory),
        revision=directory.name,
        transform=network.resize_image,
    )


def create_model_encoder(info: EncoderInfo, directory: Path, load_model: Callable[[Path, str], Any]) -> Encoder:
    """Wrap the registered model that `load_model(directory, device)` returns."""
    from searchlab.registry.package import compute_model_digest

    model = load_model(directory, "cpu")
    if len(model.input_shape) != 3 or not ModelSpec.from_model(model).encode:
        raise UserError(
            f"Model {info.name} cannot serve as an encoder: it does not convert frames to features. "
            "Use a promoted backbone or VAE, a timm or DINOv2 model, `resnet50` or `pixels`."
        )
    height, width, _ = model.input_shape
    loader = partial(_load_encode_function, load_model)
    return Encoder(info, (height, width), directory, loader, compute_model_digest(directory))


def _create_registered_encoder(reference: str) -> Encoder:
    from searchlab.registry.client import fetch_model
    from searchlab.registry.package import load_model
    from searchlab.video.training_data import get_encoder_info

    try:
        model = fetch_model(reference)
    except UserError as error:
        example = hub.HUB_PREFIX + reference if "/" in reference else "its full name, such as facebook/dinov2-small"
        raise UserError(f"{error} For a model on Hugging Face, write {example}.") from None
    if hub.find_cached_file(reference, hub.CONFIG_FILE):
        raise UserError(
            f"{reference} is both a registered model and a Hugging Face model. "
            f"Write models:/{reference} or {hub.HUB_PREFIX}{reference}."
        )
    encoder = create_model_encoder(get_encoder_info(model), model.path, load_model)
    return replace(encoder, training_data=model.manifest.data)


def _load_encode_function(load_model: Callable[[Path, str], Any], directory: Path, device: str) -> EncodeFunction:
    return load_model(directory, device).encode
