"""`DeviceStep` on the Triton kernels. Importing this module imports Triton."""

import torch
from torch import Tensor

from ..common.adam import Adam
from .device_step import DeviceStep
from .kernels.fused.adam import AdamUpdater
from .kernels.fused.attention import compute_attention
from .kernels.fused.dilated import apply_dilated_layers
from .kernels.fused.embedding import embed_and_project
from .kernels.fused.feedforward import refine_frames
from .kernels.fused.loss import compute_loss_and_grad
from .loss import Targets
from .model import DilatedLayers, PhaseNetwork, SegmentFrameAttention


class FusedStep(DeviceStep):
    """Implements `FusedOperators`."""

    uses_kernels = True

    def __init__(self, network: PhaseNetwork, optimizer: Adam) -> None:
        super().__init__(network, optimizer)
        self._updater = AdamUpdater()

    def update_weights(self) -> None:
        self._updater.apply_updates(self.optimizer.collect_updates(), self.optimizer.lr, self.weight_decay)

    @torch.no_grad()
    def predict_probabilities(self, network: PhaseNetwork, features: Tensor) -> Tensor:
        with torch.cuda.device_of(features):  # Triton launches on the current device
            return network.forward_fused(features, self).softmax(1)

    def apply_layers(self, layers: DilatedLayers, steps: Tensor, level: int) -> Tensor:
        return apply_dilated_layers(steps, layers.list_weights(), level, self.seed, self.dropout)

    def apply_attention(self, block: SegmentFrameAttention, frames: Tensor, segments: Tensor) -> Tensor:
        config = block.config
        weights: list[Tensor] = list(block.parameters())  # in the order of definition, which the kernels follow
        embedded, queries, memory = embed_and_project(
            frames, segments, weights[:6], config.attended_level_count, config.kernel_size
        )
        return refine_frames(embedded, compute_attention(queries, memory, config), weights[6:]).flatten(1)

    def _compute_logits(self, features: Tensor) -> Tensor:
        return self.network.forward_fused(features, self)

    def _compute_loss_and_grad(self, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        return compute_loss_and_grad(logits.detach(), targets, self.network.config.smoothing == "log")
