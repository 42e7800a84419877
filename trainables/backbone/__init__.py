"""An image encoder fine-tuned on phases, to serve as the encoder under a temporal model."""

from .train import Backbone

__all__ = ["Backbone"]
