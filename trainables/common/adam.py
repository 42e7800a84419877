"""torch's fused Adam and AdamW, called directly because `torch.optim` imports the whole compiler."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8


class Update(NamedTuple):
    weight: Tensor
    gradient: Tensor
    mean: Tensor
    square: Tensor
    step_count: Tensor


class Adam:
    """`lr` and `state` are on the weights' device and are updated in place, so a CUDA graph can capture `step`."""

    def __init__(self, network: nn.Module, lr: float, weight_decay: float = 0.0) -> None:
        self.weight_decay = weight_decay
        self.lr = torch.full((), lr, device=next(network.parameters()).device)
        self.state: dict[str, Tensor] = {}
        self._state_by_weight: dict[Tensor, tuple[Tensor, ...]] = {}
        for name, weight in network.named_parameters():
            weight_state = {
                f"{name}.mean": torch.zeros_like(weight),
                f"{name}.square": torch.zeros_like(weight),
                f"{name}.steps": torch.zeros_like(self.lr),  # per weight, since a step may give it no gradient
            }
            self.state |= weight_state
            self._state_by_weight[weight] = tuple(weight_state.values())

    @torch.no_grad()
    def step(self) -> None:
        """Update each weight that has a gradient, and clear the gradients."""
        apply_updates(self.collect_updates(), self.lr, self.weight_decay)

    def collect_updates(self) -> list[Update]:
        """Remove each weight's gradient, if it has one, and increment its step count."""
        updates = []
        for weight, state in self._state_by_weight.items():
            if weight.grad is not None:
                updates.append(Update(weight, weight.grad, *state))
                weight.grad = None
        torch._foreach_add_([update.step_count for update in updates], 1)
        return updates

    @torch.no_grad()
    def update_in_tiles(self, weight: Tensor, tiles: Iterable[tuple[slice, Tensor]]) -> None:
        """Update `weight` from `(rows, gradient)` tiles, each while it is still in the CPU cache."""
        mean, square, step_count = self._state_by_weight[weight]
        step_count += 1
        for rows, gradient in tiles:
            update = Update(weight[rows], gradient, mean[rows], square[rows], step_count)
            apply_updates([update], self.lr, self.weight_decay)

    def state_dict(self) -> dict[str, Tensor]:
        return self.state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])


def apply_updates(updates: Sequence[Update], lr: Tensor, weight_decay: float = 0.0) -> None:
    weights, gradients, means, squares, step_counts = zip(*updates, strict=True)
    apply_fused_update = torch._fused_adamw_ if weight_decay else torch._fused_adam_
    apply_fused_update(
        weights, gradients, means, squares, [], step_counts,
        lr=lr, beta1=BETA1, beta2=BETA2, eps=EPSILON, weight_decay=weight_decay, amsgrad=False, maximize=False,
    )  # fmt: skip
