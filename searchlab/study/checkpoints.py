"""Checkpoint retention: a sweep keeps only the checkpoints of its running trials and its finalists."""

import contextlib
import shutil
from collections.abc import Container, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from searchlab.study.driver_lock import acquire_driver_lock
from searchlab.study.events import FinalistCountChanged
from searchlab.study.journal import JOURNAL_FILE, append_event
from searchlab.study.messages import StepResult
from searchlab.study.sweep import Sweep

TRIALS_DIRECTORY = "trials"
"""Holds a directory for each unfinished trial, named after its number."""


def get_referenced_keys(sweep: Sweep) -> set[str]:
    running_trials = [trial for trial in sweep.trials if trial.state == "running"]
    keys: list[str | None] = []
    for trial in running_trials + sweep.finalists:
        if trial.best:
            keys.append(trial.best.checkpoint)
        if trial.kept:
            keys.append(trial.kept.checkpoint)
        if trial.resume:
            keys.append(trial.resume.checkpoint)
        if trial.assessed:
            keys += [trial.assessed.checkpoint, trial.assessed.artifacts]
    return set(filter(None, keys))


def delete_orphans(sweep: Sweep) -> None:
    """Delete every unreferenced key, including those that a dead worker never reported. No worker may be running."""
    referenced_keys = get_referenced_keys(sweep)
    for storage in {sweep.storage, sweep.local_storage}:
        for key in set(storage.list_keys()) - referenced_keys:
            storage.delete(key)
    for directory in _list_ended_directories(sweep, ()):
        shutil.rmtree(directory, ignore_errors=True)
    with contextlib.suppress(OSError):
        (sweep.path / TRIALS_DIRECTORY).rmdir()


def _list_ended_directories(sweep: Sweep, active_names: Container[str]) -> list[Path]:
    resumable_names = {str(trial.number) for trial in sweep.trials if trial.state == "running"}
    directories = (sweep.path / TRIALS_DIRECTORY).glob("*")
    return [path for path in directories if path.name not in resumable_names and path.name not in active_names]


def set_finalist_count(sweep: Sweep, count: int, extra_numbers: Sequence[int] = ()) -> Sweep:
    """Lower the number of finalists of a sweep that is not running, and return the reopened sweep."""
    with acquire_driver_lock(sweep.path):
        sweep = Sweep(sweep.path)
        if not 1 <= count <= sweep.finalist_count:
            raise ValueError(f"`count` must be between 1 and {sweep.finalist_count}, got {count}.")
        append_event(sweep.path / JOURNAL_FILE, FinalistCountChanged(count=count, extra_numbers=list(extra_numbers)))
        sweep.read_journal()
    return sweep


class CheckpointManager:
    """Deletes checkpoints while the sweep runs, on a background thread so that workers never wait."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._stored_keys = get_referenced_keys(sweep)
        self._executor = ThreadPoolExecutor(1)

    def register_checkpoints(self, result: StepResult) -> None:
        keys = [epoch.checkpoint for epoch in result.epochs]
        keys += [files.checkpoint for files in result.kept]
        if result.resume:
            keys.append(result.resume.checkpoint)
        if result.assessed:
            keys += [result.assessed.checkpoint, result.assessed.artifacts]
        self._stored_keys.update(filter(None, keys))

    def delete_unreferenced_checkpoints(self) -> None:
        """Sync the journal before this call, or after a power failure it could refer to a deleted checkpoint."""
        referenced_keys = get_referenced_keys(self._sweep)
        for key in self._stored_keys - referenced_keys:
            self._executor.submit(self._sweep.storage.delete, key)
        self._stored_keys &= referenced_keys

    def delete_trial_directories(self, active_numbers: Iterable[int]) -> None:
        for directory in _list_ended_directories(self._sweep, set(map(str, active_numbers))):
            self._executor.submit(shutil.rmtree, directory, ignore_errors=True)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
