"""A trained VAE: its export, its scores, and the model that the registry serves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
import torch
import torch.nn.functional as F

from searchlab.errors import UserError
from searchlab.video import tool_metrics
from searchlab.video.data import Video

from ..common.checks import check_frames
from ..common.export import ExportSettings, load_settings, load_weights, save_export
from ..future import serve as future
from . import baseline
from .config import Config, View
from .frames import FrameLoader
from .kernels.upsample import unpack_blocks
from .mixture import Detector
from .model import Network
from .transforms import INPUT_SHAPE, apply_view, compute_view_error, load_frames

# The files that a finalist's assessment may add to its export.
DETECTOR_FILE = "mixture.safetensors"
NO_DETECTOR_FILE = "no-mixture.txt"
PCA_FILE = "pca.safetensors"
PCA_DETECTOR_FILE = "pca-mixture.safetensors"
ASSESSMENT_FILES = (
    DETECTOR_FILE,
    NO_DETECTOR_FILE,
    PCA_FILE,
    PCA_DETECTOR_FILE,
    future.Settings.SETTINGS_FILE,
    future.Settings.WEIGHTS_FILE,
)
_NOT_ASSESSED = "It has no mixture: a sweep fits one only for its finalists, and only if `assess` is not false."


@dataclass(frozen=True, kw_only=True)
class Settings(ExportSettings):
    SETTINGS_FILE = "vae.json"
    WEIGHTS_FILE = "vae.safetensors"

    config: Config


def export_network(network: Network, directory: Path) -> None:
    save_export(directory, Settings(config=network.config), network.state_dict())


class Model:
    task: Literal["phase", "tool"] = "tool"
    classes: Sequence[str] = ("Tool",)
    input_shape: tuple[int, ...] = INPUT_SHAPE
    online = True

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        settings = load_settings(directory, Settings)
        with torch.device("meta"):
            self.network = Network(settings.config)
        load_weights(directory, settings, self.network, device)
        self.detector = _load_detector(directory / DETECTOR_FILE)
        self.pca_detector = _load_detector(directory / PCA_DETECTOR_FILE)
        pca_path = directory / PCA_FILE
        self.pca = safetensors.numpy.load_file(pca_path) if pca_path.exists() else None
        has_future = (directory / future.Settings.SETTINGS_FILE).exists()
        self.future = future.Model(directory, device) if has_future else None
        reason_path = directory / NO_DETECTOR_FILE
        self._no_detector_reason = reason_path.read_text() if reason_path.exists() else _NOT_ASSESSED

    @torch.inference_mode()
    def encode(self, inputs: np.ndarray) -> np.ndarray:
        """Return the posterior means, without dropout."""
        check_frames(inputs, INPUT_SHAPE, allow_empty=True)
        config = self.network.config
        if not len(inputs):
            return np.zeros((0, config.latent), np.float32)
        batches = FrameLoader([apply_view(inputs, config.view)], self.network.device)
        return torch.cat([self.network.encode_frames(frames)[0] for frames in batches]).cpu().numpy()

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        if self.detector is None:
            raise UserError(f"This VAE gives encodings but no tool probability. {self._no_detector_reason}")
        log_odds = self.detector.compute_log_odds(self.encode(inputs))
        return torch.from_numpy(log_odds).sigmoid().numpy()[:, None]

    def stream(self) -> "Model":
        return self  # a frame's output depends on no other frame

    def push(self, frame: np.ndarray) -> np.ndarray:
        return self.predict(frame[None])[0]

    def score(self, videos: Sequence[Video]) -> dict[str, float]:
        """Return the validation scores, and the assessment's scores if this model was assessed."""
        evaluator = Evaluator(videos, self.network.config.view, self.network.device)
        encoded_videos, error = evaluator.encode_videos(self.network)
        return _build_scores(error, self.compute_rankings(videos, encoded_videos), videos)

    def compute_rankings(
        self, videos: Sequence[Video], encoded_videos: Sequence[Video]
    ) -> dict[str, tool_metrics.Ranking]:
        rankings = _rank_directly(encoded_videos)
        if not rankings:
            return {}
        if self.detector:
            rankings["mcmc"] = self.detector.rank_frames(encoded_videos)
        if self.future:
            rankings |= future.compute_rankings(self.future.network, encoded_videos)
        if self.pca:
            rankings["pca"] = baseline.rank_by_pca(self.pca, videos)
        if self.pca and self.pca_detector:
            projected_videos = baseline.project_videos(self.pca, self.network.config.view, videos)
            rankings["pca_mcmc"] = self.pca_detector.rank_frames(projected_videos)
        return rankings


class Evaluator:
    """Scores networks on `videos`. The view is computed once, not in every epoch."""

    def __init__(self, videos: Sequence[Video], view: View, device: torch.device | str) -> None:
        self.videos = videos
        self.frames = load_frames(videos, view, device)
        self.view_error = compute_view_error(videos, view)

    def compute_scores(self, network: Network) -> dict[str, float]:
        encoded_videos, error = self.encode_videos(network)
        return _build_scores(error, _rank_directly(encoded_videos), self.videos)

    @torch.inference_mode()
    def encode_videos(self, network: Network) -> tuple[list[Video], float]:
        """Return the videos with encodings as inputs, and the mean squared error of their reconstructions.

        The error is relative to the original frames for every view, so it is comparable between any two trials.
        """
        means = []
        errors = []
        for frames in self.frames:
            mean, _ = network.encode_frames(frames)
            reconstructions = unpack_blocks(network.decode_latents(mean))
            means.append(mean)
            errors.append(F.mse_loss(reconstructions[..., :3], frames[..., :3]) * len(frames))
        encodings = np.split(torch.cat(means).cpu().numpy(), self.frames.offsets[1:-1])
        encoded_videos = [replace(video, inputs=rows) for video, rows in zip(self.videos, encodings, strict=True)]
        return encoded_videos, float(torch.stack(errors).sum()) / len(self.frames) + self.view_error


def _load_detector(path: Path) -> Detector | None:
    return Detector(**safetensors.numpy.load_file(path)) if path.exists() else None


def _rank_directly(encoded_videos: Sequence[Video]) -> dict[str, tool_metrics.Ranking]:
    has_tool = tool_metrics.get_tool_presence(encoded_videos)
    if not tool_metrics.is_scorable(has_tool):
        return {}
    return {"direct": tool_metrics.rank_by_cosine(tool_metrics.get_labelled_inputs(encoded_videos), has_tool)}


def _build_scores(error: float, rankings: dict[str, tool_metrics.Ranking], videos: Sequence[Video]) -> dict[str, float]:
    return {"reconstruction_error": error} | tool_metrics.compute_scores(
        rankings, tool_metrics.get_tool_presence(videos)
    )
