"""The MMD-VAE: tool presence without labels (Li et al., 2020)."""

from .train import Vae

__all__ = ["Vae"]
