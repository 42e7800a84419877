"""The hyperparameters that SAHC and TeCNO share, and what the shared code needs to know of an architecture."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

MAX_STRETCH = 4


class Level(NamedTuple):
    """One stack of dilated layers. Each of its steps has a row of logits in the loss."""

    span: int
    """The number of frames in one step."""
    layer_count: int
    loss_weight: float


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    lambda_: float = 1.0
    smoothing: Literal["probability", "log"] = "probability"
    dropout: float = 0.5
    lr: float = 5e-4
    halve_lr_every: int = 30
    weight_decay: float = 0.0
    """Decoupled, as in AdamW."""
    balance_classes: bool = False
    """Weight each class's cross-entropy by median frequency balancing."""
    standardize: bool = False
    """Centre and scale the features by the statistics of the training videos."""
    stretch: float = 1.0
    """In training, each phase's duration is multiplied by a log-uniform factor from 1 / `stretch` to `stretch`."""
    feature_dropout: float = 0.0
    """In training, the probability of dropping a feature for a whole video."""
    feature_shift: float = 0.0
    """In training, add this multiple of the difference of two random training rows to every row of a video."""
    ema_decay: float = 0.0
    """Per epoch, of the moving average of the weights that is validated and exported. 0 keeps the latest weights."""
    smoother_window: float = 0.0
    """The smoother counts this fraction of the mean phase duration as one observation. 0 disables the smoother."""

    def __post_init__(self) -> None:
        for name, is_valid, rule in self._iterate_rules():
            if not is_valid:
                raise ValueError(f"{name.rstrip('_')} is {getattr(self, name)}, but must be {rule}")

    def _iterate_rules(self) -> Iterator[tuple[str, bool, str]]:
        """Yield a field's name, whether its value is valid, and the requirement."""
        for name in ("lambda_", "weight_decay", "feature_shift"):
            yield name, 0 <= getattr(self, name) < math.inf, "finite and at least 0"
        for name in ("dropout", "feature_dropout", "ema_decay", "smoother_window"):
            yield name, 0 <= getattr(self, name) < 1, "at least 0 and less than 1"
        yield "lr", 0 < self.lr < math.inf, "finite and greater than 0"
        yield "halve_lr_every", self.halve_lr_every >= 1, "at least 1"
        yield "stretch", 1 <= self.stretch <= MAX_STRETCH, f"from 1 to {MAX_STRETCH}"

    @property
    def offline(self) -> bool:
        """Whether a frame's output depends on later frames."""
        return False

    @abstractmethod
    def list_levels(self) -> list[Level]:
        """Return the levels in the order of the logits' rows. Spans never decrease."""

    def get_level_lengths(self, frame_count: int) -> list[int]:
        """Return the step count of each non-empty level."""
        return [frame_count // level.span for level in self.list_levels() if level.span <= frame_count]
