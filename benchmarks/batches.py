"""A trial that does no work, and sends the driver `size` epochs at a time, as one with slower epochs would."""

import math
from dataclasses import dataclass

from searchlab.execution import trial_runner


class FixedBatches:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        size: int = 1

    def __init__(self, config, context):
        self.config = config
        self.epoch = 0

    def step(self):
        self.epoch += 1
        trial_runner.REPORT_INTERVAL_SECONDS = math.inf if self.epoch % self.config.size else 0
        return {"loss": self.config.x**2 + 1 / self.epoch, "train/loss": 1 / self.epoch}
