"""Each stage is a projection, SAHC's dilated layers and a head. A later stage refines the previous one's softmax."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..sahc.config import WIDTH
from ..sahc.kernels.matmul import Linear, apply_blockwise
from ..sahc.model import DilatedLayers, FusedOperators, PhaseNetwork
from .config import Config


class Network(PhaseNetwork):
    config: Config

    def __init__(self, config: Config, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.config = config
        self.class_count = class_count
        self.projection = Linear(feature_count, WIDTH)
        self.stage_projections = nn.ModuleList(nn.Linear(class_count, WIDTH) for _ in range(config.stages - 1))
        self.stage_layers = nn.ModuleList(DilatedLayers(config.layers) for _ in range(config.stages))
        self.heads = nn.ModuleList(nn.Linear(WIDTH, class_count) for _ in range(config.stages))

    def forward(self, features: Tensor, masks: Sequence[Tensor] | None = None) -> Tensor:
        """Return the logits of every stage, [stages * T, C]."""

        def apply_layers(layers: DilatedLayers, steps: Tensor, stage: int) -> Tensor:
            return layers(steps, masks[stage] if masks else None, self.config.dropout)

        return torch.cat(self._run_stages(apply_blockwise(self.projection, features).to(features.dtype), apply_layers))

    def forward_fused(self, features: Tensor, operators: FusedOperators) -> Tensor:
        projected = F.linear(features, self.projection.weight, self.projection.bias)
        logits = self._run_stages(projected, operators.apply_layers)
        return torch.cat(logits) if torch.is_grad_enabled() else logits[-1]

    @torch.inference_mode()
    def predict_probabilities(self, features: Tensor) -> Tensor:
        return self(features)[-len(features) :].softmax(1)

    def _run_stages(self, hidden: Tensor, apply_layers: Callable[..., Tensor]) -> list[Tensor]:
        logits: list[Tensor] = []
        for stage, (layers, head) in enumerate(zip(self.stage_layers, self.heads, strict=True)):
            if stage:
                hidden = self.stage_projections[stage - 1](logits[-1].softmax(1))
            logits.append(head(apply_layers(layers, hidden, stage)))
        return logits
