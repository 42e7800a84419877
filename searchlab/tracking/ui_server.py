"""The MLflow server of `searchlab ui`: MLflow's own application, and one page that opens a sweep's trials."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from searchlab.tracking.client import get_artifact_root_uri
from searchlab.workspace import get_workspace_directory

HOST = "127.0.0.1"
TRIALS_ROUTE = "/trials"


def create_app() -> Any:
    """The entry point for `mlflow server --app-name searchlab`."""
    from mlflow.server import app
    from mlflow.server.fastapi_app import create_fastapi_app

    page = Path(__file__).with_name("open_trials.html").read_text()
    app.add_url_rule(f"{TRIALS_ROUTE}/<int:experiment_id>", "open_trials", lambda experiment_id: page)
    return create_fastapi_app(app)


def start_server(uri: str, port: int, log_path: Path) -> subprocess.Popen[bytes]:
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts", "--app-name", "searchlab"]
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an option, because it may contain a password
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": get_artifact_root_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",  # the default is fetched from GitHub
    }
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("w") as log:  # on the terminal, the output would hide the link and show a traceback on Ctrl-C
        return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


def lock_port(port: int) -> FileLock:
    """The lock is held while this workspace's UI is served on `port`."""
    return FileLock(get_workspace_directory() / f".ui-{port}.lock")


def list_served_ports() -> list[int]:
    ports = []
    for path in get_workspace_directory().glob(".ui-*.lock"):
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            ports.append(int(path.stem.removeprefix(".ui-")))
    return sorted(ports)


def is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((HOST, port)) == 0
