"""One LSTM encodes past encodings as a state. A second decodes it into a mixture density for each future encoding."""

import torch
from torch import Tensor, nn

from .config import Config
from .kernels.density import MixtureDensity


class Network(nn.Module):
    centre: Tensor  # the targets' mean per feature
    spread: Tensor  # the targets' standard deviation per feature
    magnitude: Tensor  # the inputs' root mean square

    def __init__(self, config: Config, feature_count: int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.register_buffer("magnitude", torch.ones(()))
        self.encoder = nn.LSTM(feature_count, config.state)
        self.decoder = nn.LSTM(config.state, config.state)
        self.density = MixtureDensity(config.state, config.gaussians, feature_count)

    @property
    def device(self) -> torch.device:
        return self.centre.device

    def fit_normalisation(self, train_encodings: Tensor) -> None:
        std, self.centre = torch.std_mean(train_encodings, dim=0)
        root_mean_square = train_encodings.square().mean().sqrt()
        self.spread = torch.where(std > 0, std, 1)
        self.magnitude = torch.where(root_mean_square > 0, root_mean_square, 1)

    def encode_past(self, past: Tensor) -> Tensor:
        """Map [length, batch, features] to [batch, state]. All features share one scale, which preserves cosines."""
        outputs, _ = self.encoder(past / self.magnitude)
        return outputs[-1]

    def decode_state(self, state: Tensor) -> Tensor:
        """Map [batch, state] to the input of `density` for each future frame: [length, batch, state]."""
        outputs, _ = self.decoder(state.expand(self.config.length, -1, -1))
        return outputs
