"""The network of the paper's section III.

Tensors are time-major and hold one video: T frames, Si segments at level i, D = 64 channels, C classes.
Attribute names are state-dict keys, which checkpoints and exported models store.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import FEEDFORWARD_WIDTH, FRAME_LAYERS, SEGMENT_LAYERS, WIDTH, Config
from .kernels.attention import compute_attention
from .kernels.dilated import apply_dilated_layers
from .kernels.matmul import Linear, align_rows, apply_blockwise, uses_aligned_rows
from .recipe import Recipe


class FusedOperators(Protocol):
    """The GPU's implementations of the modules below. They apply dropout under autograd."""

    def apply_layers(self, layers: "DilatedLayers", steps: Tensor, level: int) -> Tensor: ...

    def apply_attention(self, block: "SegmentFrameAttention", frames: Tensor, segments: Tensor) -> Tensor:
        """`segments` concatenates the attended levels."""


class PhaseNetwork(nn.Module, ABC):
    """What training and serving require of a network. Only `projection` reads the features."""

    config: Recipe
    class_count: int
    projection: Linear

    @abstractmethod
    def forward(self, features: Tensor, masks: Sequence[Tensor] | None = None) -> Tensor:
        """Map `features` [T, feature_count] to the logits of each level's steps, [rows, C].

        Dropout applies only if `masks` holds each level's dropout masks.
        """

    @abstractmethod
    def forward_fused(self, features: Tensor, operators: FusedOperators) -> Tensor:
        """Like `forward` under autograd. Otherwise return only the logits of `predict_probabilities`."""

    @abstractmethod
    def predict_probabilities(self, features: Tensor) -> Tensor:
        """Map `features` [T, feature_count] to [T, C], in inference mode."""


class Network(PhaseNetwork):
    config: Config

    def __init__(self, config: Config, feature_count: int, class_count: int, position_count: int) -> None:
        super().__init__()
        self.config = config
        self.class_count = class_count
        self.projection = Linear(feature_count, WIDTH)
        self.frame_layers = DilatedLayers(FRAME_LAYERS)
        self.fusions = nn.ModuleList(TemporalFusion(config) for _ in range(config.scales))
        self.segment_layers = nn.ModuleList(DilatedLayers(SEGMENT_LAYERS) for _ in range(config.scales))
        self.attention = SegmentFrameAttention(config, position_count) if config.attended_level_count else None
        self.frame_head = Linear(WIDTH * (1 + config.attended_level_count), class_count)
        self.segment_head = nn.Linear(WIDTH, class_count) if config.scales else None

    def forward(self, features: Tensor, masks: Sequence[Tensor] | None = None) -> Tensor:
        """Return the logits of frames and segments, [T + S1 + S2 + ..., C]."""
        frames, *segments = self.extract_levels(features, self.config.scales, masks)
        frame_logits = self.classify_frames(frames, segments)
        if self.segment_head is None or not segments:
            return frame_logits
        return torch.cat([frame_logits, self.segment_head(torch.cat(segments))])

    def forward_fused(self, features: Tensor, operators: FusedOperators) -> Tensor:
        attended_count = self.config.attended_level_count
        scales = self.config.scales if torch.is_grad_enabled() else attended_count
        projected = F.linear(features, self.projection.weight, self.projection.bias)
        levels = [operators.apply_layers(self.frame_layers, projected, 0)]
        for index in range(min(scales, len(self.config.get_level_lengths(len(features))) - 1)):
            layers = cast(DilatedLayers, self.segment_layers[index])
            levels.append(operators.apply_layers(layers, self.fusions[index](levels[-1]), index + 1))
        hidden = levels[0]
        segments = torch.cat(levels[1:]) if levels[1:] else hidden[:0]
        if self.attention:
            attended = segments[: sum(map(len, levels[1 : attended_count + 1]))]
            hidden = torch.cat([hidden, operators.apply_attention(self.attention, hidden, attended)], dim=1)
        frame_logits = F.linear(hidden, self.frame_head.weight, self.frame_head.bias)
        if self.segment_head is None or not len(segments) or not torch.is_grad_enabled():
            return frame_logits
        return torch.cat([frame_logits, self.segment_head(segments)])

    @torch.inference_mode()
    def predict_probabilities(self, features: Tensor) -> Tensor:
        """Skip the levels that only the loss uses."""
        frames, *segments = self.extract_levels(features, self.config.attended_level_count)
        return self.classify_frames(frames, segments).softmax(1)

    def extract_levels(self, features: Tensor, scales: int, masks: Sequence[Tensor] | None = None) -> list[Tensor]:
        """Sections III-A and III-B: return F0 [T, D], then Fi [Si, D] for each non-empty level up to `scales`."""
        dropout = self.config.dropout
        projected = apply_blockwise(self.projection, features).to(features.dtype)
        levels = [self.frame_layers(projected, masks[0] if masks else None, dropout)]
        for index in range(min(scales, len(self.config.get_level_lengths(len(features))) - 1)):
            fused = self.fusions[index](levels[-1])
            levels.append(self.segment_layers[index](fused, masks[index + 1] if masks else None, dropout))
        return levels

    def classify_frames(self, frames: Tensor, segments: list[Tensor]) -> Tensor:
        """Return logits [T, C] from F0 concatenated with its attention to each level."""
        hidden = frames
        if uses_aligned_rows(frames):
            hidden = F.pad(frames, (0, 0, 0, align_rows(len(frames)) - len(frames)))
        if self.attention:
            hidden = torch.cat([hidden, self.attention(hidden, segments[: self.config.attended_level_count])], dim=1)
        return self.frame_head(hidden)[: len(frames)].to(frames.dtype)


class DilatedLayers(nn.Module):
    """Equations 1 and 2 (RCDL). Layer l is F += dropout(W2 relu(W1 * F + b1) + b2), with W1 causal, dilated by 2^l."""

    def __init__(self, layer_count: int) -> None:
        super().__init__()
        # W1's input is the convolution's three taps concatenated, oldest first.
        self.w1 = _create_parameter(layer_count, WIDTH, 3 * WIDTH, fan_in=3 * WIDTH)
        self.b1 = _create_parameter(layer_count, WIDTH, fan_in=3 * WIDTH)
        self.w2 = _create_parameter(layer_count, WIDTH, WIDTH, fan_in=WIDTH)
        self.b2 = _create_parameter(layer_count, WIDTH, fan_in=WIDTH)

    def forward(self, steps: Tensor, masks: Tensor | None, dropout: float) -> Tensor:
        return apply_dilated_layers(steps, self.list_weights(), masks, dropout)

    def list_weights(self) -> list[Tensor]:
        return [self.w1, self.b1, self.w2, self.b2]


class TemporalFusion(nn.Module):
    """Equation 3: map [N, D] to [N // k, D]. The last N % k steps belong to no segment yet."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.kernel_size = config.kernel_size
        self.mode = config.fusion
        self.convolution = nn.Linear(self.kernel_size * WIDTH, WIDTH) if self.mode == "conv" else None

    def forward(self, steps: Tensor) -> Tensor:
        segment_count = len(steps) // self.kernel_size
        windows = steps[: segment_count * self.kernel_size].view(segment_count, self.kernel_size, WIDTH)
        if self.convolution:
            return self.convolution(windows.flatten(1))
        return windows.mean(1) if self.mode == "avg" else windows.max(1).values


class SegmentFrameAttention(nn.Module):
    """Section III-C (SFA): frames query each level through one shared transformer layer."""

    def __init__(self, config: Config, position_count: int) -> None:
        super().__init__()
        self.config = config
        self.positions = nn.Parameter(torch.zeros(position_count, WIDTH))
        self.null_segment = nn.Parameter(torch.zeros(1, WIDTH))  # the only visible key until a segment has ended
        self.query = Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.output = Linear(WIDTH, WIDTH)
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.expand = Linear(WIDTH, FEEDFORWARD_WIDTH)
        self.contract = Linear(FEEDFORWARD_WIDTH, WIDTH)
        self.feedforward_norm = nn.LayerNorm(WIDTH)

    def forward(self, frames: Tensor, levels: list[Tensor]) -> Tensor:
        """Map `frames` [T, D] and `levels` of [Si, D] to [T, attended_level_count * D]."""
        # Equation 4. The table is initialised to zero, so a step beyond its end gets the value of an untrained row.
        positions = F.pad(self.positions, (0, 0, 0, len(frames) - len(self.positions)))  # negative padding truncates
        frames = frames + positions
        levels = [segments + positions[: len(segments)] for segments in levels]
        # Equation 5. A level that the video is too short for has only the null segment.
        levels += [frames.new_empty(0, WIDTH)] * (self.config.attended_level_count - len(levels))
        memory = self.key_value(torch.cat([rows for segments in levels for rows in (self.null_segment, segments)]))
        key_counts = [1 + len(segments) for segments in levels]
        spans = [0 if self.config.lookahead else self.config.kernel_size ** (i + 1) for i in range(len(levels))]
        attended = compute_attention(self.query(frames).to(frames.dtype), memory, self.config.heads, key_counts, spans)
        return apply_blockwise(self.refine_frames, frames, attended)

    def refine_frames(self, frames: Tensor, attended: Tensor) -> Tensor:
        """Figure 4b: apply the output projection, the feed-forward network and both norms to each frame and level."""
        update = self.output(attended.view(-1, WIDTH)).view(len(frames), -1, WIDTH)
        hidden = self.attention_norm(frames[:, None] + update).view(-1, WIDTH)
        return self.feedforward_norm(hidden + self.contract(self.expand(hidden, relu=True))).view_as(attended)


def _create_parameter(*shape: int, fan_in: int) -> nn.Parameter:
    """Use the default initialisation of `nn.Conv1d`."""
    bound = fan_in**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
