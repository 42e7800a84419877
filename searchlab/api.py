"""The Python API for running sweeps. The CLI calls the same functions.

Each function imports what it needs, so that `check_space` does not load Optuna.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from searchlab.execution.detached import run_detached
from searchlab.space.document import SpaceDocument
from searchlab.space.parsing import parse_space
from searchlab.study.display import NotebookProgress
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import find_sweep_path, resolve_sweep_path

if TYPE_CHECKING:
    from searchlab.space.plan import Plan

SpaceLike = str | Path | Mapping[str, Any]
"""The path of a space file, the name of a shipped one, or a mapping with the same keys.

In a mapping, `trainable` and `model` may be the function or class itself.
"""


def check_space(space: SpaceLike, *, overrides: Mapping[str, Any] | None = None, address: str | None = None) -> "Plan":
    """Validate `space` against its trainable, its dataset and, unless `address` names a cluster, this machine."""
    from searchlab.execution.ray import is_local_address
    from searchlab.execution.resources import check_local_resources
    from searchlab.space.plan import create_plan

    document = _read_document(space, overrides)
    plan = create_plan(document, parse_space(document))
    if is_local_address(address):
        check_local_resources(plan)
    return plan


def run_sweep(
    space: SpaceLike,
    *,
    name: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    warm_start: Sweep | str | Path | None = None,
    address: str | None = None,
    progress: Callable[[Sweep], None] | None = None,
    on_stop: Callable[[Sweep], None] = lambda sweep: None,
    detach: bool = False,
) -> Sweep:
    """Run a sweep to its end, resuming it if it exists.

    `overrides` maps dotted keys of the space to values, as `--set` does. `address` is a Ray cluster's, and defaults
    to RAY_ADDRESS. `progress` is called a few times a second; by default, a notebook shows a table. `on_stop` is called
    once the sweep has finished or been interrupted, before the call waits for MLflow to catch up. Raise UserError for
    invalid input, and Failure if the sweep stops early or no trial succeeds.

    `warm_start` is an earlier sweep whose results guide the sampler. With `detach`, return once the sweep is training
    in a process of its own, which calls neither callback.
    """
    source = warm_start.path if isinstance(warm_start, Sweep) else warm_start
    warm_start_path = None if source is None else resolve_sweep_path(source)
    dataset_name = (overrides or {}).get("data")
    run = partial(_run_document, _read_document(space, overrides), name, dataset_name, warm_start_path, address)
    return run_detached(run) if detach else run(*_add_display(progress, on_stop))


def _run_document(
    document: SpaceDocument,
    name: str | Path | None,
    dataset_name: str | None,
    warm_start_path: Path | None,
    address: str | None,
    progress: Callable[[Sweep], None],
    on_stop: Callable[[Sweep], None],
) -> Sweep:
    from searchlab.execution.driver import execute_sweep
    from searchlab.space.plan import create_plan
    from searchlab.study.sweep_names import select_default_name

    parsed_space = parse_space(document)

    def create_plan_and_warn() -> "Plan":
        plan = replace(create_plan(document, parsed_space), warm_start=warm_start_path)
        for warning in plan.warnings:
            logging.getLogger("searchlab").warning(warning)
        return plan

    if name is None:
        name = select_default_name(document, dataset_name, lambda: create_plan(document, parsed_space).source)
    return execute_sweep(create_plan_and_warn, resolve_sweep_path(name), address, progress, on_stop)


def resume_sweep(
    sweep: Sweep | str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: Callable[[Sweep], None] | None = None,
    on_stop: Callable[[Sweep], None] = lambda sweep: None,
    detach: bool = False,
) -> Sweep:
    """Resume or extend `sweep`, by default the latest, from the space and the user's code that it stored.

    `overrides` may change the budget and the resources, and extend the space. Until the call returns, the
    process's working directory is that of the sweep's last run. Raise UserError if the dataset, an input file or an
    installed trainable has changed. Otherwise as `run_sweep`.
    """
    run = partial(_resume_path, find_sweep_path(sweep), dict(overrides or {}), address)
    return run_detached(run) if detach else run(*_add_display(progress, on_stop))


def _resume_path(path: Path, *arguments: Any) -> Sweep:
    from searchlab.execution.resume import resume_stored_sweep

    return resume_stored_sweep(Sweep(path), *arguments)


def _add_display(
    progress: Callable[[Sweep], None] | None, on_stop: Callable[[Sweep], None]
) -> tuple[Callable[[Sweep], None], Callable[[Sweep], None]]:
    if progress:
        return progress, on_stop
    display = NotebookProgress()

    def show_and_notify(sweep: Sweep) -> None:
        display.show_sweep(sweep)
        on_stop(sweep)

    return display.show_progress, show_and_notify


def _read_document(space: SpaceLike, overrides: Mapping[str, Any] | None) -> SpaceDocument:
    document = SpaceDocument.read(space)
    for key, value in (overrides or {}).items():
        document.set_value(key, value)
    return document
