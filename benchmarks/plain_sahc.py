"""SAHC in stock PyTorch layers, written directly from the paper: the reference for tests and benchmarks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from searchlab.trainables.sahc.config import FEEDFORWARD_WIDTH, FRAME_LAYERS, SEGMENT_LAYERS, WIDTH, Config

LAYER_PARAMETER_NAMES = {"w1": "dilated.weight", "b1": "dilated.bias", "w2": "pointwise.weight", "b2": "pointwise.bias"}


class DilatedLayer(nn.Module):
    def __init__(self, dilation: int, dropout: float) -> None:
        super().__init__()
        self.padding = 2 * dilation
        self.dropout = dropout
        self.dilated = nn.Conv1d(WIDTH, WIDTH, 3, dilation=dilation)
        self.pointwise = nn.Conv1d(WIDTH, WIDTH, 1)

    def forward(self, steps: Tensor) -> Tensor:
        hidden = F.relu(self.dilated(F.pad(steps, (self.padding, 0))))
        return steps + F.dropout(self.pointwise(hidden), self.dropout, self.training)


class PlainSahc(nn.Module):
    def __init__(self, config: Config, feature_count: int, class_count: int, position_count: int) -> None:
        super().__init__()
        self.config = config
        size = config.kernel_size
        create_fusion = {
            "avg": lambda: nn.AvgPool1d(size),
            "max": lambda: nn.MaxPool1d(size),
            "conv": lambda: nn.Conv1d(WIDTH, WIDTH, size, stride=size),
        }[config.fusion]
        self.projection = nn.Conv1d(feature_count, WIDTH, 1)
        self.stacks = nn.ModuleList(
            nn.Sequential(*(DilatedLayer(2**layer, config.dropout) for layer in range(layers)))
            for layers in [FRAME_LAYERS] + [SEGMENT_LAYERS] * config.scales
        )
        self.fusions = nn.ModuleList(create_fusion() for _ in range(config.scales))
        self.positions = nn.Parameter(torch.zeros(position_count, WIDTH))
        self.null_segment = nn.Parameter(torch.zeros(1, WIDTH))
        self.attention = nn.MultiheadAttention(WIDTH, config.heads, batch_first=True)
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Linear(WIDTH, FEEDFORWARD_WIDTH)
        self.contract = nn.Linear(FEEDFORWARD_WIDTH, WIDTH)
        self.feedforward_norm = nn.LayerNorm(WIDTH)
        self.frame_head = nn.Linear(WIDTH * (1 + config.attended_level_count), class_count)
        self.segment_head = nn.Linear(WIDTH, class_count)

    def forward(self, features: Tensor) -> list[Tensor]:
        """Map `features` [T, feature_count] to the logits of the frames and of each non-empty level."""
        steps = self.stacks[0](self.projection(features.T[None]))
        levels = [steps[0].T]
        for scale, fusion in enumerate(self.fusions, start=1):
            is_too_short = steps.shape[2] < self.config.kernel_size
            steps = steps[:, :, :0] if is_too_short else self.stacks[scale](fusion(steps))
            levels.append(steps[0].T)
        attended_scales = range(1, self.config.attended_level_count + 1)
        refined = [self.attend_to_level(levels[0], levels[scale], scale) for scale in attended_scales]
        frame_logits = self.frame_head(torch.cat([levels[0], *refined], dim=1))
        return [frame_logits, *(self.segment_head(level) for level in levels[1:] if len(level))]

    def attend_to_level(self, frames: Tensor, segments: Tensor, scale: int) -> Tensor:
        table = F.pad(self.positions, (0, 0, 0, max(0, len(frames) - len(self.positions))))
        query = (frames + table[: len(frames)])[None]
        memory = torch.cat([self.null_segment, segments + table[: len(segments)]])[None]
        ends = torch.arange(len(segments) + 1, device=frames.device) * self.config.kernel_size**scale - 1
        mask = None if self.config.lookahead else ends > torch.arange(len(frames), device=frames.device)[:, None]
        attended, _ = self.attention(query, memory, memory, attn_mask=mask, need_weights=False)
        hidden = self.attention_norm(query + attended)
        return self.feedforward_norm(hidden + self.contract(F.relu(self.expand(hidden))))[0]

    def compute_loss(self, logits: Sequence[Tensor], phases: Tensor) -> Tensor:
        total = phases.new_zeros((), dtype=logits[0].dtype)
        for scale, level in enumerate(logits):
            span = self.config.kernel_size**scale
            labels = F.one_hot(phases[: len(level) * span]).view(len(level), span, -1).sum(1).argmax(1)
            if self.config.smoothing == "log":
                log_probabilities = level.log_softmax(1)
                differences = ((log_probabilities[1:] - log_probabilities[:-1].detach()) ** 2).clamp(max=16)
            else:
                probabilities = level.softmax(1)
                differences = (probabilities[1:] - probabilities[:-1]) ** 2
            loss = F.cross_entropy(level, labels) + self.config.lambda_ * differences.sum() / level.numel()
            total = total + (self.config.beta if scale else 1) * loss
        return total


def convert_state_dict(tuned: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the tuned network's weights, or their gradients, to the names and shapes of `PlainSahc`."""
    plain = {}
    for name, tensor in tuned.items():
        match name.split("."):
            case ["frame_layers", part] | ["segment_layers", _, part] as path:
                stack = int(path[1]) + 1 if len(path) == 3 else 0
                for layer, weight in enumerate(tensor):
                    plain[f"stacks.{stack}.{layer}.{LAYER_PARAMETER_NAMES[part]}"] = _reshape_for_conv1d(weight, WIDTH)
            case ["projection", _]:
                plain[name] = _reshape_for_conv1d(tensor, tensor.shape[-1])
            case ["fusions", scale, _, part]:
                plain[f"fusions.{scale}.{part}"] = _reshape_for_conv1d(tensor, WIDTH)
            case ["attention", "query", part]:
                plain[f"attention.in_proj_{part}"] = torch.cat([tensor, tuned[f"attention.key_value.{part}"]])
            case ["attention", "key_value", _]:
                pass
            case ["attention", "output", part]:
                plain[f"attention.out_proj.{part}"] = tensor
            case _:
                plain[name.removeprefix("attention.")] = tensor
    return plain


def _reshape_for_conv1d(tensor: Tensor, channels: int) -> Tensor:
    return tensor if tensor.ndim == 1 else tensor.unflatten(1, (-1, channels)).mT
