"""Adapters around any trainable: one trains a trial's folds side by side, and one refits on train and val together."""

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from searchlab.execution.rng_state import get_rng_state, load_rng_state, save_rng_state, seed_generators, set_rng_state
from searchlab.execution.trial_failures import parse_metrics
from searchlab.store import Dataset
from searchlab.trainable import Context
from searchlab.trainable.folds import (
    REFIT_OBJECTIVE,
    REFIT_PREFIX,
    RefitSettings,
    create_fold_context,
    create_refit_context,
    get_fold_directory,
    get_fold_metric,
)
from searchlab.trainable.protocol import SupportsOverlap
from searchlab.trainable.spec import TrainableSpec

PROGRESS_FILE = "searchlab-progress.json"


@dataclass(frozen=True)
class DataScheme:
    """How a sweep's trials use the train and val splits. The default is to train on one and validate on the other."""

    fold_count: int | None = None
    objectives: tuple[str, ...] = ()
    refit: RefitSettings | None = None

    def create_trainable(
        self, spec: TrainableSpec, params: Mapping[str, Any], context: Context, dataset: Dataset | None
    ) -> Any:
        contexts = self._create_contexts(context, dataset)
        if self.fold_count:
            return CrossValidation(lambda context: spec.create_trainable(params, context), contexts, self.objectives)
        trainable = spec.create_trainable(params, contexts[0])
        return Refit(trainable, self.refit.objective) if self.refit else trainable

    def assess_checkpoint(
        self,
        spec: TrainableSpec,
        checkpoint: Path,
        settings: Any,
        context: Context,
        artifacts: Path,
        dataset: Dataset | None,
    ) -> dict[str, float]:
        results = []
        for view in self._create_contexts(context, dataset):
            seed_generators(view.seed)
            returned = spec.cls.assess(
                _create_subdirectory(checkpoint, view.fold), settings, view, _create_subdirectory(artifacts, view.fold)
            )
            results.append(parse_metrics(returned, "assess"))
        return _add_refit_prefix(results[0]) if self.refit else _average_metrics(results)

    def _create_contexts(self, context: Context, dataset: Dataset | None) -> list[Context]:
        if self.refit:
            return [create_refit_context(replace(context, epochs=self.refit.schedule_epochs), dataset)]
        if not self.fold_count:
            return [context]
        return [
            replace(
                create_fold_context(context, dataset, fold, self.fold_count),
                trial_directory=_create_subdirectory(context.trial_directory, fold),
            )
            for fold in range(self.fold_count)
        ]


class _Fold:
    """One fold's trainable. It has its own state of the global generators, as if it were alone in the process."""

    def __init__(self, create_trainable: Callable[[Context], Any], context: Context) -> None:
        self._context = context
        self.metrics: dict[str, float] | None = None
        self.has_ended = False
        seed_generators(context.seed)
        self.trainable = create_trainable(context)
        self._rng_state = get_rng_state(context.device)
        self._can_overlap = isinstance(self.trainable, SupportsOverlap)

    @contextmanager
    def _use_rng_state(self) -> Iterator[None]:
        if "torch" in sys.modules and "torch" not in self._rng_state:  # another fold has imported it since
            seed_generators(self._context.seed)
        set_rng_state(self._rng_state, self._context.device)
        yield
        self._rng_state = get_rng_state(self._context.device)

    def enqueue_epoch(self) -> None:
        if self._can_overlap and not self.has_ended:
            with self._use_rng_state():
                self.trainable.enqueue_epoch()

    def run_epoch(self) -> dict[str, float]:
        """Once the trainable has raised StopIteration, return its last metrics."""
        if not self.has_ended:
            with self._use_rng_state():
                try:
                    self.metrics = parse_metrics(self.trainable.step(), "step")
                except StopIteration:
                    self.has_ended = True
        if self.metrics is None:
            raise StopIteration
        return self.metrics

    def save(self, directory: Path) -> None:
        self.trainable.save(directory)
        with self._use_rng_state():
            save_rng_state(directory, self._context.device)
        (directory / PROGRESS_FILE).write_text(json.dumps([self.metrics, self.has_ended]))

    def load(self, directory: Path) -> None:
        self.trainable.load(directory)
        with self._use_rng_state():
            load_rng_state(directory, self._context.device)
        self.metrics, self.has_ended = json.loads((directory / PROGRESS_FILE).read_bytes())


class CrossValidation:
    """An epoch is one epoch of each fold. The metrics are the folds' means, and each fold's objectives."""

    def __init__(
        self, create_trainable: Callable[[Context], Any], contexts: Sequence[Context], objectives: Sequence[str]
    ) -> None:
        self._objectives = objectives
        self._folds = [_Fold(create_trainable, context) for context in contexts]
        self.members = [fold.trainable for fold in self._folds]
        self._is_queued = False

    def enqueue_epoch(self) -> None:
        """Start every fold's epoch before waiting for any, so that they overlap on a GPU."""
        for fold in self._folds:
            fold.enqueue_epoch()
        self._is_queued = True

    def step(self) -> dict[str, float]:
        if not self._is_queued:
            self.enqueue_epoch()
        self._is_queued = False
        results = [fold.run_epoch() for fold in self._folds]
        if all(fold.has_ended for fold in self._folds):
            raise StopIteration
        metrics = _average_metrics(results)
        for name in filter(metrics.__contains__, self._objectives):
            metrics |= {get_fold_metric(name, index): result[name] for index, result in enumerate(results)}
        return metrics

    def save(self, directory: Path) -> None:
        for index, fold in enumerate(self._folds):
            fold.save(_create_subdirectory(directory, index))

    def load(self, directory: Path) -> None:
        for index, fold in enumerate(self._folds):
            fold.load(get_fold_directory(directory, index))

    def export(self, directory: Path) -> None:
        for index, member in enumerate(self.members):
            member.export(_create_subdirectory(directory, index))

    def gpu_share(self) -> float:
        return sum(member.gpu_share() for member in self.members)


class Refit:
    """Reports REFIT_OBJECTIVE, which is NaN if `objective` diverges, and the trainable's metrics under REFIT_PREFIX."""

    EPOCH_FILE = "searchlab-epoch.txt"

    def __init__(self, trainable: Any, objective: str) -> None:
        self._trainable = trainable
        self._objective = objective
        self._epoch = 0
        self.members = [trainable]

    def step(self) -> dict[str, float]:
        metrics = parse_metrics(self._trainable.step(), "step")
        self._epoch += 1
        has_diverged = not math.isfinite(metrics.get(self._objective, 0))
        return {REFIT_OBJECTIVE: math.nan if has_diverged else self._epoch} | _add_refit_prefix(metrics)

    def save(self, directory: Path) -> None:
        self._trainable.save(directory)
        (directory / self.EPOCH_FILE).write_text(str(self._epoch))

    def load(self, directory: Path) -> None:
        self._trainable.load(directory)
        self._epoch = int((directory / self.EPOCH_FILE).read_text())

    def export(self, directory: Path) -> None:
        self._trainable.export(directory)

    def gpu_share(self) -> float:
        return self._trainable.gpu_share()


def list_members(trainable: Any) -> list[Any]:
    """Return the trainables inside an adapter of this module, or else `trainable` itself."""
    return trainable.members if isinstance(trainable, CrossValidation | Refit) else [trainable]


def _create_subdirectory(directory: Path, fold: int | None) -> Path:
    if fold is None:
        return directory
    subdirectory = get_fold_directory(directory, fold)
    subdirectory.mkdir(parents=True, exist_ok=True)
    return subdirectory


def _average_metrics(results: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Omit a metric that some fold lacks: its mean would not be comparable between trials."""
    names = [name for name in results[0] if all(name in result for result in results)]
    return {name: sum(result[name] for result in results) / len(results) for name in names}


def _add_refit_prefix(metrics: Mapping[str, float]) -> dict[str, float]:
    return {REFIT_PREFIX + name: value for name, value in metrics.items()}
