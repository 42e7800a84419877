"""A trained phase model: the exported files, and prediction from them."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NotRequired, TypedDict

import numpy as np
import torch

from searchlab.errors import UserError
from searchlab.metrics.phases import compute_strict_means
from searchlab.video.data import Video
from searchlab.video.ensemble import Ensemble
from searchlab.workspace import check_format

from .config import Config
from .ensemble import SmoothedEnsemble
from .kernels.matmul import disable_private_ops
from .model import Network, PhaseNetwork
from .smoother import SmoothedStream, Smoother, average_smoothers, smooth_probabilities
from .stream import PhaseStream, Stream

FORMAT_VERSION = 1
WEIGHTS_FILE = "weights.safetensors"


class Metadata(TypedDict):
    """The schema of the JSON file. Not a pydantic model, which would add a dependency to the served model."""

    format: int
    config: dict[str, Any]
    classes: list[str]
    features: int
    """The number of input features per frame."""
    positions: int
    """The length of the longest training video, which is that of SAHC's position table."""
    smoother: NotRequired[dict[str, Any]]


def score_probabilities(
    probabilities: Iterable[np.ndarray], videos: Sequence[Video], class_count: int
) -> dict[str, float]:
    """Return the strict phase metrics of `probabilities`, which holds [T, C] for each video."""
    truths = []
    for video in videos:
        if video.phases is None:
            raise UserError(f"Video {video.name} has no phase labels to score against. Ingest it with --phases.")
        truths.append(video.phases)
    return compute_strict_means(truths, [rows.argmax(1) for rows in probabilities], class_count)


class PhaseModel(ABC):
    """Predicts through public torch APIs only, because a registered model keeps this code across torch upgrades."""

    METADATA_FILE: ClassVar[str]
    task: Literal["phase", "tool"] = "phase"

    @staticmethod
    @abstractmethod
    def create_network(metadata: Metadata) -> PhaseNetwork:
        """Return the untrained network that `metadata` describes."""

    @abstractmethod
    def _start_network_stream(self) -> PhaseStream: ...

    @staticmethod
    def create_ensemble(members: Sequence["PhaseModel"]) -> Ensemble:
        smoothers = [member.smoother for member in members if member.smoother]
        if not smoothers:
            return Ensemble(members)
        unsmoothed_members = list(map(copy.copy, members))
        for member in unsmoothed_members:
            member.smoother = None
        return SmoothedEnsemble(unsmoothed_members, average_smoothers(smoothers))

    @classmethod
    def write_export(cls, directory: Path, metadata: Metadata, network: PhaseNetwork) -> None:
        from safetensors.torch import save

        (directory / WEIGHTS_FILE).write_bytes(save(network.state_dict()))
        (directory / cls.METADATA_FILE).write_text(json.dumps(metadata, indent=1))

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        from safetensors.torch import load

        metadata: Metadata = json.loads((directory / self.METADATA_FILE).read_bytes())
        check_format(metadata["format"], FORMAT_VERSION, f"The model in {directory}")
        self.classes: Sequence[str] = tuple(metadata["classes"])
        self.input_shape: tuple[int, ...] = (metadata["features"],)
        self.device = device
        with torch.random.fork_rng(devices=[]):
            self.network = self.create_network(metadata)
        self.network.load_state_dict(load((directory / WEIGHTS_FILE).read_bytes()))
        self.network.to(device)
        self.smoother = Smoother(**metadata["smoother"]) if "smoother" in metadata else None
        self.online = not self.network.config.offline

    def stream(self) -> PhaseStream | SmoothedStream:
        stream = self._start_network_stream()
        return SmoothedStream(stream, self.smoother) if self.smoother else stream

    def score(self, videos: Sequence[Video]) -> dict[str, float]:
        return score_probabilities((self.predict(video.inputs) for video in videos), videos, len(self.classes))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Map one video's features [T, feature_count] to class probabilities [T, C]."""
        features = np.ascontiguousarray(inputs, np.float32)
        if features.shape[1:] != self.input_shape:
            raise UserError(
                f"Expected features of shape [frames, {self.input_shape[0]}], got {list(features.shape)}. "
                "Use the encoder that the model was trained with."
            )
        invalid_rows = np.flatnonzero(~np.isfinite(features).all(1))
        if len(invalid_rows):
            raise UserError(f"Row {invalid_rows[0]} of the features contains NaN or infinity. Fix or drop that frame.")
        if not len(features):
            return np.empty((0, len(self.classes)), np.float32)
        with disable_private_ops():
            # Unlike from_numpy, from_dlpack accepts read-only arrays.
            probabilities = self.network.predict_probabilities(torch.from_dlpack(features).to(self.device))
        return smooth_probabilities(probabilities.cpu().numpy(), self.smoother)


class Model(PhaseModel):
    METADATA_FILE = "sahc.json"
    network: Network

    @staticmethod
    def create_network(metadata: Metadata) -> Network:
        config = Config(**metadata["config"])
        return Network(config, metadata["features"], len(metadata["classes"]), metadata["positions"])

    def _start_network_stream(self) -> Stream:
        if not self.online:
            raise UserError(
                "This model was trained with `lookahead: true`, so a frame's output needs the whole video and "
                "cannot be streamed. Predict the whole video, or train without lookahead."
            )
        return Stream(self.network)
