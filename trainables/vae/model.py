"""The MMD-VAE of Li et al. (2020), "Learning Representations of Endoscopic Videos to Detect Tool Presence"."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Config
from .kernels.upsample import upsample_and_convolve
from .kernels.wide_linear import WideLinear
from .transforms import VIEW_SHAPES


class Network(nn.Module):
    """Frames are a view, [batch, side, side, planes] in [0, 1]. Feature maps are flattened with the channel last."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        side, _, plane_count = VIEW_SHAPES[config.view]
        self.pooled_side = side // 2
        pooled_size = config.channels * self.pooled_side**2

        self.conv1 = nn.Conv2d(plane_count, config.channels, 3, padding=1)
        self.conv2 = nn.Conv2d(config.channels, config.channels, 3, padding=1)
        self.dense1 = WideLinear(pooled_size, config.wide)
        self.dense2 = nn.Linear(config.wide, config.narrow)
        self.mean = nn.Linear(config.narrow, config.latent)
        self.log_variance = nn.Linear(config.narrow, config.latent)

        self.dense3 = nn.Linear(config.latent, config.narrow)
        self.dense4 = nn.Linear(config.narrow, config.wide)
        self.dense5 = WideLinear(config.wide, pooled_size)
        self.conv3 = nn.Conv2d(config.channels, config.channels, 3, padding=1)
        self.conv4 = nn.Conv2d(config.channels, plane_count, 3, padding=1)

        # With torch's default initialisation, sampling noise dominates the latent vector and the decoder attenuates
        # it, so the first epochs learn only the mean frame. The encoder keeps the default: with He initialisation
        # there, the paper's settings leave all its ReLUs dead.
        with torch.no_grad():
            self.log_variance.bias.fill_(-4)
            for layer in (self.dense3, self.dense4, self.dense5, self.conv3):
                layer.weight.mul_(6**0.5)  # He initialisation
                nn.init.zeros_(layer.get_parameter("bias"))

    @property
    def device(self) -> torch.device:
        return self.conv1.weight.device

    def encode_frames(self, frames: Tensor, dropout_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log-variance, each [batch, latent]."""
        if self.config.view == "texture":
            frames = (frames - 0.35) / 0.2  # approximate standardisation, which saves the first few epochs
        x = self.conv1(frames.permute(0, 3, 1, 2)).relu_()
        x = F.max_pool2d(self.conv2(x), 2)
        x = x.permute(0, 2, 3, 1).flatten(1).relu()  # ReLU commutes with max pooling
        if dropout_mask is not None:
            x = x * dropout_mask
        x = self.dense1(x).relu_()
        x = self.dense2(x).relu_()
        return self.mean(x), self.log_variance(x)

    def decode_latents(self, latents: Tensor) -> Tensor:
        """Return the reconstructed frames, in the layout of `kernels.upsample.pack_blocks`."""
        x = self.dense3(latents).relu_()
        x = self.dense4(x).relu_()
        x = self.dense5(x).relu_()
        x = x.view(len(latents), self.pooled_side, self.pooled_side, -1).permute(0, 3, 1, 2)
        return upsample_and_convolve(x, self.conv3, self.conv4).sigmoid()
