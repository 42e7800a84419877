"""A trained future-prediction network: its export, its scores, and the model that the registry serves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from searchlab.errors import UserError
from searchlab.video import tool_metrics
from searchlab.video.data import Video

from ..common.export import ExportSettings, load_settings, load_weights, save_export
from .config import Config
from .loss import compute_loss
from .model import Network
from .sequences import concatenate_inputs, find_sequence_starts, iter_batches

_BATCH_SIZE = 256


@dataclass(frozen=True, kw_only=True)
class Settings(ExportSettings):
    SETTINGS_FILE = "future.json"
    WEIGHTS_FILE = "future.safetensors"

    config: Config
    width: int  # the number of features in an encoding


def export_network(network: Network, directory: Path) -> None:
    save_export(directory, Settings(config=network.config, width=len(network.centre)), network.state_dict())


class Model:
    task: Literal["phase", "tool"] = "tool"
    classes: Sequence[str] = ("Tool",)
    online = True

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        settings = load_settings(directory, Settings)
        self.input_shape: tuple[int, ...] = (settings.width,)
        with torch.device("meta"):
            self.network = Network(settings.config, settings.width)
        load_weights(directory, settings, self.network, device)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        """Return the state of the sequence that ends at each row. The start is padded with copies of the first row."""
        if inputs.shape[1:] != self.input_shape:
            raise UserError(f"This model takes rows of {self.input_shape[0]} features, got shape {inputs.shape[1:]}.")
        padding = inputs[:1].repeat(self.network.config.length - 1, axis=0)
        padded = torch.from_numpy(np.concatenate([padding, inputs], dtype=np.float32))
        return _compute_states(self.network, padded.to(self.network.device), np.arange(len(inputs)))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        raise UserError(
            "A future-prediction model gives states through `encode`, and no tool probability. "
            "Predict with the VAE that produced its encodings."
        )

    def score(self, videos: Sequence[Video]) -> dict[str, float]:
        return compute_scores(self.network, videos)


@torch.inference_mode()
def compute_scores(network: Network, videos: Sequence[Video]) -> dict[str, float]:
    scores = tool_metrics.compute_scores(compute_rankings(network, videos), tool_metrics.get_tool_presence(videos))
    sequence_length = 2 * network.config.length
    starts = find_sequence_starts(videos, sequence_length)
    if len(starts):
        batches = iter_batches(concatenate_inputs(videos, network.device), starts, sequence_length, _BATCH_SIZE)
        total_nll = sum(compute_loss(network, batch) * batch.shape[1] for batch in batches)
        scores["nll"] = float(total_nll) / len(starts)
    return scores


def compute_rankings(network: Network, videos: Sequence[Video]) -> dict[str, tool_metrics.Ranking]:
    """Return the "future" ranking, or an empty dict if no sequence can be a query."""
    videos = tool_metrics.get_labelled_videos(videos)
    length = network.config.length
    has_tool = tool_metrics.get_tool_presence(videos)
    starts = find_sequence_starts(videos, length)
    if not len(tool_metrics.find_queries(starts, length, has_tool)):
        return {}
    states = _compute_states(network, concatenate_inputs(videos, network.device), starts)
    return {"future": tool_metrics.rank_by_sequence(states, starts, length, has_tool)}


@torch.inference_mode()
def _compute_states(network: Network, encodings: Tensor, starts: np.ndarray) -> np.ndarray:
    batches = iter_batches(encodings, starts, network.config.length, _BATCH_SIZE)
    return torch.cat([network.encode_past(batch) for batch in batches]).cpu().numpy()
