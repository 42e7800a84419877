"""TeCNO: phase recognition by a causal multi-stage temporal convolutional network (Czempiel et al., MICCAI 2020)."""

from .train import Tecno

__all__ = ["Tecno"]
