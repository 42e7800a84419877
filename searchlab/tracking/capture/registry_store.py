"""The model registry of a user's code. It reads the workspace's registry, in which only `promote` registers models."""

import logging
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.store.model_registry.abstract_store import AbstractStore
from mlflow.utils.time import get_current_time_millis

from searchlab.tracking.capture.upstream import get_upstream_client, resolve_artifact_uri

LOCAL_VERSION = "1000000000"
"""Higher than any version in the workspace's registry."""

logger = logging.getLogger("searchlab")


class CaptureRegistryStore(AbstractStore):
    """The methods that change a registry are inherited, and do nothing. A trial can still load what it registered."""

    def __init__(self) -> None:
        super().__init__()
        self._versions: dict[str, ModelVersion] = {}
        """The latest that this process registered, by name."""
        self._aliases: set[tuple[str, str]] = set()

    def create_registered_model(self, name: str, *args: Any) -> RegisteredModel:
        return RegisteredModel(name)

    def create_model_version(self, name: str, source: str, run_id: Any, *args: Any, **kwargs: Any) -> ModelVersion:
        logger.warning("A trial does not add versions to the model %s. `searchlab promote` registers the winner.", name)
        self._versions[name] = ModelVersion(
            name, LOCAL_VERSION, get_current_time_millis(), source=source, run_id=run_id
        )
        return self._versions[name]

    def set_registered_model_alias(self, name: str, alias: str, version: str) -> None:
        if str(version) == LOCAL_VERSION:
            self._aliases.add((name, alias))

    def get_registered_model(self, name: str) -> RegisteredModel:
        return RegisteredModel(name) if name in self._versions else get_upstream_client().get_registered_model(name)

    def get_latest_versions(self, name: str, stages: Any = None) -> list[ModelVersion]:
        if name in self._versions and not stages:
            return [self._versions[name]]
        return get_upstream_client()._get_registry_client().get_latest_versions(name, stages)

    def get_model_version(self, name: str, version: str) -> ModelVersion:
        if str(version) == LOCAL_VERSION:
            return self._versions[name]
        return get_upstream_client().get_model_version(name, version)

    def get_model_version_by_alias(self, name: str, alias: str) -> ModelVersion:
        if (name, alias) in self._aliases:
            return self._versions[name]
        return get_upstream_client().get_model_version_by_alias(name, alias)

    def get_model_version_download_uri(self, name: str, version: str) -> str:
        if str(version) == LOCAL_VERSION:
            return self._versions[name].source
        return resolve_artifact_uri(get_upstream_client().get_model_version_download_uri(name, version))

    def search_registered_models(self, *args: Any, **kwargs: Any) -> Any:
        return get_upstream_client().search_registered_models(*args, **kwargs)

    def search_model_versions(self, *args: Any, **kwargs: Any) -> Any:
        return get_upstream_client().search_model_versions(*args, **kwargs)
