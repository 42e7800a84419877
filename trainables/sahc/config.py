"""SAHC's hyperparameters. The defaults are the paper's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .recipe import Level, Recipe

WIDTH = 64
FEEDFORWARD_WIDTH = 256
FRAME_LAYERS = 11
SEGMENT_LAYERS = 10


@dataclass(frozen=True)
class Config(Recipe):
    kernel_size: int = 7
    """k: the number of steps of the level below that are fused into one segment."""
    fusion: Literal["avg", "max", "conv"] = "avg"
    scales: int = 3
    """M: the number of segment levels. 0 is the paper's Base."""
    attention: bool = True
    attention_scales: int | None = None
    """Frames attend to levels 1 to `attention_scales`, or to all levels if it is None."""
    heads: int = 4
    lookahead: bool = False
    """Frames attend to later segments too, as in the paper. The model is then offline."""
    beta: float = 1.0

    def _iterate_rules(self) -> Iterator[tuple[str, bool, str]]:
        yield "kernel_size", 1 <= self.kernel_size <= 128, "from 1 to 128"
        yield "scales", 0 <= self.scales <= 8, "from 0 to 8"
        if self.attention_scales is not None:
            rule = f"from 0 to scales, which is {self.scales}"
            yield "attention_scales", 0 <= self.attention_scales <= self.scales, rule
        yield "heads", self.heads > 0 and WIDTH % self.heads == 0, f"a divisor of the width, {WIDTH}"
        yield "beta", 0 <= self.beta < math.inf, "finite and at least 0"
        yield from super()._iterate_rules()

    @property
    def attended_level_count(self) -> int:
        if not self.attention:
            return 0
        return self.scales if self.attention_scales is None else self.attention_scales

    @property
    def offline(self) -> bool:
        return self.lookahead and self.attended_level_count > 0

    def list_levels(self) -> list[Level]:
        spans = (self.kernel_size**scale for scale in range(1, self.scales + 1))
        return [Level(1, FRAME_LAYERS, 1), *(Level(span, SEGMENT_LAYERS, self.beta) for span in spans)]
