"""Trainables whose names and errors need converting for MLflow."""

import os
from dataclasses import dataclass

COLLIDING_METRICS = {"acc<60s": 0.2, "acc>60s": 0.8, "acc_60s": 0.4, "a(1)": 1.0, "a[1]": 2.0, "best/score": 7.0}


class Reporting:
    @dataclass(frozen=True)
    class Config:
        k: int = 0
        seed: int = 41
        file: str = os.fsdecode(b"caf\xe9.png")

    def __init__(self, config, context):
        self.config = config

    def step(self):
        if self.config.k == 9:
            raise ValueError(f"cannot read {self.config.file}\0")
        return {"score": self.config.k, **COLLIDING_METRICS}

    def save(self, directory):
        (directory / "k").write_text(str(self.config.k))

    def load(self, directory):
        assert (directory / "k").exists()

    @staticmethod
    def assess(checkpoint, settings, context, artifacts):
        return {"score": -1.0}


def make_space(*choices, **changes):
    space = {"trainable": f"{__file__}:Reporting", "metric": "score", "mode": "max", "epochs": 2, "sampler": "grid"}
    return space | {"params": {"k": {"choices": list(choices)}}} | changes
