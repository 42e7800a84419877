"""A trial that imports torch, as a real one does, and then does nothing."""

from dataclasses import dataclass

import torch  # noqa: F401


class NoWork:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        y: float = 0.0

    def __init__(self, config, context=None):
        self.config = config
        self.epoch = 0

    def step(self):
        self.epoch += 1
        return {"loss": (self.config.x - 1) ** 2 + (self.config.y + 1) ** 2 + 1 / self.epoch}


def train(x: float = 0.0, y: float = 0.0):
    """The same trial as a function."""
    trainable = NoWork(NoWork.Config(x, y))
    for _ in range(9):
        yield trainable.step()
