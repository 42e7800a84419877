"""The paper's loss: mean squared error + lambda * MMD between the batch's latent vectors and N(0, I)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .kernels.upsample import pack_blocks
from .model import Network

PRIOR_SAMPLE_COUNT = 200


class Noise(NamedTuple):
    """All random inputs of one training step."""

    dropout_mask: Tensor  # [batch, pooled features]: 0, or 1 / (1 - dropout)
    epsilon: Tensor  # [batch, latent], for the reparameterisation
    prior_samples: Tensor  # [PRIOR_SAMPLE_COUNT, latent]


def sample_noise(network: Network, batch_size: int, generator: torch.Generator) -> Noise:
    config = network.config
    # 16 random bits per unit are several times cheaper than a uniform float per unit.
    bits = torch.empty(batch_size, network.dense1.in_features // 4, dtype=torch.int64, device=generator.device)
    bits = bits.random_(-(2**63), None, generator=generator).view(torch.int16)
    dropout_mask = bits.float().ge_(config.dropout * 2**16 - 2**15).div_(1 - config.dropout)
    normal = torch.randn(batch_size + PRIOR_SAMPLE_COUNT, config.latent, generator=generator, device=generator.device)
    return Noise(dropout_mask, epsilon=normal[:batch_size], prior_samples=normal[batch_size:])


def compute_loss(network: Network, frames: Tensor, noise: Noise) -> Tensor:
    mean, log_variance = network.encode_frames(frames, noise.dropout_mask)
    latents = mean + noise.epsilon * (log_variance / 2).exp()
    reconstruction_error = F.mse_loss(network.decode_latents(latents), pack_blocks(frames))
    return reconstruction_error + network.config.lambda_ * compute_mmd(latents, noise.prior_samples)


def compute_mmd(a: Tensor, b: Tensor) -> Tensor:
    return _compute_mean_kernel(a, a) + _compute_mean_kernel(b, b) - 2 * _compute_mean_kernel(a, b)


def _compute_mean_kernel(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean of exp(-|a - b|^2 / latent^2) over all pairs of rows."""
    squared_distances = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
    return (squared_distances.clamp(min=0) / -(a.shape[1] ** 2)).exp().mean()
