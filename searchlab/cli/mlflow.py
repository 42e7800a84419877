"""The `ui` and `sync` commands."""

import contextlib
import signal
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from searchlab.cli.output import JsonFlag, SweepArgument, get_console, print_json, print_message
from searchlab.errors import Failure, UserError
from searchlab.workspace import get_workspace_directory

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

DEFAULT_PORT = 5000
POLL_INTERVAL_SECONDS = 0.2
MIRROR_TIMEOUT_SECONDS = 60.0


def serve_ui(
    sweep: SweepArgument = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="On loopback.", show_default=f"a running UI's, else {DEFAULT_PORT}"),
    ] = None,
) -> None:
    """Serve the MLflow UI on this workspace, and print a link to a sweep's trials."""
    from searchlab.tracking import ui_server
    from searchlab.tracking.client import create_client, get_tracking_uri, is_server_uri, redact_uri
    from searchlab.tracking.views import build_trials_fragment

    opened_sweep = _open_sweep_if_any(sweep)
    uri = get_tracking_uri()
    if is_server_uri(uri):
        server_url = redact_uri(uri).rstrip("/")
        get_console().print(f"This workspace logs to a server. Its UI is at {server_url}")
        _print_trials_link(opened_sweep, lambda experiment_id: f"{server_url}/{build_trials_fragment(experiment_id)}")
        return
    served_ports = ui_server.list_served_ports()
    port = port or next(iter(served_ports), DEFAULT_PORT)
    server_url = f"http://{ui_server.HOST}:{port}"

    def build_url(experiment_id: str) -> str:
        return f"{server_url}{ui_server.TRIALS_ROUTE}/{experiment_id}"

    if port in served_ports:
        print_message(f"The UI is already at {server_url}")
        _print_trials_link(opened_sweep, build_url)
        return
    try:
        socket.create_server((ui_server.HOST, port)).close()
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
    create_client()  # prepares the database
    log_path = get_workspace_directory() / "ui.log"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print_message(f"Starting MLflow. Its log is {log_path}")
    with ui_server.lock_port(port), ui_server.start_server(uri, port, log_path) as process:
        try:
            while process.poll() is None and not ui_server.is_listening(port):
                time.sleep(POLL_INTERVAL_SECONDS)
            if process.poll() is None:
                print_message(f"The UI is at {server_url} . Ctrl-C stops it.")
                _print_trials_link(opened_sweep, build_url)
            process.wait()
        finally:
            process.terminate()
            process.wait()
    raise Failure(f"The MLflow server exited with code {process.returncode}. See {log_path}.")


def _open_sweep_if_any(name: str | None) -> "Sweep | None":
    from searchlab.study.sweep_directory import open_sweep

    try:
        return open_sweep(name)
    except UserError:
        if name:
            raise
        return None


def _print_trials_link(sweep: "Sweep | None", build_url: Callable[[str], str]) -> None:
    from searchlab.tracking.client import limit_retries, redact_uri

    if not sweep:
        return
    try:
        with limit_retries():
            print_message(f"The trials of {sweep.name}, best first: {build_url(_prepare_experiment(sweep))}")
    except Exception as error:  # each tracking store has its own exception types
        print_message(f"There is no link to sweep {sweep.name}: {redact_uri(str(error))}")


def _prepare_experiment(sweep: "Sweep") -> str:
    """Return the id of the sweep's experiment. Wait for a running sweep's mirror to create it, or else create it."""
    from searchlab.tracking.client import create_client
    from searchlab.tracking.process import sync_sweep
    from searchlab.tracking.views import save_views

    client = create_client()  # must precede any import of MLflow
    from mlflow.exceptions import MlflowException

    deadline = time.monotonic() + MIRROR_TIMEOUT_SECONDS
    while sweep.state == "running" and not sweep.read_run_ids() and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_SECONDS)
    sweep.read_journal()
    with contextlib.suppress(KeyError, MlflowException):
        parent = client.get_run(sweep.read_run_ids()["parent"]).info
        save_views(client, sweep, parent.experiment_id, parent.run_id)  # in format 1, sweeps could share an experiment
        return parent.experiment_id
    if sweep.state == "running":
        raise Failure("its mirror has not reached MLflow yet. Run this again later.")
    return client.get_run(sync_sweep(sweep).parent_run_id).info.experiment_id


def sync_mlflow(
    sweep: SweepArgument = None,
    to: Annotated[str | None, typer.Option(help="Another MLflow's URI.", show_default="this workspace's")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Update MLflow from a sweep's journal, or copy the sweep to another server."""
    from searchlab.registry.annotations import annotate_sweep_models
    from searchlab.study.sweep_directory import open_sweep
    from searchlab.tracking.client import create_client, get_tracking_uri, limit_retries, redact_uri
    from searchlab.tracking.process import sync_nested_sweeps, sync_sweep

    opened_sweep = open_sweep(sweep)
    name = opened_sweep.name
    trial_count = len(opened_sweep.trials)
    uri = redact_uri(to or get_tracking_uri())
    if opened_sweep.state == "running":
        raise UserError(f"Sweep {name} is running, and updates MLflow itself. Sync it once it has stopped.")
    try:
        with limit_retries():
            run_id = sync_sweep(opened_sweep, to).parent_run_id
            sync_nested_sweeps(opened_sweep, to)
            annotate_sweep_models(create_client(to), opened_sweep)
    except Exception as error:
        reason = redact_uri(str(error))
        raise Failure(f"Cannot sync the sweep to MLflow at {uri}: {reason}\nNothing is lost; run this again.") from None
    if as_json:
        print_json({"name": name, "uri": uri, "run_id": run_id, "trials": trial_count})
    else:
        get_console().print(f"MLflow at {uri} contains sweep {name} and its {trial_count} trials.")
