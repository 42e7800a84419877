"""Incremental inference, one frame per call. Uses NumPy, because per-call overhead dominates at this size."""

from abc import ABC, abstractmethod
from collections import deque

import numpy as np
from torch import Tensor, nn

from searchlab.errors import UserError

from .config import WIDTH
from .model import Network, PhaseNetwork

LAYER_NORM_EPSILON = 1e-5
INITIAL_CACHE_SEGMENTS = 16


class PhaseStream(ABC):
    """The state of one video. `push` returns the row that `predict_probabilities` returns for the same frame."""

    def __init__(self, network: PhaseNetwork) -> None:
        self.weights = {name: _convert_to_numpy(weight) for name, weight in network.state_dict().items()}
        self.feature_count = network.projection.in_features
        self.frame_index = 0

    def push(self, frame: np.ndarray) -> np.ndarray:
        """Map the next `frame` [feature_count] to probabilities [C]. An invalid frame leaves the state unchanged."""
        frame = np.asarray(frame, np.float32)
        if frame.shape != (self.feature_count,):
            raise UserError(
                f"Expected a frame of shape [{self.feature_count}], got {list(frame.shape)}. "
                "Use the encoder that the model was trained with."
            )
        if not np.isfinite(frame).all():
            raise UserError(f"Frame {self.frame_index} contains NaN or infinity. Fix or drop that frame.")
        probabilities = compute_softmax(self._compute_logits(self._apply_linear("projection", frame)))
        self.frame_index += 1
        return probabilities

    @abstractmethod
    def _compute_logits(self, projected: np.ndarray) -> np.ndarray:
        """Advance the network's state by one frame, `projected` [D], and return its logits [C]."""

    def _apply_linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]


class Stream(PhaseStream):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.config = network.config
        self.frame_layers = DilatedLayersState(network.frame_layers)
        attended_layers = network.segment_layers[: self.config.attended_level_count]
        self.levels = [_LevelState(layers, self.config.heads) for layers in attended_layers]
        for level in self.levels:
            level.append_key_value(self._apply_linear("attention.key_value", self.weights["attention.null_segment"][0]))

    def _compute_logits(self, projected: np.ndarray) -> np.ndarray:
        hidden = self.frame_layers.process_step(projected)
        if self.levels:
            self._update_levels(hidden)
            hidden = np.concatenate([hidden, self._attend_to_levels(hidden).ravel()])
        return self._apply_linear("frame_head", hidden)

    def _update_levels(self, step: np.ndarray) -> None:
        """Add `step` to the first level's window. Each full window becomes a segment, and a step of the next level."""
        for index, level in enumerate(self.levels):
            level.window.append(step)
            if len(level.window) < self.config.kernel_size:
                return
            window = np.array(level.window)
            level.window.clear()
            if self.config.fusion == "conv":
                fused = self._apply_linear(f"fusions.{index}.convolution", window.ravel())
            else:
                fused = window.mean(0) if self.config.fusion == "avg" else window.max(0)
            step = level.layers.process_step(fused)
            segment = self._add_position(step, level.key_count - 1)  # key 0 is the null segment
            level.append_key_value(self._apply_linear("attention.key_value", segment))

    def _attend_to_levels(self, frame: np.ndarray) -> np.ndarray:
        """Map `frame` [D] to [levels, D], as `SegmentFrameAttention` does."""
        frame = self._add_position(frame, self.frame_index)
        query = self._apply_linear("attention.query", frame).reshape(self.config.heads, 1, -1)
        query *= query.shape[-1] ** -0.5
        attended = np.array([level.compute_attention(query) for level in self.levels])
        hidden = self._apply_norm("attention.attention_norm", frame + self._apply_linear("attention.output", attended))
        update = self._apply_linear("attention.contract", np.maximum(self._apply_linear("attention.expand", hidden), 0))
        return self._apply_norm("attention.feedforward_norm", hidden + update)

    def _add_position(self, step: np.ndarray, position: int) -> np.ndarray:
        table = self.weights["attention.positions"]
        return step + table[position] if position < len(table) else step

    def _apply_norm(self, name: str, rows: np.ndarray) -> np.ndarray:
        centered = rows - rows.sum(1, keepdims=True) / WIDTH
        std = np.sqrt(np.vecdot(centered, centered)[:, None] / WIDTH + LAYER_NORM_EPSILON)
        return centered / std * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


class DilatedLayersState:
    """The weights of a `DilatedLayers`, and each layer's last 2 * dilation inputs."""

    def __init__(self, layers: nn.Module) -> None:
        self.weights = list(zip(*map(_convert_to_numpy, layers.parameters()), strict=True))
        zeros = np.zeros(WIDTH, np.float32)
        self.histories = [deque([zeros] * (2 << layer), maxlen=2 << layer) for layer in range(len(self.weights))]

    def process_step(self, step: np.ndarray) -> np.ndarray:
        for (w1, b1, w2, b2), history in zip(self.weights, self.histories, strict=True):
            taps = np.concatenate((history[0], history[len(history) // 2], step))
            history.append(step)
            step = step + w2.dot(np.maximum(w1.dot(taps) + b1, 0)) + b2
        return step


class _LevelState:
    """The steps of a level's incomplete segment, and the key-value cache of its complete segments."""

    def __init__(self, layers: nn.Module, heads: int) -> None:
        self.layers = DilatedLayersState(layers)
        self.window: list[np.ndarray] = []
        self.cache = np.empty((2, heads, WIDTH // heads, INITIAL_CACHE_SEGMENTS), np.float32)
        self.key_count = 0

    def append_key_value(self, key_value: np.ndarray) -> None:
        if self.key_count == self.cache.shape[-1]:
            self.cache = np.concatenate([self.cache, np.empty_like(self.cache)], axis=-1)
        self.cache[..., self.key_count] = key_value.reshape(self.cache.shape[:-1])
        self.key_count += 1

    def compute_attention(self, query: np.ndarray) -> np.ndarray:
        keys, values = self.cache[..., : self.key_count]
        return (compute_softmax(query @ keys) @ values.mT).ravel()


def compute_softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _convert_to_numpy(weight: Tensor) -> np.ndarray:
    return weight.detach().cpu().numpy()
