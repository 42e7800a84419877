"""The TeCNO trainable. Its training, recipe and smoother are SAHC's."""

from ..sahc.train import PhaseTrainable
from . import serve
from .config import Config as TecnoConfig


class Tecno(PhaseTrainable):
    Config = TecnoConfig
    Model = serve.Model
