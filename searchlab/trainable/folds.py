"""What a fold, or a refit, sees of a trial: its Context, its part of a checkpoint, and its metrics' names."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from searchlab.trainable.protocol import Context

if TYPE_CHECKING:
    from searchlab.store import Dataset

REFIT_PREFIX = "refit/"
"""Begins each metric of a refit, whose val split is training data."""
REFIT_OBJECTIVE = "refit_epoch"
"""The epoch's number, so that a refit keeps its last epoch as its best."""


@dataclass(frozen=True)
class RefitSettings:
    """From the sweep that chose the configuration."""

    schedule_epochs: int | None
    """`context.epochs`, so that a schedule repeats although the refit ends earlier."""
    objective: str


def get_fold_directory(directory: Path, fold: int) -> Path:
    return directory / f"fold-{fold}"


def get_fold_metric(metric: str, fold: int) -> str:
    """Return the name under which a trial records one fold's value of the objective `metric`."""
    return f"fold_{fold}/{metric}"


def create_fold_context(context: Context, dataset: "Dataset | None", fold: int, fold_count: int) -> Context:
    data = dataset.build_trial_data(*dataset.split_fold(fold, fold_count)) if dataset else None
    return replace(context, data=data, fold=fold, fold_count=fold_count)


def create_refit_context(context: Context, dataset: "Dataset | None") -> Context:
    return replace(context, data=dataset.build_trial_data(*dataset.split_refit()) if dataset else None)
