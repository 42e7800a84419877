"""A model version's files in MLflow: store them as a logged model, and fetch and verify them."""

import hashlib
import logging
import shutil
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urlparse
from urllib.request import url2pathname

from searchlab.errors import UserError
from searchlab.filesystem import create_directory_once
from searchlab.registry.manifest import CorruptModelError
from searchlab.registry.package import verify_package, write_checksums
from searchlab.registry.pyfunc_loader import CHECKSUMS_FILE
from searchlab.tracking.client import get_or_create_experiment, redact_uri
from searchlab.workspace import get_workspace_directory

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel
    from mlflow.entities.model_registry import ModelVersion

EXPERIMENT_NAME = "searchlab models"
"""No sweep can have this name. In a sweep's experiment, a registered model would stop `mlflow gc` from purging it."""
BACKUP_TAG = "backup_model_id"

logger = logging.getLogger("searchlab")


def create_logged_model(client: "MlflowClient", name: str, run_id: str | None) -> "LoggedModel":
    """On a server with authentication, only the user who created an experiment can write to it by default."""
    from mlflow.exceptions import MlflowException

    model_name = name.replace(".", "_")  # MLflow rejects a dot here
    try:
        return client.create_logged_model(get_or_create_experiment(client, EXPERIMENT_NAME), model_name, run_id)
    except MlflowException as error:
        if error.get_http_status_code() != HTTPStatus.FORBIDDEN:
            raise
    return client.create_logged_model(
        get_or_create_experiment(client, f"{EXPERIMENT_NAME}: {name}"), model_name, run_id
    )


def upload_package(client: "MlflowClient", model: "LoggedModel", package: Path) -> None:
    write_checksums(package)
    client.log_model_artifacts(model.model_id, str(package))
    client.finalize_logged_model(model.model_id, "READY")


def fetch_package(client: "MlflowClient", version: "ModelVersion") -> Path:
    """Return a verified local directory with the version's files, or raise CorruptModelError."""
    from mlflow.exceptions import MlflowException

    if "code_version" not in version.tags:
        label = f"{version.name}/{version.version}"
        raise UserError(f"Model {label} was not registered by `searchlab promote`. Name one that was.")
    if BACKUP_TAG in version.tags:
        with suppress(CorruptModelError, MlflowException):
            return _fetch_directory(client, client.get_logged_model(version.tags[BACKUP_TAG]).artifact_location)
    path = _fetch_directory(client, version.source)
    if not (path / CHECKSUMS_FILE).exists():
        _back_up_run_artifact(client, version)
    return path


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _back_up_run_artifact(client: "MlflowClient", version: "ModelVersion") -> None:
    """Copy a package of format 1, which `mlflow gc` deletes with its run. MLflow cannot change a version's source."""
    try:
        model = create_logged_model(client, version.name, version.run_id)
        with TemporaryDirectory() as temp_directory:
            _download_directory(client, version.source, Path(temp_directory))
            upload_package(client, model, Path(temp_directory))
        client.set_model_version_tag(version.name, version.version, BACKUP_TAG, model.model_id)
    except Exception as error:  # a read-only registry must still serve the model
        logger.warning(
            "Cannot back up model %s/%s, whose files `mlflow gc` deletes with its run: %s",
            version.name,
            version.version,
            redact_uri(str(error)),
        )


def _fetch_directory(client: "MlflowClient", uri: str) -> Path:
    """Use a local directory in place. Download a remote one once, and again if the cached copy is corrupt."""
    parsed_uri = urlparse(uri)
    if parsed_uri.scheme in ("", "file"):
        path = Path(url2pathname(parsed_uri.path) if parsed_uri.scheme else uri)
    else:
        path = get_workspace_directory() / "models" / hash_text(uri)
        if path.exists():
            with suppress(CorruptModelError):
                return verify_package(path)
            shutil.rmtree(path, ignore_errors=True)
        create_directory_once(path, partial(_download_directory, client, uri))
    return verify_package(path)


def _download_directory(client: "MlflowClient", uri: str, directory: Path) -> None:
    from mlflow.artifacts import download_artifacts

    # With the trailing slash, the files go directly into `directory`.
    download_artifacts(f"{uri}/", dst_path=str(directory), tracking_uri=client.tracking_uri)
