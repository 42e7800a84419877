"""The hyperparameters of future prediction. The defaults are the paper's."""

from dataclasses import dataclass

from ..common.checks import check_field, check_minimums


@dataclass(frozen=True)
class Config:
    length: int = 5
    """The number of past frames, and of future frames."""
    state: int = 64
    """The hidden size of each LSTM."""
    gaussians: int = 16
    lr: float = 5e-3
    batch_size: int = 50

    def __post_init__(self) -> None:
        check_minimums(self, length=1, state=2, gaussians=1, batch_size=1)
        check_field(self, "lr", self.lr > 0, "above 0")
