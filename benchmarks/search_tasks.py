"""Recorded learning curves, as tasks on which a search can be replayed. Every curve is a loss: lower is better."""

import copy
import json
import sys
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    json_to_distribution,
)

Params = dict[str, Any]

LCBENCH_IDS = (
    *("126025", "126026", "126029", "146212", "167149", "167152", "167168", "167181"),
    *("167185", "167190", "168329", "168330", "168868", "168908", "189865", "189866"),
)
TUNING_TASKS = {
    *LCBENCH_IDS[::2],
    *("imdb_patch128_LSTM128_avg_bs64", "imdb_patch32_GRU64_avg_bs128", "imdb_patch32_IRNN64_relu_last_bs128"),
    *("scratch-material-so-en", "scratch-robust19-en-ja"),
    *("warmup", "crossing", "lr_drop"),
}
"""The search may be tuned on these. Every other task is held out."""


class ReplayTask(ABC):
    name: str
    epochs: int
    distributions: dict[str, BaseDistribution]
    loss_range: tuple[float, float]
    """The losses at regret 0 and 1: the best known, and that of the median fully trained configuration."""
    configuration_count = sys.maxsize

    @abstractmethod
    def get_curve(self, params: Params, used_rows: set[int]) -> np.ndarray:
        """Return the loss at each epoch: NaN from the epoch at which it diverges. A table adds to `used_rows`."""

    def find_nearest(self, params: Params, used_rows: set[int]) -> Params:
        """Return the configuration that is evaluated for the suggestion `params`."""
        return params

    def restrict_range(self, name: str, low: float, high: float) -> Self:
        task = copy.copy(self)
        task.distributions = self.distributions | {name: FloatDistribution(low, high, log=self.distributions[name].log)}
        return task

    def get_epoch_seconds(self, params: Params) -> float:
        return 1.0


class TabularTask(ReplayTask):
    """A fixed set of configurations. A suggestion evaluates the nearest one that is not in `used_rows`."""

    def __init__(self, name: str, distributions: dict[str, BaseDistribution], rows: list[Params], losses: np.ndarray):
        self.name = name
        self.distributions = distributions
        self.epochs = losses.shape[1]
        unique_indices = list({self._get_key(row): index for index, row in enumerate(rows)}.values())
        self.configuration_count = len(unique_indices)
        self._rows = [rows[index] for index in unique_indices]
        self._losses = np.where(np.isfinite(losses).cumprod(axis=1), losses, np.nan)[unique_indices]
        self._indices = {self._get_key(row): index for index, row in enumerate(self._rows)}
        self._points = np.array([self._encode_params(row) for row in self._rows])
        best_losses = np.nan_to_num(self._losses, nan=np.inf).min(axis=1)
        self.loss_range = (float(best_losses.min()), float(np.median(best_losses)))

    def restrict_range(self, name: str, low: float, high: float) -> Self:
        indices = [index for index, row in enumerate(self._rows) if low <= row[name] <= high]
        distributions = super().restrict_range(name, low, high).distributions
        return type(self)(self.name, distributions, [self._rows[index] for index in indices], self._losses[indices])

    def _get_key(self, params: Params) -> str:
        return repr([params[name] for name in self.distributions])

    def _encode_params(self, params: Params) -> list[float]:
        point = []
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                point += [0.5**0.5 if params[name] == choice else 0.0 for choice in distribution.choices]
            else:
                apply_scale = np.log if distribution.log else float
                value, low, high = map(apply_scale, (params[name], distribution.low, distribution.high))
                point.append((value - low) / (high - low))
        return point

    def find_nearest(self, params: Params, used_rows: set[int]) -> Params:
        distances = np.square(self._points - self._encode_params(params)).sum(axis=1)
        distances[list(used_rows)] = np.inf
        return dict(self._rows[distances.argmin()])

    def get_curve(self, params: Params, used_rows: set[int]) -> np.ndarray:
        index = self._indices[self._get_key(params)]
        used_rows.add(index)
        return self._losses[index]


def load_taskset(path: Path) -> TabularTask:
    """TaskSet samples each parameter log-uniformly, and for Adam's betas it samples 1 - beta."""
    with np.load(path) as file:
        names = file["names"].tolist()
        values = file["params"].astype(float)
        losses = file["loss"][:, 1:].astype(float)  # the first loss precedes training
    for beta in {"beta1", "beta2"}.intersection(names):
        values[:, names.index(beta)] = 1 - values[:, names.index(beta)]
    distributions: dict[str, BaseDistribution] = {
        name: FloatDistribution(float(column.min()), float(column.max()), log=True)
        for name, column in zip(names, values.T, strict=True)
    }
    rows = [dict(zip(names, row, strict=True)) for row in values.tolist()]
    return TabularTask(path.stem, distributions, rows, losses)


def load_recording(path: Path) -> TabularTask:
    """Load the output of `benchmarks.search_record`."""
    recording = json.loads(path.read_text())
    distributions = {name: json_to_distribution(text) for name, text in recording["distributions"].items()}
    return TabularTask(path.stem, distributions, recording["params"], np.array(recording["loss"], dtype=float))


class LcbenchTask(ReplayTask):
    """YAHPO's surrogate of one LCBench task, which predicts a curve for any configuration."""

    epochs = 52

    def __init__(self, directory: Path, name: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(directory / "model.onnx", options)
        self._task_index = json.loads((directory / "encoding.json").read_text())["OpenML_task_id"][name]
        self.name = name
        self.distributions: dict[str, BaseDistribution] = {  # in the order of the model's inputs
            "batch_size": IntDistribution(16, 512, log=True),
            "learning_rate": FloatDistribution(1e-4, 0.1, log=True),
            "momentum": FloatDistribution(0.1, 0.99),
            "weight_decay": FloatDistribution(1e-5, 0.1),
            "num_layers": IntDistribution(1, 5),
            "max_units": IntDistribution(64, 1024, log=True),
            "max_dropout": FloatDistribution(0.0, 1.0),
        }

    def _predict_losses(self, rows: np.ndarray, epochs: np.ndarray) -> np.ndarray:
        inputs = np.column_stack([np.tile(epochs, len(rows)), np.repeat(rows, len(epochs), axis=0)])
        feed = {"x_cat": np.full((len(inputs), 1), self._task_index, np.int32), "x_cont": inputs.astype(np.float32)}
        return -self._session.run(None, feed)[0][:, 1].reshape(len(rows), -1).astype(float)

    def _predict_best_losses(self, points: np.ndarray) -> np.ndarray:
        """`points` are in the unit cube."""
        columns = []
        for coordinates, distribution in zip(points.T, self.distributions.values(), strict=True):
            is_integer = isinstance(distribution, IntDistribution)
            margin = 0.499 if is_integer else 0
            low = distribution.low - margin
            high = distribution.high + margin
            column = low * (high / low) ** coordinates if distribution.log else low + (high - low) * coordinates
            columns.append(column.round() if is_integer else column)
        return self._predict_losses(np.column_stack(columns), np.array([4, 10, 24, self.epochs])).min(axis=1)

    @cached_property
    def loss_range(self) -> tuple[float, float]:
        """The best known loss comes from 4,000 random configurations and an evolutionary search around the best."""
        rng = np.random.default_rng(0)
        points = rng.random((4000, len(self.distributions)))
        losses = self._predict_best_losses(points)
        median_loss = float(np.median(losses))
        for mutation_std in np.geomspace(0.3, 0.02, 16):
            parents = points[losses.argsort()[:25]].repeat(10, axis=0)
            children = rng.normal(parents, mutation_std).clip(0, 1)
            points = np.vstack([points, children])
            losses = np.append(losses, self._predict_best_losses(children))
        return float(losses.min()), median_loss

    def get_curve(self, params: Params, used_rows: set[int]) -> np.ndarray:
        row = np.array([[params[name] for name in self.distributions]])
        return self._predict_losses(row, np.arange(1, self.epochs + 1))[0]
