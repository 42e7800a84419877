"""The network that is validated and exported: the moving average of the trained one, taking raw features."""

import torch

from .model import PhaseNetwork
from .standardization import Standardization


@torch.no_grad()
def update_average(
    average: PhaseNetwork, network: PhaseNetwork, standardization: Standardization | None, epoch_count: int
) -> None:
    """Add the weights after `epoch_count` epochs, in place. With bias correction, the initial weights have no share."""
    weights = dict(network.state_dict())
    if standardization:
        projection = standardization.fold_into(network.projection.weight, network.projection.bias)
        weights["projection.weight"], weights["projection.bias"] = projection
    decay = network.config.ema_decay
    share = (1 - decay) / (1 - decay**epoch_count)
    names, averages = zip(*average.named_parameters(), strict=True)
    torch._foreach_lerp_(averages, [weights[name] for name in names], share)
