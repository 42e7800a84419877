"""Stop a sweep or one of its trials, or enqueue a configuration, whether or not the sweep is running."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from searchlab.errors import Failure, UserError
from searchlab.study.driver_lock import acquire_driver_lock, is_locked
from searchlab.study.origin import list_nested_paths
from searchlab.study.requests import Request, apply_requests, request_stop, take_stop_request, write_request
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import list_sweep_paths, open_sweep
from searchlab.study.trial import Trial

if TYPE_CHECKING:
    from searchlab.space.search_space import Params, SearchSpace

POLL_INTERVAL_SECONDS = 0.1
RESPONSE_TIMEOUT_SECONDS = 120.0
"""A driver reads no request while Ray starts, and NFS may hide a new file for a minute."""


def open_steered_sweep(sweep: Sweep | str | Path | None) -> Sweep:
    """The default is the running sweep, or the latest if none runs. Raise UserError if several run."""
    running_paths = [] if sweep else list(filter(_list_running_paths, list_sweep_paths()))
    if len(running_paths) > 1:
        names = ", ".join(sorted(path.name for path in running_paths))
        raise UserError(f"Several sweeps are running. Name one of: {names}.")
    return open_sweep(running_paths[0] if running_paths else sweep)


def stop_sweep(sweep: Sweep | str | Path | None = None) -> bool:
    """Stop the sweep, or its `confirm` or `refit`, as Ctrl-C does, and wait. Return False if none was running."""
    sweep = open_steered_sweep(sweep)
    running_paths = _list_running_paths(sweep.path)
    deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
    for path in running_paths:
        while is_locked(path):
            request_stop(path)  # Repeated, because a driver that has just started deletes it.
            _wait_for_driver(sweep, deadline)
        take_stop_request(path)
    return bool(running_paths)


def stop_trial(sweep: Sweep | str | Path | None, trial: int) -> Trial:
    """End `trial` for good, with the score that it has, and return it. A trial that has ended does not change."""
    sweep = _open_search(sweep)
    if sweep.get_trial(trial).state == "running":
        is_applied_here = _submit_request(sweep, Request(sweep_id=sweep.id, trial_to_stop=trial))
        if is_applied_here:
            from searchlab.tracking.process import MirrorProcess

            MirrorProcess(sweep.path).finish()
    return sweep.trials[trial]


def enqueue_trial(sweep: Sweep | str | Path | None, params: Mapping[str, Any]) -> "Params":
    """Make `params` the next trial, now or once the sweep resumes. Return them, completed as a `start` entry is."""
    from searchlab.space.given_params import complete_params

    sweep = _open_search(sweep)
    search_space = _load_search_space(sweep)
    params = complete_params(search_space, params)
    key = search_space.get_key(params)
    for trial in sweep.trials:
        if trial.state != "failed" and not trial.outdated_epochs and search_space.get_key(trial.params) == key:
            raise UserError(f"Trial {trial.number} already has this configuration.")
    if key not in map(search_space.get_key, sweep.enqueued_params):
        _submit_request(sweep, Request(sweep_id=sweep.id, params_to_enqueue=params))
    return params


def _list_running_paths(path: Path) -> list[Path]:
    return list(filter(is_locked, [path, *list_nested_paths(path)]))


def _open_search(sweep: Sweep | str | Path | None) -> Sweep:
    sweep = open_steered_sweep(sweep)
    if sweep.origin:
        raise UserError(f"{sweep.path} retrains trials of sweep {sweep.origin.name}, so its trials cannot be changed.")
    return sweep


def _load_search_space(sweep: Sweep) -> "SearchSpace":
    from searchlab.execution.resume import enter_run_directory
    from searchlab.space.search_space import SearchSpace

    with enter_run_directory(sweep):
        return SearchSpace(sweep.space, sweep.source.load_spec().config_fields)


def _submit_request(sweep: Sweep, request: Request) -> bool:
    """Wait until the request is in the journal, and read that. Return True if no driver ran to apply it."""
    path = write_request(sweep.path, request)
    deadline = time.monotonic() + RESPONSE_TIMEOUT_SECONDS
    is_applied_here = False
    while path.exists():
        if is_locked(sweep.path):
            _wait_for_driver(sweep, deadline)
        else:
            is_applied_here = _try_apply_requests(sweep)
    sweep.read_journal()
    return is_applied_here


def _try_apply_requests(sweep: Sweep) -> bool:
    """Return False if another process takes the driver lock first."""
    from searchlab.execution.driver_log import DriverLog
    from searchlab.study.coordinator import Coordinator
    from searchlab.study.recorder import StudyRecorder

    search_space = _load_search_space(sweep)
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_driver_lock(sweep.path))
        except UserError:
            return False
        recorder = stack.enter_context(closing(StudyRecorder(Sweep(sweep.path), search_space)))
        log = DriverLog(recorder.sweep)
        apply_requests(Coordinator(recorder, can_assess=False, can_save=False))
        log.log_trials()
    return True


def _wait_for_driver(sweep: Sweep, deadline: float) -> None:
    if time.monotonic() > deadline:
        raise Failure(
            f"The driver of sweep {sweep.name} has not responded for {RESPONSE_TIMEOUT_SECONDS:g} s. The request "
            f"remains for it. `searchlab logs {sweep.name}` shows its host and its last messages."
        )
    time.sleep(POLL_INTERVAL_SECONDS)
