"""A fine-tuned backbone: its export, its scores, and the model that the registry serves."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from searchlab.errors import UserError
from searchlab.metrics.phases import compute_strict_means
from searchlab.video import hub
from searchlab.video.data import Video

from ..common.checks import check_frames
from ..common.export import ExportSettings, load_settings, save_export
from .config import RESNET_FEATURE_COUNTS
from .hub_network import build_hub_network
from .kernels.frozen_network import FrozenNetwork
from .model import build_resnet


@dataclass(frozen=True, kw_only=True)
class Settings(ExportSettings):
    SETTINGS_FILE = "backbone.json"
    WEIGHTS_FILE = "weights.safetensors"

    architecture: str
    classes: Sequence[str]
    input_shape: Sequence[int]
    revision: str | None = None
    """The commit hash of the Hugging Face model that training started from."""


def export_network(
    body: nn.Module, head: nn.Linear, settings: Settings, directory: Path, snapshot: Path | None
) -> None:
    """A ResNet has torchvision's weight names. A hub model's configuration is copied, so it loads with no network."""
    save_export(directory, settings, body.state_dict() | head.state_dict(prefix="fc."))
    if snapshot:
        for filename in hub.CONFIG_FILES[hub.detect_family(snapshot)]:
            shutil.copyfile(snapshot / filename, directory / filename)


class Model:
    task: Literal["phase", "tool"] = "phase"
    online = True

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        settings = load_settings(directory, Settings)
        self.classes: Sequence[str] = tuple(settings.classes)
        self.input_shape = tuple(settings.input_shape)
        weights_path = directory / settings.WEIGHTS_FILE
        weights = load_file(weights_path)
        head_weights = {name: weights.pop(f"fc.{name}").clone() for name in ("weight", "bias")}
        if settings.architecture in RESNET_FEATURE_COUNTS:
            body = build_resnet(settings.architecture, weights_path)
        else:
            body, _ = build_hub_network(directory, pretrained=False)
            body.load_state_dict(weights)
        self.body = FrozenNetwork(body, device)
        self.head = nn.Linear(head_weights["weight"].shape[1], len(self.classes), device="meta")
        self.head.load_state_dict(head_weights, assign=True)
        self.head.to(device)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        check_frames(inputs, self.input_shape, allow_empty=False)
        return self.body(inputs)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        check_frames(inputs, self.input_shape, allow_empty=False)
        return _compute_probabilities(self.body, self.head, [inputs])[0]

    def score(self, videos: Sequence[Video]) -> dict[str, float]:
        for video in videos:
            check_frames(video.inputs, self.input_shape, allow_empty=False)
        return compute_scores(self.body, self.head, videos)

    def stream(self) -> "Model":
        return self  # a frame's output depends on no other frame

    def push(self, frame: np.ndarray) -> np.ndarray:
        return self.predict(frame[None])[0]


def compute_scores(body: FrozenNetwork, head: nn.Linear, videos: Sequence[Video]) -> dict[str, float]:
    for video in videos:
        if video.phases is None:
            raise UserError(f"Video {video.name} has no phase labels to score against. Ingest it with --phases.")
    probabilities = _compute_probabilities(body, head, [video.inputs for video in videos])
    true_phases = [np.asarray(video.phases) for video in videos]
    scores = compute_strict_means(true_phases, [rows.argmax(1) for rows in probabilities], head.out_features)
    if not all(np.isfinite(rows).all() for rows in probabilities):  # argmax maps NaN to a valid class
        return dict.fromkeys(scores, math.nan)
    return scores


@torch.inference_mode()
def _compute_probabilities(body: FrozenNetwork, head: nn.Linear, videos: Sequence[np.ndarray]) -> list[np.ndarray]:
    # Queue every video before the first copy to the host, which synchronises with the device.
    probabilities = [head(body.compute_features(frames)).softmax(1) for frames in videos]
    return [rows.cpu().numpy() for rows in probabilities]
