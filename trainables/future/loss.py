"""The negative log-likelihood (NLL) of the future, given the past."""

from torch import Tensor

from .model import Network


def compute_loss(network: Network, sequences: Tensor) -> Tensor:
    """Return the NLL of the second half of [2 * length, batch, features], in nats per standardised value."""
    past, future = sequences.chunk(2)
    hidden = network.decode_state(network.encode_past(past))
    targets = (future - network.centre) / network.spread
    return network.density.compute_nll(hidden.flatten(0, 1), targets.flatten(0, 1))
