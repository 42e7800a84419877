"""TeCNO's hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..sahc.recipe import Level, Recipe


@dataclass(frozen=True, kw_only=True)
class Config(Recipe):
    stages: int = 2
    layers: int = 9
    """The number of dilated layers in each stage."""
    lambda_: float = 0.0
    balance_classes: bool = True

    def _iterate_rules(self) -> Iterator[tuple[str, bool, str]]:
        yield "stages", 1 <= self.stages <= 8, "from 1 to 8"
        yield "layers", 1 <= self.layers <= 14, "from 1 to 14"
        yield from super()._iterate_rules()

    def list_levels(self) -> list[Level]:
        """The loss is the mean over the stages."""
        return [Level(span=1, layer_count=self.layers, loss_weight=1 / self.stages)] * self.stages
