"""Promote a sweep's trial: package it, validate it, register it and make it the champion."""

import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

from searchlab.errors import Failure, UserError
from searchlab.execution.cross_validation import DataScheme
from searchlab.models.confirmation import Confirmation, read_confirmation
from searchlab.provenance.input_files import describe_changed_files
from searchlab.registry import bundle
from searchlab.registry.annotations import annotate_models
from searchlab.registry.champion import compare_with_champion, find_confirmed_score
from searchlab.registry.client import Champion, Registry, open_registry
from searchlab.registry.manifest import Method, ModelManifest, TrainingData
from searchlab.registry.model_card import render_model_card
from searchlab.registry.package import CARD_FILE, add_mlflow_files
from searchlab.registry.pyfunc_loader import SOURCES_FILE, WEIGHTS_DIRECTORY
from searchlab.registry.restore_check import TrialScores
from searchlab.registry.validation import ValidationProcess, ValidationRequest
from searchlab.selection.refit import find_refit, refit_winner
from searchlab.selection.winner import Winner, select_winner
from searchlab.store import Dataset
from searchlab.study.estimate import ScoreEstimate
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import open_sweep
from searchlab.study.trial import Trial
from searchlab.study.warm_start import read_warm_start_data
from searchlab.tasks import get_task
from searchlab.tracking.process import sync_sweep
from searchlab.trainable.folds import REFIT_PREFIX
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls
from searchlab.workspace import check_name, get_workspace_directory

MethodOption = Literal[Method, "single"]


@dataclass(frozen=True)
class Promotion:
    name: str
    version: int
    run_id: str
    replaced: int | None
    """The previous champion's version. It equals `version` if this model was already the champion."""
    manifest: ModelManifest


@dataclass(frozen=True)
class _Candidate:
    winner: Winner
    method: Method | None
    sweep: Sweep
    """The sweep that has the weights: the winner's, or its refit."""
    trial: Trial
    estimate: ScoreEstimate | None


def promote(
    sweep: Sweep | str | Path | None = None,
    *,
    model: str | None = None,
    trial: int | None = None,
    method: MethodOption | None = None,
    replace_champion: bool = False,
    address: str | None = None,
    progress: Callable[[Sweep], None] = lambda sweep: None,
    note: Callable[[str], None] = lambda message: None,
) -> Promotion:
    """Register a sweep's confirmed winner, or else its best trial, and make it the champion if it passes the checks.

    `model` defaults to the sweep's name. `replace_champion` skips the comparison with the champion, and no other
    check. If a check fails, raise UserError and leave the registry unchanged.

    `method` defaults to a finished refit. Failing that, with folds, it is their ensemble if they can be averaged, and
    otherwise a refit, which then trains first, with `address` and `progress`. Without folds it is `single`, the
    trial's own model.
    """
    sweep = open_sweep(sweep.path if isinstance(sweep, Sweep) else sweep)
    name = check_name(sweep.name if model is None else model, "model")
    if method not in (None, *get_args(MethodOption)):
        raise UserError(f"--method must be ensemble, refit or single, got {method!r}.")
    if sweep.refit:
        raise UserError(f"{sweep.path} holds a refit. Promote it with `searchlab promote {sweep.path.parent.parent}`.")
    if sweep.state == "running":
        raise UserError(f"Sweep {sweep.name} is still running. Promote once it has ended.")
    changes = describe_changed_files(sweep.inputs, sweep.locations)
    if changes:
        raise UserError(
            f"Sweep {sweep.name} cannot be promoted: {changes[0]}. Restore it, or sweep again with a new --name."
        )
    confirmation = read_confirmation(sweep)
    winner = select_winner(sweep, confirmation, trial)
    if confirmation and confirmation.stale:
        confirmation = None
    dataset = sweep.open_dataset()
    if dataset:
        dataset.verify_trial_files()
    sweep.source.load_spec().check_loadable()
    estimate = _estimate_score(sweep, winner, is_explicit=trial is not None)
    candidate = _Candidate(winner, _choose_method(sweep, winner, method), winner.sweep, winner.trial, estimate)
    if candidate.method == "refit":
        refit = refit_winner(sweep, winner, address, progress, note)
        candidate = replace(candidate, sweep=refit, trial=refit.get_winner())
    models_directory = get_workspace_directory() / "models"
    models_directory.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=models_directory, prefix=".draft") as temp_directory:
            package = Path(temp_directory)
            manifest = _write_package(package, sweep, candidate, confirmation, dataset, note)
            note(f"Checking {manifest.describe_origin()} in a fresh process")
            validation = ValidationProcess(package, _create_validation_request(candidate, dataset))
            with validation, open_registry() as registry:
                promotion = _register_package(
                    registry, name, package, candidate, confirmation, validation, sweep.space.inputs, replace_champion
                )
    except UserError as error:
        raise UserError(f"{error}\nNothing was promoted.") from None
    except OSError as error:
        raise Failure(f"Cannot store the model: {error}\nNothing was promoted.") from None
    annotate_models([f"{name}/{promotion.version}"], sweep.name, note)
    return promotion


def _choose_method(sweep: Sweep, winner: Winner, option: MethodOption | None) -> Method | None:
    if option == "refit" or (option is None and find_refit(sweep, winner)):
        return "refit"
    if not sweep.fold_count:
        if option == "ensemble":
            raise UserError(f"Sweep {sweep.name} has no folds, and so no ensemble. Set `folds`, or omit --method.")
        return None
    if option == "single":
        raise UserError(f"Sweep {sweep.name} has folds, and so no single model. Use --method ensemble or refit.")
    winner.sweep.fetch_checkpoint(winner.trial)  # raises a UserError if there is none
    if _can_average_folds(winner):
        return "ensemble"
    if option:
        raise UserError(f"The fold models of sweep {sweep.name} cannot be averaged. Use --method refit.")
    return "refit"


def _estimate_score(sweep: Sweep, winner: Winner, is_explicit: bool) -> ScoreEstimate | None:
    """The sweep's nested estimate describes its own selection, and not a trial that the user names."""
    if winner.trial.checkpoint_epoch is not winner.trial.best:  # Both estimates assume the best epoch's weights.
        return None
    if sweep.fold_count and (not is_explicit or winner.trial is sweep.best):
        return sweep.estimate
    return winner.sweep.estimate_score([winner.trial])


def _can_average_folds(winner: Winner) -> bool:
    try:
        with discard_mlflow_calls():
            return winner.sweep.load_ensemble(winner.trial) is not None
    except Exception:  # The Model is user code. The validation of the package reports its error.
        return True


def _write_package(
    package: Path,
    sweep: Sweep,
    candidate: _Candidate,
    confirmation: Confirmation | None,
    dataset: Dataset | None,
    note: Callable[[str], None],
) -> ModelManifest:
    """Write the weights, the code and a manifest without checks to the directory `package`."""
    winner = candidate.winner
    trial = winner.trial
    space = sweep.space
    weights_directory = package / WEIGHTS_DIRECTORY
    spec = sweep.source.load_spec()
    shutil.copytree(candidate.sweep.fetch_checkpoint(candidate.trial), weights_directory)
    epoch = trial.checkpoint_epoch
    assert epoch
    metrics = dict(trial.metrics if epoch is trial.best else epoch.metrics)
    mismatch = candidate.trial.describe_checkpoint_mismatch()
    refit_metrics = {}
    if candidate.method == "refit" and not mismatch:  # A program may have trained on until it saved.
        refit_metrics = {name.removeprefix(REFIT_PREFIX): value for name, value in candidate.trial.metrics.items()}
    elif candidate.method != "refit" and winner.is_retrained and space.assess is not False and spec.can_assess:
        note("Assessing the confirmed winner, which was not a finalist of the sweep")
        settings = spec.build_assessment_settings(space.assess)
        with TemporaryDirectory() as temp_directory, discard_mlflow_calls():
            context = replace(winner.sweep.create_context(trial, "cpu"), trial_directory=Path(temp_directory))
            metrics |= DataScheme(sweep.fold_count).assess_checkpoint(
                spec, weights_directory, settings, context, Path(temp_directory), dataset
            )
    assert trial.best and candidate.trial.checkpoint
    is_stopped = trial.state == "stopped"
    confirmed = None
    if not is_stopped and not trial.outdated_epochs:  # the confirmed runs trained for more epochs than such a trial
        confirmed = find_confirmed_score(confirmation, None if winner.is_retrained else trial.params)
    task = get_task(sweep.task_name)
    manifest = ModelManifest(
        task=sweep.task_name,
        task_class=f"{type(task).__module__}:{type(task).__name__}",
        sweep=sweep.name,
        sweep_id=sweep.id,
        trial=winner.search_trial_number,
        retrained=winner.is_retrained,
        checkpoint=candidate.trial.checkpoint,
        params=trial.params,
        seed=trial.seed,
        epoch=epoch.number,
        epochs=winner.sweep.get_context_epochs(trial),
        stopped_at=trial.epochs if is_stopped else None,
        metric=space.metric[0],
        mode=space.mode[0],
        metrics=_drop_non_finite(metrics),
        offline=not spec.is_program and task.is_offline(spec.config_fields.build_config(trial.params)),
        data=_summarize_dataset(dataset, candidate.method) if dataset else None,
        inputs=sweep.inputs,
        warm_start_data=read_warm_start_data(sweep),
        source=sweep.source,
        searchlab_version=sweep.version,
        exported=spec.can_export,
        confirmed=confirmed,
        folds=sweep.fold_count,
        method=candidate.method,
        refit_metrics=_drop_non_finite(refit_metrics),
        estimate=candidate.estimate,
    )
    manifest.write_file(package)
    if manifest.exported:
        bundle.write_sources(sweep.source, package / SOURCES_FILE)
    return manifest


def _drop_non_finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _summarize_dataset(dataset: Dataset, method: Method | None) -> TrainingData:
    train = dataset.get_digests("train")
    val = dataset.get_digests("val")
    return TrainingData(
        name=dataset.name,
        fingerprint=dataset.fingerprint,
        input_shape=dataset.input_shape,
        synthetic=dataset.description.synthetic,
        train=train | val if method else train,
        val={} if method else val,
        **dataset.get_input_metadata(),
    )


def _create_validation_request(candidate: _Candidate, dataset: Dataset | None) -> ValidationRequest:
    trial = candidate.trial
    assert trial.best
    refit = candidate.sweep.refit
    metric = REFIT_PREFIX + refit.objective if refit else candidate.sweep.space.metric[0]
    values = {epoch.number: epoch.metrics[metric] for epoch in trial.history if metric in epoch.metrics}
    expected = [values.get(number, math.nan) for number in (trial.best.number, trial.best.number + 1)]
    return ValidationRequest(
        dataset_path=dataset.path if dataset else None,
        trial_device="gpu" if candidate.sweep.resources.get("gpu") else "cpu",
        best_metrics=_drop_non_finite(trial.metrics) if trial.checkpoint_epoch is not trial.best else {},
        trial_scores=TrialScores(values.get(1, 0), list(filter(math.isfinite, expected))),
    )


def _register_package(
    registry: Registry,
    name: str,
    package: Path,
    candidate: _Candidate,
    confirmation: Confirmation | None,
    validation: ValidationProcess,
    inputs: Sequence[str],
    replace_champion: bool,
) -> Promotion:
    """Compare with the champion twice: first to fail without waiting for `validation`, then under the lock."""
    manifest = ModelManifest.read_file(package)
    champion = registry.find_champion(name)
    if champion and _is_same_model(champion.manifest, manifest):
        return _keep_champion(champion)
    assumed_causal = manifest.model_copy(update={"causal": True})
    compare_with_champion(assumed_causal, champion, confirmation, skip=replace_champion)
    if candidate.sweep.origin:  # its runs link to those
        sync_sweep(candidate.sweep.origin)
    sync_sweep(candidate.sweep)
    run_id = candidate.sweep.read_run_ids()[str(candidate.trial.number)]
    result = validation.wait_for_result(inputs)
    update = {
        "offline": manifest.offline or result.is_offline,
        "causal": result.is_causal and not manifest.offline,
        "uses_torch": "torch" in result.external_modules,
    }
    manifest = manifest.model_copy(update=update)
    best = candidate.trial.best
    if result.has_best_weights and best:
        manifest = manifest.model_copy(update={"epoch": best.number, "metrics": _drop_non_finite(best.metrics)})
    if manifest.exported:
        add_mlflow_files(package, bundle.pin_requirements(result.external_modules), result.signature)
    with registry.lock_model(name):
        champion = registry.find_champion(name)
        if champion and _is_same_model(champion.manifest, manifest):
            return _keep_champion(champion)
        comparison = compare_with_champion(manifest, champion, confirmation, skip=replace_champion)
        manifest = manifest.model_copy(update={"checks": [*result.checks, comparison]})
        manifest.write_file(package)
        (package / CARD_FILE).write_text(render_model_card(name, manifest), encoding="utf-8")
        replaced = champion.version if champion else None
        version = registry.register_version(name, package, run_id, replaced)
        registry.set_champion_alias(name, version, expected_version=replaced)
    return Promotion(name, version, run_id, replaced, manifest)


def _is_same_model(old: ModelManifest | None, new: ModelManifest) -> bool:
    if not old:
        return False
    return (old.sweep_id, old.checkpoint, old.confirmed) == (new.sweep_id, new.checkpoint, new.confirmed)


def _keep_champion(champion: Champion) -> Promotion:
    assert champion.manifest
    return Promotion(champion.name, champion.version, champion.run_id, champion.version, champion.manifest)
