"""MLflow's objects for the recorded runs and models, as the user's code sees them."""

import functools
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import entities
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME

from searchlab.tracking.capture.entities import Entity
from searchlab.tracking.capture.records import FILES_DIRECTORY
from searchlab.trainable.mlflow_redirect import DIRECTORY_VARIABLE

_get_discard_directory = functools.cache(TemporaryDirectory)


def get_directory() -> Path:
    """Read on every call, because a store that was created at import is used in each trial."""
    return Path(os.environ.get(DIRECTORY_VARIABLE) or _get_discard_directory().name)


def get_experiment_id() -> str:
    """`set_experiment` sets the variable, and `start_run(run_id)` requires the run to be in that experiment."""
    return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")


def build_run(run: Entity) -> entities.Run:
    info = entities.RunInfo(
        run_id=run.id,
        experiment_id=get_experiment_id(),
        user_id="",
        status=run.attributes.get("status", "RUNNING"),
        start_time=run.attributes.get("start_time", 0),
        end_time=run.attributes.get("end_time"),
        lifecycle_stage="active",
        artifact_uri=_get_artifact_uri(run),
        run_name=run.tags.get(MLFLOW_RUN_NAME) or run.id,
    )
    data = entities.RunData(
        [entities.Metric(**metric) for metric in run.latest_metrics.values()],
        [entities.Param(key, value) for key, value in run.params],
        [entities.RunTag(key, value) for key, value in run.tags.items() if value is not None],
    )
    return entities.Run(info, data, entities.RunInputs(run.build_datasets(), []), entities.RunOutputs([]))


def build_model(model: Entity) -> entities.LoggedModel:
    return entities.LoggedModel(
        experiment_id=get_experiment_id(),
        model_id=model.id,
        name=model.attributes.get("name"),
        artifact_location=_get_artifact_uri(model),
        creation_timestamp=model.attributes.get("start_time", 0),
        last_updated_timestamp=model.attributes.get("start_time", 0),
        model_type=model.attributes.get("type"),
        source_run_id=model.attributes.get("parent"),
        status=entities.LoggedModelStatus(model.attributes.get("status", "READY")),
        tags={key: value for key, value in model.tags.items() if value is not None},
        params=dict(model.params),
    )


def _get_artifact_uri(entity: Entity) -> str:
    return (get_directory() / FILES_DIRECTORY / entity.id).as_uri()
