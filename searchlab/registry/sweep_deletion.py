"""Delete a sweep, but not what a registered model needs. The record of test evaluations is outside any sweep."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from searchlab.errors import Failure, UserError
from searchlab.filesystem import create_directory_once
from searchlab.models.confirmation import CONFIRMATION_FILE, read_confirmation
from searchlab.registry.client import open_registry
from searchlab.registry.seed_scores import get_kept_retraining_path
from searchlab.study.checkpoints import TRIALS_DIRECTORY
from searchlab.study.driver_lock import acquire_driver_lock, is_locked
from searchlab.study.header import HEADER_FILE, SweepHeader, read_header
from searchlab.study.journal import JOURNAL_FILE
from searchlab.study.origin import NESTED_DIRECTORIES, find_origin_path, list_nested_paths
from searchlab.study.requests import REQUEST_DIRECTORY
from searchlab.study.storage import Storage
from searchlab.study.sweep import (
    CAPTURE_DIRECTORY,
    CHECKPOINT_DIRECTORY,
    LOG_DIRECTORY,
    RUN_IDS_FILE,
    WARM_START_FILE,
    Sweep,
)
from searchlab.study.sweep_directory import ARCHIVE_DIRECTORY, find_sweep_path, list_sweep_paths
from searchlab.study.trial_logs import DRIVER_LOG_FILE
from searchlab.tracking.deletion import RunDeletion
from searchlab.tracking.process import LOCK_FILE
from searchlab.workspace import get_workspace_directory

OWN_NAMES = (
    *(CONFIRMATION_FILE, *NESTED_DIRECTORIES, ARCHIVE_DIRECTORY, CHECKPOINT_DIRECTORY, TRIALS_DIRECTORY),
    *(CAPTURE_DIRECTORY, LOG_DIRECTORY, REQUEST_DIRECTORY, DRIVER_LOG_FILE, RUN_IDS_FILE, WARM_START_FILE),
    *(JOURNAL_FILE, HEADER_FILE),
)
"""In the order of deletion. The header is last, so that a deletion that was interrupted can be repeated."""
RESIDUAL_PATTERNS = ("driver.lock", "confirm.lock", LOCK_FILE, ".outputs-*")
MIRROR_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Deletion:
    name: str
    path: str
    storage: list[str]
    """The URIs of the sweep's checkpoints outside `path`."""
    run_count: int
    """The number of MLflow runs that are deleted."""
    models: list[str]
    """The registered versions, as `NAME/version`, whose runs and confirmed seeds are kept."""


def delete_sweep(sweep: Sweep | str | Path, *, dry_run: bool = False) -> Deletion:
    """Delete a sweep that is not running: its files, confirmation, refits, stored checkpoints and MLflow runs.

    `dry_run` only returns what would be deleted. After an error, the same call deletes the rest.
    """
    path = find_sweep_path(sweep)
    is_in_workspace = path.resolve().parent == (get_workspace_directory() / "sweeps").resolve()
    if not is_in_workspace:
        read_header(path)  # The directory may be the user's own, with another tool's sweep.json.
    origin_path = find_origin_path(path)
    if origin_path:
        raise UserError(f"{path} is part of sweep {origin_path.name}, and can only be deleted with it.")
    with _lock_sweep(path), open_registry() as registry:
        headers = _read_headers([path, *list_nested_paths(path), *path.glob(f"{ARCHIVE_DIRECTORY}/*")])
        other_headers = _read_headers([other for other in list_sweep_paths() if not other.samefile(path)])
        is_copy = not {header.id for header in headers}.isdisjoint(header.id for header in other_headers)
        runs = RunDeletion(registry.client, [header.id for header in headers], keeps_all=is_copy)
        storages = [
            Storage(header.space.storage) / "sweeps" / header.id
            for header in headers
            if header.space.storage and not is_copy  # A copy of a directory shares its checkpoints and its runs.
        ]
        deletion = Deletion(path.name, str(path), [storage.uri for storage in storages], runs.run_count, runs.models)
        if dry_run:
            return deletion
        for storage in storages:
            _delete_storage(storage)
        runs.delete_runs()
        if deletion.models and (path / CONFIRMATION_FILE).exists():
            _keep_retraining(Sweep(path))
        for name in OWN_NAMES:
            _delete_path(path / name)
    _delete_directory(path, is_in_workspace=is_in_workspace)
    return deletion


@contextmanager
def _lock_sweep(path: Path) -> Iterator[None]:
    """Wait for the mirrors too, which outlive their drivers, and would restore the runs."""
    with ExitStack() as stack:
        for directory in [path, *list_nested_paths(path)]:
            if is_locked(directory):
                raise UserError(f"Sweep {directory.name} is running. Stop it first, with `searchlab stop {path}`.")
            stack.enter_context(acquire_driver_lock(directory))
            try:
                stack.enter_context(FileLock(directory / LOCK_FILE, timeout=MIRROR_TIMEOUT_SECONDS))
            except Timeout:
                raise Failure(f"Sweep {directory.name} is still being copied to MLflow. Try again later.") from None
        yield


def _read_headers(paths: list[Path]) -> list[SweepHeader]:
    """Skip a corrupt header, so that its sweep can be deleted too."""
    headers = []
    for path in paths:
        with suppress(UserError, OSError):
            headers.append(read_header(path))
    return headers


def _delete_storage(storage: Storage) -> None:
    try:
        storage.delete_all()
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot delete {storage.uri}: {error}\nRun this again once it can be reached.") from None


def _keep_retraining(sweep: Sweep) -> None:
    """`evaluate` scores the confirmed seeds beside the registered model."""
    confirmation = read_confirmation(sweep)
    assert confirmation
    copy_files = partial(shutil.copytree, sweep.path / confirmation.directory, dirs_exist_ok=True)
    create_directory_once(get_kept_retraining_path(sweep.id), copy_files)


def _delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _delete_directory(path: Path, *, is_in_workspace: bool) -> None:
    """Outside the workspace, keep the files that the user has added. No lock may be held: NFS keeps an open file."""
    if is_in_workspace:
        _delete_path(path)
        return
    for pattern in RESIDUAL_PATTERNS:
        for match in path.glob(pattern):
            _delete_path(match)
    with suppress(OSError):
        path.rmdir()
