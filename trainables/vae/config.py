"""The VAE's hyperparameters. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal

from ..common.checks import check_field, check_minimums

View = Literal["pixels", "texture"]


@dataclass(frozen=True)
class Config:
    view: View = "pixels"
    """The network's input and target: the frame, or the colour and contrast of its 4x4 blocks."""
    latent: int = 20
    lambda_: float = 5.0
    """The weight of the MMD in the loss."""
    lr: float = 1e-3
    channels: int = 16
    wide: int = 1024
    """The size of the dense layers next to the convolutions, which hold nearly all the weights."""
    narrow: int = 128
    """The size of the dense layers next to the latent vector."""
    dropout: float = 0.25
    batch_size: int = 32

    def __post_init__(self) -> None:
        check_minimums(self, latent=2, channels=1, wide=1, narrow=1, batch_size=2, lambda_=0)
        check_field(self, "lr", self.lr > 0, "above 0")
        check_field(self, "dropout", 0 <= self.dropout < 1, "at least 0 and below 1")
