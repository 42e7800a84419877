"""Synthetic accuracy curves on which early ranks mislead. The best possible accuracy of each family is about 0.9."""

import math
import zlib
from collections.abc import Callable

import numpy as np
from optuna.distributions import FloatDistribution

from benchmarks.search_tasks import Params, ReplayTask

CHANCE_ACCURACY = 0.1
NOISE_STD = 0.002


def saturate_curve(final_accuracy: float | np.ndarray, progress: np.ndarray) -> np.ndarray:
    return CHANCE_ACCURACY + (final_accuracy - CHANCE_ACCURACY) * (1 - np.exp(-progress))


# In each family, `time` runs from 0 to 1, `log_lr` is between -1 and 1, and `x` is between 0 and 1.


def simulate_warmup(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """A longer warm-up, of up to a fifth of the epochs, ends higher."""
    rates = np.minimum(1, time / max(time[0], 0.2 * x)) * 10 ** (log_lr / 2)
    return saturate_curve(0.8 + 0.1 * x - 0.04 * log_lr**2, rates.cumsum() * time[0] / 0.06)


def simulate_crossing(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """A larger model learns more slowly, and ends higher."""
    return saturate_curve(0.78 + 0.12 * x - 0.05 * (log_lr + 0.2) ** 2, time * 2**log_lr / (0.03 + 0.12 * x))


def simulate_lr_drop(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """A high learning rate costs accuracy until it drops, after 70% of the epochs, and then ends best."""
    final_accuracy = 0.9 - 0.04 * (log_lr - 0.7) ** 2 - 0.1 * (x - 0.3) ** 2
    gap = 0.07 * (log_lr + 1) ** 1.5 * np.exp(-np.maximum(0, time - 0.7) / 0.03)
    return saturate_curve(final_accuracy - gap, time * 1.2**log_lr / 0.05)


def simulate_overfitting(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """Weak regularisation starts fastest, peaks early and declines."""
    peak_accuracy = 0.9 - 0.13 * (x - 0.8) ** 2 - 0.04 * (log_lr + 0.3) ** 2
    progress = time * 2**log_lr / (0.02 + 0.12 * x)
    return saturate_curve(peak_accuracy, progress) - 0.03 * (1 - x) * np.log1p(np.maximum(0, progress - 4))


def simulate_noise(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """Each trial has a random offset and noise that hide the parameters' effect, until both decay."""
    final_accuracy = 0.9 - 0.05 * (log_lr - 0.2) ** 2 - 0.15 * (x - 0.7) ** 2
    offsets = (rng.normal(0, 0.05) + rng.normal(0, 0.03, len(time))) * (1 - time) ** 2
    return saturate_curve(final_accuracy, time / 0.2) + offsets


def simulate_plateau(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """A deeper model stays at chance for longer, up to 30% of the epochs, and ends higher."""
    progress = np.maximum(0, time - 0.3 * x) * 2**log_lr / 0.07
    return saturate_curve(0.8 + 0.1 * x - 0.04 * (log_lr - 0.1) ** 2, progress)


def simulate_cosine(time: np.ndarray, log_lr: float, x: float, rng: np.random.Generator) -> np.ndarray:
    """The accuracy that a high learning rate costs shrinks with a cosine schedule."""
    final_accuracy = 0.9 - 0.05 * (log_lr - 0.5) ** 2 - 0.1 * (x - 0.6) ** 2
    gap = 0.06 * 3**log_lr * (1 + np.cos(np.pi * time))
    return saturate_curve(final_accuracy - gap, time * 1.3**log_lr / 0.06)


FAMILIES: dict[str, Callable[[np.ndarray, float, float, np.random.Generator], np.ndarray]] = {
    "warmup": simulate_warmup,
    "crossing": simulate_crossing,
    "lr_drop": simulate_lr_drop,
    "overfitting": simulate_overfitting,
    "noise": simulate_noise,
    "plateau": simulate_plateau,
    "cosine": simulate_cosine,
}


class SyntheticTask(ReplayTask):
    """`decay` has the same effect at every epoch and in every family."""

    loss_range = (-0.9, -0.8)

    def __init__(self, name: str) -> None:
        self.name = name
        self.epochs = 100 if name == "warmup" else 50
        self.distributions = {
            "lr": FloatDistribution(1e-4, 1e-2, log=True),
            "x": FloatDistribution(0, 1),
            "decay": FloatDistribution(0, 1),
        }

    def get_curve(self, params: Params, used_rows: set[int]) -> np.ndarray:
        rng = np.random.default_rng(zlib.crc32(repr(sorted(params.items())).encode()))
        time = np.arange(1, self.epochs + 1) / self.epochs
        accuracy = FAMILIES[self.name](time, math.log10(params["lr"]) + 3, params["x"], rng)
        penalty = (accuracy - CHANCE_ACCURACY) * (params["decay"] - 0.5) ** 2 / 8
        return penalty - accuracy + rng.normal(0, NOISE_STD, self.epochs)
