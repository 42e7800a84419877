"""Access to the workspace's MLflow, for a trial that reads what it did not log itself, such as a pretrained model."""

import functools

from mlflow import MlflowClient
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

from searchlab.tracking.client import create_client, get_tracking_uri

_create_client_once = functools.cache(create_client)


def get_upstream_client() -> MlflowClient:
    return _create_client_once(get_tracking_uri())


def resolve_artifact_uri(uri: str) -> str:
    """MLflow would resolve a server's artifacts relative to the trial's tracking URI."""
    if uri.startswith("mlflow-artifacts:"):
        return MlflowArtifactsRepository.resolve_uri(uri, get_tracking_uri())
    return uri
