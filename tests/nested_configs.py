"""A trainable whose Config nests dataclasses, a pydantic model and dicts."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import pydantic


@dataclass
class Schedule:
    steps: int = 100
    warmup: int | None = None

    def __post_init__(self):
        if self.warmup is None:
            self.warmup = self.steps // 10


@dataclass(frozen=True)
class Optimizer:
    name: Literal["adam", "sgd"] = "adam"
    lr: float = 1e-3
    momentum: float = 0.0
    lambda_: float = 1.0
    step: int = 1
    schedule: Schedule = field(default_factory=Schedule)


class Network(pydantic.BaseModel):
    width: int = pydantic.Field(16, gt=0, alias="hiddenWidth")
    heads: int = 2

    @pydantic.model_validator(mode="after")
    def check_heads(self):
        if self.heads > self.width:
            raise ValueError("heads exceeds width")
        return self


class Loader(TypedDict, total=False):
    batch_size: int


class Nested:
    @dataclass
    class Config:
        optimizer: Optimizer = Optimizer(name="sgd", lr=0.5)
        network: Network = field(default_factory=lambda: Network(hiddenWidth=8))
        booster: dict[str, Any] = field(default_factory=lambda: {"eta": 0.5, "tree": {"depth": 3}, "layers": [1]})
        weights: dict[str, float] = field(default_factory=dict)
        loader: Loader = field(default_factory=dict)
        decay: Schedule | None = None

    def __init__(self, config, context):
        self.config = config

    def step(self):
        return {"loss": self.config.optimizer.lr * self.config.network.width}


def train(optimizer=Optimizer(lr=0.5), booster={"eta": 0.5, "depth": 3}):  # noqa: B006
    return optimizer.lr + optimizer.momentum + booster["eta"] * booster["depth"]
