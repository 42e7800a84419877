"""The test scores of the models that `confirm` trained for a registered model's configuration."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from searchlab.errors import UserError
from searchlab.models.confirmation import read_confirmation
from searchlab.registry.client import RegisteredModel
from searchlab.registry.evaluation_log import MeanStd, SeedScores
from searchlab.registry.manifest import ModelManifest
from searchlab.store import Dataset
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import open_sweep
from searchlab.study.trial import Trial
from searchlab.tasks import get_task
from searchlab.trainable.values import are_values_equal
from searchlab.workspace import get_workspace_directory


@dataclass(frozen=True)
class _SeedModel(RegisteredModel):
    """Has the registered model's data and checks, and another run's weights."""

    load_run: Callable[[str], Any]

    def load_model(self, device: str = "cpu") -> Any:
        return self.load_run(device)


def score_confirmed_seeds(
    registered: RegisteredModel, dataset: Dataset, note: Callable[[str], None]
) -> SeedScores | None:
    """Return None if the configuration was not confirmed. If its runs cannot be scored, also tell `note` why."""
    try:
        retraining = _open_retraining(registered.manifest)
        trials = retraining.trials if retraining else []
        runs = [trial for trial in trials if are_values_equal(trial.params, registered.manifest.params)]
        if not retraining or not runs:
            return None
        note(f"Scoring the {len(runs)} confirmed seeds of {registered}")
        return _score_runs(registered, dataset, retraining, runs)
    except UserError as error:
        note(f"There is no mean over the confirmed seeds: {error}")
        return None


def get_kept_retraining_path(sweep_id: str) -> Path:
    """Return the directory in which `searchlab delete` keeps the confirmed seeds of a sweep that has a model."""
    return get_workspace_directory() / "models" / "seeds" / sweep_id


def _open_retraining(manifest: ModelManifest) -> Sweep | None:
    """The sweep may have been confirmed after the model was promoted."""
    if get_kept_retraining_path(manifest.sweep_id).exists():
        return Sweep(get_kept_retraining_path(manifest.sweep_id))
    try:
        sweep = open_sweep(manifest.sweep)
        if sweep.id != manifest.sweep_id:
            raise UserError(f"sweep {manifest.sweep} is no longer the one that trained this model.")
    except UserError:
        if manifest.confirmed:
            raise
        return None
    confirmation = read_confirmation(sweep)
    return Sweep(sweep.path / confirmation.directory) if confirmation else None


def _score_runs(registered: RegisteredModel, dataset: Dataset, retraining: Sweep, runs: Sequence[Trial]) -> SeedScores:
    finished_runs = [run for run in runs if run.succeeded]
    if len(finished_runs) < 2:
        raise UserError("fewer than two of them finished.")
    if not all(run in retraining.finalists for run in finished_runs):  # Those that remain would be the best ones.
        raise UserError("`confirm` did not keep all of their checkpoints.")
    code_change = retraining.source.describe_installed_change()
    if code_change:
        raise UserError(f"{code_change}.")
    folds: Sequence[int | None] = [None]
    unit = "one model that trained on the train split"
    if retraining.fold_count and retraining.load_ensemble(finished_runs[0]) is not None:
        unit = f"the ensemble of its {retraining.fold_count} fold models"
    elif retraining.fold_count:
        folds = retraining.folds
        unit = f"its {retraining.fold_count} fold models, scored separately and averaged"
    run_scores = []
    for run in finished_runs:
        models = [
            _SeedModel(**vars(registered), load_run=partial(retraining.load_trial, run, fold=fold)) for fold in folds
        ]
        results = [get_task(registered.manifest.task).score_model(model, dataset, lambda _: None) for model in models]
        by_name = _group_by_name(list(map(list_summary_scores, results)))
        run_scores.append({name: statistics.fmean(values) for name, values in by_name.items()})
    return SeedScores(
        seeds=[run.seed for run in finished_runs],
        failed_count=len(runs) - len(finished_runs),
        unit=unit,
        scores={
            name: MeanStd(statistics.fmean(values), statistics.stdev(values), values)
            for name, values in _group_by_name(run_scores).items()
        },
    )


def _group_by_name(scores: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """Omit a score that is undefined for any model."""
    return {name: [each[name] for each in scores] for name in scores[0] if all(name in each for each in scores)}


def list_summary_scores(scores: Mapping[str, Any]) -> dict[str, float]:
    """Flatten the result of `Task.score_model` to the model's scores over the whole split."""
    summary = {}
    for section, values in scores.items():
        if isinstance(values, dict) and section != "baseline":
            for name, value in values.items():
                number = value.get("mean") if isinstance(value, dict) else value
                if isinstance(number, int | float):
                    summary[name if section == "metrics" else f"{section}/{name}"] = number
    return summary
