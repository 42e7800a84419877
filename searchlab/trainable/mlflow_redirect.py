"""Redirect the MLflow calls of a user's code to the store in `tracking/capture/`. Nothing here imports MLflow."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CAPTURE_URI = "searchlab://trial"
"""The scheme is an MLflow plugin: see the entry points in pyproject.toml."""
DIRECTORY_VARIABLE = "SEARCHLAB_MLFLOW_DIRECTORY"
ORIGINAL_URI_VARIABLE = "SEARCHLAB_MLFLOW_ORIGINAL_URI"
SELECTION_VARIABLES = (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_EXPERIMENT_NAME",
    "MLFLOW_RUN_ID",
)
FLUENT_MODULE = "mlflow.tracking.fluent"
TRACKING_MODULE = "mlflow.tracking._tracking_service.utils"
SELECTION_GLOBALS = {
    FLUENT_MODULE: "_active_experiment_id",
    TRACKING_MODULE: "_tracking_uri",
    "mlflow.tracking._model_registry.utils": "_registry_uri",
}

_runs_started_at_import: list[Any] = []


def start_import_capture(directory: Path) -> None:
    """Record this process's MLflow calls in `directory`. Call it in a template, before importing the user's code."""
    _select_capture_store()
    os.environ[DIRECTORY_VARIABLE] = str(directory)


def start_trial_capture(directory: Path) -> None:
    """In a fork of the template, record calls in `directory`, after a copy of those that were made at import."""
    with contextlib.suppress(FileNotFoundError):  # the first call creates the directory
        shutil.copytree(os.environ[DIRECTORY_VARIABLE], directory, copy_function=shutil.copyfile, dirs_exist_ok=True)
    os.environ[DIRECTORY_VARIABLE] = str(directory)
    if FLUENT_MODULE in sys.modules:
        sys.modules[TRACKING_MODULE]._artifact_repos_cache.clear()
        # MLflow empties its stack of active runs in a forked process.
        stacks = sys.modules[FLUENT_MODULE]._active_run_stack.get_all_thread_values()
        _runs_started_at_import[:] = stacks.get(threading.get_ident(), [])
        reset_active_runs()


def reset_active_runs() -> None:
    """Call this before each construction of a trainable, whose `start_run` fails if an earlier one is still active."""
    _swap_active_runs(list(_runs_started_at_import))


@contextlib.contextmanager
def discard_mlflow_calls() -> Iterator[None]:
    """Outside a trial, discard the block's MLflow calls, and undo its choice of server, run and autologging."""
    if DIRECTORY_VARIABLE in os.environ:
        yield
        return
    variables = {name: os.environ.get(name) for name in (*SELECTION_VARIABLES, ORIGINAL_URI_VARIABLE)}
    module_globals = _swap_globals({})
    active_runs = _swap_active_runs([])
    integrations = set(_get_enabled_integrations())
    _select_capture_store()
    try:
        yield
    finally:
        _disable_autologging(keep=integrations)
        _swap_active_runs(active_runs)
        _swap_globals(module_globals)
        for name, value in variables.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def _select_capture_store() -> None:
    os.environ.setdefault(ORIGINAL_URI_VARIABLE, os.environ.get("MLFLOW_TRACKING_URI", ""))
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    for name in SELECTION_VARIABLES:
        os.environ.pop(name, None)
    os.environ["MLFLOW_TRACKING_URI"] = CAPTURE_URI


def _swap_globals(values: dict[str, Any]) -> dict[str, Any]:
    """Set SELECTION_GLOBALS to `values`, which are keyed by module and default to None. Return the previous ones."""
    previous = {}
    for module, name in SELECTION_GLOBALS.items():
        if module in sys.modules:
            previous[module] = getattr(sys.modules[module], name)
            setattr(sys.modules[module], name, values.get(module))
    return previous


def _swap_active_runs(runs: list[Any]) -> list[Any]:
    if FLUENT_MODULE not in sys.modules:
        return []
    stack = sys.modules[FLUENT_MODULE]._active_run_stack
    previous = stack.get()
    stack.set(runs)
    return previous


def _get_enabled_integrations() -> dict[str, dict[str, Any]]:
    """Return the settings of each library's autologging. The key of `mlflow.autolog` itself is "mlflow"."""
    module = sys.modules.get("mlflow.utils.autologging_utils")
    integrations = module.AUTOLOGGING_INTEGRATIONS if module else {}
    return {name: settings for name, settings in integrations.items() if not settings.get("disable")}


def _disable_autologging(keep: set[str]) -> None:
    for name, settings in _get_enabled_integrations().items():
        if name == "mlflow" and name not in keep:
            sys.modules["mlflow"].autolog(disable=True)  # also for the libraries that are imported later
        elif name not in keep:
            settings["disable"] = True
