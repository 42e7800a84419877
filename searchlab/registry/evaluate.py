"""Evaluate a registered model: the only code path that reads a test split. This module imports no NumPy."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from searchlab.errors import UserError
from searchlab.registry import evaluation_log
from searchlab.registry.client import fetch_model
from searchlab.registry.evaluation_log import EvaluationRecord
from searchlab.registry.manifest import build_labels
from searchlab.tasks import get_task
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls


@dataclass(frozen=True)
class Evaluation:
    record: EvaluationRecord
    earlier: list[EvaluationRecord]
    """Any model's evaluations on the same test data, oldest first."""


def evaluate(model: str, *, data: str | None = None, note: Callable[[str], None] = lambda message: None) -> Evaluation:
    """Score a registered model on the test split of its own dataset, or of `data`, and log the evaluation.

    The confirmed seeds of its configuration are scored too, as part of the same evaluation.
    """
    from searchlab.registry.annotations import annotate_models
    from searchlab.registry.seed_scores import score_confirmed_seeds
    from searchlab.store import Store

    registered = fetch_model(model)
    manifest = registered.manifest
    if not manifest.exported or not manifest.data:
        reason = "was trained on no dataset of the store" if manifest.exported else "is a checkpoint with no `Model`"
        raise UserError(f"Model {registered} {reason}, so searchlab cannot score it on a test split.")
    dataset = Store().open(data or manifest.data.name)
    if not data and dataset.fingerprint != manifest.data.fingerprint:
        raise UserError(
            f"Dataset {dataset.name} is no longer the one that model {registered} was trained on. "
            f"Ingest that one again, or test on the current one with --data {dataset.name}."
        )
    groups = evaluation_log.identify_test_groups(dataset)
    if not groups:
        raise UserError(
            f"Dataset {dataset.name} has no test split. Ingest data that the model has not seen with a --split that "
            "marks it `test`, and pass that dataset as --data."
        )
    if manifest.warm_start_data and dataset.fingerprint != manifest.data.fingerprint:  # The sweep checked its own.
        manifest.warm_start_data.check_data_leakage(f"the warm start of model {registered}", dataset)
    with discard_mlflow_calls():
        scores = get_task(manifest.task).score_model(registered, dataset, note)
        seed_scores = score_confirmed_seeds(registered, dataset, note)
    is_synthetic = manifest.data.synthetic or dataset.description.synthetic
    record = EvaluationRecord(
        time=time.time(),
        model=str(registered),
        sweep_id=manifest.sweep_id,
        data=dataset.name,
        fingerprint=dataset.fingerprint,
        labels=build_labels(is_synthetic=is_synthetic, is_offline=manifest.offline),
        groups=groups,
        classes=list(dataset.description.classes),
        scores=scores,
        task=manifest.task,
        seeds=seed_scores,
        origin=manifest.describe_origin(),
    )
    evaluation_log.save_evaluation(record)
    earlier = [
        other
        for other in evaluation_log.read_evaluations()
        if other.time < record.time and other.shares_groups(record.groups, record.classes)
    ]
    annotate_models([record.model, *(other.model for other in earlier)], manifest.sweep, note)
    return Evaluation(record, earlier)
