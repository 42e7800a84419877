"""`log_metrics` and `get_context`, for a function, a command's process, and any thread or process that they start."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from searchlab.trainable.epochs_observer import observe_epochs
from searchlab.trainable.folds import create_fold_context, create_refit_context
from searchlab.trainable.protocol import Context
from searchlab.trial_channel import find_trial, is_first_rank, send_request

contexts: dict[str, Context] = {}
"""By the path of the trial's socket."""


def log_metrics(metrics: Mapping[str, Any]) -> None:
    """Report numbers by name. A call that holds the objective ends an epoch; other calls are merged into one.

    Raise SystemExit if the trial has been stopped. Do nothing outside a sweep, or in a rank other than 0.
    """
    if not isinstance(metrics, Mapping):
        raise TypeError(f'`metrics` must be a dict such as {{"val/loss": 0.3}}, not {metrics!r:.100}.')
    if find_trial() and is_first_rank():
        send_report(metrics, "call")


def get_context() -> Context:
    """Return the running trial's Context. Outside a sweep, return a default one."""
    trial = find_trial()
    if not trial:
        return Context()
    if trial["socket"] not in contexts:
        contexts[trial["socket"]] = _load_context(trial)
    return observe_epochs(contexts[trial["socket"]], lambda: _create_marker(get_epochs_marker(trial["socket"])))


def get_epochs_marker(socket_path: str | Path) -> Path:
    """Return the file that exists once any process of a program has read `context.epochs`."""
    return Path(f"{socket_path}.epochs")


def _create_marker(path: Path) -> None:
    with contextlib.suppress(OSError):  # The trial has been closed.
        path.touch()


def send_report(metrics: Mapping[str, Any], origin: str) -> None:
    if not send_request({"metrics": select_numbers(metrics), "origin": origin}):
        raise SystemExit(0)


def select_numbers(metrics: Mapping[Any, Any]) -> dict[str, float]:
    """Convert scalars, such as tensors, to floats, and omit other values. Nested names are joined with a slash."""
    numbers: dict[str, float] = {}
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            numbers |= {f"{name}/{key}": number for key, number in select_numbers(value).items()}
        else:
            with contextlib.suppress(TypeError, ValueError, RuntimeError, OverflowError):
                numbers[str(name)] = float(value.item() if hasattr(value, "item") else value)
    return numbers


def _load_context(trial: Mapping[str, Any]) -> Context:
    context = Context(**trial["context"] | {"trial_directory": Path(trial["context"]["trial_directory"])})
    if not trial["dataset"]:
        return context
    from searchlab.store import load_dataset

    dataset = load_dataset(Path(trial["dataset"]))
    if context.fold is not None and context.fold_count:
        return create_fold_context(context, dataset, context.fold, context.fold_count)
    return create_refit_context(context, dataset) if trial["is_refit"] else replace(context, data=dataset.for_trials())
