"""The MMD-VAE in stock torch layers: the reference for the tuned network's tests and benchmark."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from searchlab.trainables.vae.config import Config
from searchlab.trainables.vae.loss import PRIOR_SAMPLE_COUNT, Noise
from searchlab.trainables.vae.model import Network
from searchlab.trainables.vae.transforms import VIEW_SHAPES


class PlainVae(nn.Module):
    """Frames are a view, [batch, planes, side, side]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        side, _, plane_count = VIEW_SHAPES[config.view]
        self.pooled_side = side // 2
        pooled_size = config.channels * self.pooled_side**2
        self.conv1 = nn.Conv2d(plane_count, config.channels, 3, padding=1)
        self.conv2 = nn.Conv2d(config.channels, config.channels, 3, padding=1)
        self.dense1 = nn.Linear(pooled_size, config.wide)
        self.dense2 = nn.Linear(config.wide, config.narrow)
        self.mean = nn.Linear(config.narrow, config.latent)
        self.log_variance = nn.Linear(config.narrow, config.latent)
        self.dense3 = nn.Linear(config.latent, config.narrow)
        self.dense4 = nn.Linear(config.narrow, config.wide)
        self.dense5 = nn.Linear(config.wide, pooled_size)
        self.conv3 = nn.Conv2d(config.channels, config.channels, 3, padding=1)
        self.conv4 = nn.Conv2d(config.channels, plane_count, 3, padding=1)

    @classmethod
    def from_network(cls, network: Network) -> "PlainVae":
        plain = cls(network.config)
        plain.load_state_dict(convert_to_plain_layout(network.state_dict()))
        return plain

    def forward(self, frames: Tensor, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        """Return the latent vectors and the reconstructions. Without `noise`, use torch's global generator."""
        x = (frames - 0.35) / 0.2 if self.config.view == "texture" else frames
        x = F.max_pool2d(F.relu(self.conv2(F.relu(self.conv1(x)))), 2).flatten(1)
        if noise:
            x = x * _move_channels_first(noise.dropout_mask, 1, self.config.channels)
        else:
            x = F.dropout(x, self.config.dropout)
        x = F.relu(self.dense2(F.relu(self.dense1(x))))
        mean = self.mean(x)
        epsilon = noise.epsilon if noise else torch.randn_like(mean)
        latents = mean + epsilon * torch.exp(self.log_variance(x) / 2)
        x = F.relu(self.dense5(F.relu(self.dense4(F.relu(self.dense3(latents))))))
        x = F.interpolate(x.view(len(x), -1, self.pooled_side, self.pooled_side), scale_factor=2)
        return latents, torch.sigmoid(self.conv4(F.relu(self.conv3(x))))

    def compute_loss(self, frames: Tensor, noise: Noise | None = None) -> Tensor:
        latents, reconstructions = self(frames, noise)
        prior = noise.prior_samples if noise else torch.randn(PRIOR_SAMPLE_COUNT, self.config.latent)

        def compute_kernel(a: Tensor, b: Tensor) -> Tensor:
            return torch.exp(-(a[:, None] - b).square().sum(2) / self.config.latent**2).mean()

        mmd = compute_kernel(latents, latents) + compute_kernel(prior, prior) - 2 * compute_kernel(latents, prior)
        return F.mse_loss(reconstructions, frames) + self.config.lambda_ * mmd


def convert_to_plain_layout(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the tuned network's weights or gradients. It flattens feature maps with the channel last."""
    channel_count = len(tensors["conv1.bias"])
    flattened_axes = {"dense1.weight": 1, "dense5.weight": 0, "dense5.bias": 0}
    converted = {
        name: _move_channels_first(tensors[name], axis, channel_count) for name, axis in flattened_axes.items()
    }
    return tensors | converted


def _move_channels_first(x: Tensor, axis: int, channel_count: int) -> Tensor:
    return x.unflatten(axis, (-1, channel_count)).transpose(axis, axis + 1).flatten(axis, axis + 1)
