"""A training step that a CUDA graph can capture and replay for other trials, in plain PyTorch."""

import torch
from torch import Tensor

from ..common.adam import Adam, apply_updates
from ..common.training import enable_tf32
from .kernels.dropout import compute_masks
from .loss import Targets, compute_loss
from .model import PhaseNetwork
from .recipe import Recipe


class DeviceStep:
    """Never synchronises with the host. It reads its scalars from `dropout`, `weight_decay`, `seed` and `optimizer.lr`,
    which are device tensors that the caller may overwrite in place.
    """

    uses_kernels = False

    def __init__(self, network: PhaseNetwork, optimizer: Adam) -> None:
        self.network = network
        self.optimizer = optimizer
        self.dropout = torch.zeros_like(optimizer.lr)
        self.weight_decay = torch.zeros_like(optimizer.lr)
        self.seed = torch.zeros_like(optimizer.lr, dtype=torch.int64)
        self.load_config(network.config)

    def load_config(self, config: Recipe) -> None:
        self.dropout.fill_(config.dropout)
        self.weight_decay.fill_(config.weight_decay)

    def train_on_video(self, features: Tensor, targets: Targets) -> Tensor:
        """Take one optimiser step, increment `seed` and return the loss. Extra rows of `targets` are ignored."""
        with torch.cuda.device_of(features):
            loss = self.compute_gradients(features, targets)
            self.update_weights()
        self.seed += 1
        return loss

    def compute_gradients(self, features: Tensor, targets: Targets) -> Tensor:
        """Overwrite each weight's `grad`, and return the loss."""
        weights = list(self.network.parameters())
        with enable_tf32():
            logits = self._compute_logits(features)
            targets = Targets(targets.label_weights[: len(logits)], targets.smoothing_weights[: len(logits) - 1])
            loss, grad_logits = self._compute_loss_and_grad(logits, targets)
            gradients = torch.autograd.grad(logits, weights, grad_logits, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = None if gradient is None else gradient.contiguous()
        return loss

    @torch.no_grad()
    def update_weights(self) -> None:
        updates = self.optimizer.collect_updates()
        torch._foreach_mul_([update.weight for update in updates], 1 - self.optimizer.lr * self.weight_decay)
        apply_updates(updates, self.optimizer.lr)

    def predict_probabilities(self, network: PhaseNetwork, features: Tensor) -> Tensor:
        """`network` has the architecture of `self.network`."""
        return network.predict_probabilities(features)

    def _compute_logits(self, features: Tensor) -> Tensor:
        config = self.network.config
        scale = (1 - config.dropout) / (1 - self.dropout)  # the network divides by 1 - config.dropout
        masks = compute_masks(len(features), config, self.seed, self.dropout)
        return self.network(features, [mask * scale for mask in masks])

    def _compute_loss_and_grad(self, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        loss = compute_loss(logits, targets, self.network.config)
        return loss.detach(), torch.autograd.grad(loss, logits)[0]
