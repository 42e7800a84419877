"""SAHC: online surgical phase recognition (Ding and Li, IEEE TMI 2022)."""

from .train import Sahc

__all__ = ["Sahc"]
