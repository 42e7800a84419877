"""A trainable whose score depends on its fold and on the global generators."""

import json
import random
from dataclasses import dataclass

import numpy as np
import torch


class Walker:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        ends_early: bool = False
        """Whether fold k raises StopIteration after k + 2 epochs."""

    def __init__(self, config, context):
        self.config = config
        self.context = context
        self.first_draw = np.random.rand()
        self.epoch = 0
        self.position = 0.0

    def step(self):
        fold = self.context.fold
        if self.config.ends_early and self.epoch == fold + 2:
            raise StopIteration
        self.epoch += 1
        self.position += random.random() + np.random.rand(1 + (fold or 0)).mean() + torch.rand(1).item() / 10
        loss = (self.config.x - 1) ** 2 + abs(self.position - 5) + (fold or 0)
        return {"loss": loss, "first_draw": self.first_draw, "schedule": self.context.epochs}

    def save(self, directory):
        (directory / "state.json").write_text(json.dumps([self.epoch, self.position]))

    def load(self, directory):
        self.epoch, self.position = json.loads((directory / "state.json").read_text())

    @staticmethod
    def assess(checkpoint, settings, context, artifacts):
        (checkpoint / "assessed").write_text(str(context.fold))
        return {"assessed_fold": -1 if context.fold is None else context.fold}
