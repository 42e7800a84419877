"""Creating MLflow clients, and the workspace's embedded database."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from searchlab.tracking.database import ARTIFACT_DIRECTORY, DATABASE_FILE, prepare_database
from searchlab.trainable.mlflow_redirect import ORIGINAL_URI_VARIABLE
from searchlab.workspace import get_workspace_directory

if TYPE_CHECKING:
    from mlflow import MlflowClient

NO_RETRY_TIMEOUT_SECONDS = 15


def get_tracking_uri() -> str:
    """Return the workspace's MLflow, also while the calls of a user's code are redirected."""
    return os.environ.get(ORIGINAL_URI_VARIABLE, os.environ.get("MLFLOW_TRACKING_URI")) or get_embedded_uri()


def get_embedded_uri() -> str:
    return f"sqlite:///{get_workspace_directory() / DATABASE_FILE}"


def get_artifact_root_uri() -> str:
    return (get_workspace_directory() / ARTIFACT_DIRECTORY).as_uri()


def is_server_uri(uri: str) -> bool:
    return uri.startswith(("http:", "https:", "databricks"))


def redact_uri(uri: str) -> str:
    """Remove the user name, password and token from a URI, or from a message that contains one."""
    without_user = re.sub(r"://[^/\s:]*(:\S*)?@", "://", uri)
    return re.sub(r"(?i)([?&](password|token)=)[^&\s]*", r"\1***", without_user)


@contextlib.contextmanager
def limit_retries(retry_count: int = 0) -> Iterator[None]:
    """Limit the retries of HTTP requests in the block, unless the user's own variables do.

    MLflow's default retries take minutes, and can create duplicate runs. With none, a request also times out early.
    """
    variables = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": str(retry_count)}
    if not retry_count:
        variables["MLFLOW_HTTP_REQUEST_TIMEOUT"] = str(NO_RETRY_TIMEOUT_SECONDS)
    added_variables = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added_variables)
    try:
        yield
    finally:
        for name in added_variables:
            os.environ.pop(name, None)


def iterate_pages(search: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Yield the results of every page of one of MlflowClient's `search_` methods."""
    page = search(*args, **kwargs)
    yield from page
    while page.token:
        page = search(*args, page_token=page.token, **kwargs)
        yield from page


def create_client(uri: str | None = None) -> "MlflowClient":
    """Call this before importing MLflow, which reads its environment variables on import."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # URLs would corrupt --json and expose passwords
    from mlflow import MlflowClient
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    for library in ("mlflow", "alembic"):
        logging.getLogger(library).setLevel(logging.WARNING)
    uri = uri or get_tracking_uri()
    workspace = get_workspace_directory()
    if Path(uri.removeprefix("sqlite:///")).resolve() == (workspace / DATABASE_FILE).resolve():
        prepare_database(workspace)
    _artifact_repos_cache.clear()  # it is keyed by run id, which a workspace shares with its copies
    return MlflowClient(uri, uri)


def get_or_create_experiment(client: "MlflowClient", name: str, tags: dict[str, str] | None = None) -> str:
    """Return the id of the experiment `name`, restoring it if it was deleted. `tags` apply only to a new one.

    Without a server, its artifacts go in the workspace, not the current directory.
    """
    from mlflow.exceptions import MlflowException

    experiment = client.get_experiment_by_name(name)
    if not experiment:
        location = None if is_server_uri(client.tracking_uri) else get_artifact_root_uri()
        try:
            return client.create_experiment(name, location, tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        experiment = client.get_experiment_by_name(name)  # another process was first
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def open_artifact_repository(client: "MlflowClient", uri: str) -> Any:
    """MlflowClient cannot delete an artifact, or write one by its URI."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(uri, client.tracking_uri)
