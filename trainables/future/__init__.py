"""Future prediction over frame encodings (Li et al., 2020, after DiPietro and Hager, 2018)."""

from .train import Future

__all__ = ["Future"]
