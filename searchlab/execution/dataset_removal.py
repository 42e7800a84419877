"""Remove a dataset from the store, with its copies in shared storage and in this machine's cache."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from searchlab.errors import UserError
from searchlab.execution.dataset_location import DatasetLocation, list_uploads
from searchlab.store import CorruptDatasetError, Store
from searchlab.study.storage import Storage
from searchlab.study.sweep_directory import list_sweeps
from searchlab.workspace import check_name


@dataclass
class Removal:
    sweeps: list[str] = field(default_factory=list)
    """The names of the sweeps that used the dataset."""
    deleted_copies: list[str] = field(default_factory=list)
    unreachable_copies: dict[str, str] = field(default_factory=dict)
    """The reason, by URI. These copies stay recorded, so the next removal of the same name tries them again."""


def remove_dataset(store: Store, name: str, *, force: bool) -> Removal:
    """Unless `force` is set, raise UserError if a sweep uses the dataset."""
    path = store.root / check_name(name, "dataset")
    removal = Removal()
    if name in store.list_names() or not list_uploads(path):
        removal.sweeps = _remove_from_store(store, name, force=force)
    for location in list_uploads(path):
        assert location.storage
        uri = (location.storage / location.trial_key).uri
        location.delete_cached_copy()
        try:
            if _delete_copy(location.storage, location.trial_key):
                removal.deleted_copies.append(uri)
            location.get_upload_record().unlink()
        except (OSError, ValueError) as error:
            removal.unreachable_copies[uri] = f"{error} (recorded in {location.get_upload_record()})"
    return removal


def _remove_from_store(store: Store, name: str, *, force: bool) -> list[str]:
    """Return the names of the sweeps that used the dataset."""
    dataset = None
    with suppress(CorruptDatasetError):
        dataset = store.open_existing(name)
    sweeps = [
        sweep
        for sweep in list_sweeps()
        if sweep.data and sweep.data.name == name and (not dataset or sweep.data.fingerprint == dataset.fingerprint)
    ]
    sweep_names = [sweep.name for sweep in sweeps]
    if sweep_names and not force:
        raise UserError(
            f"Dataset {name} is used by these sweeps: {', '.join(sweep_names)}. Without it they cannot be resumed, "
            "confirmed, promoted or evaluated. Add --force to remove it anyway."
        )
    for sweep in sweeps:  # a sweep of format 1 did not record its upload
        if dataset and sweep.space.storage:
            DatasetLocation.from_dataset(dataset, Storage(sweep.space.storage) / "datasets").record_upload()
    store.remove(name)
    return sweep_names


def _delete_copy(storage: Storage, trial_key: str) -> bool:
    """Return whether `storage` held a copy, or the temporary directory of an interrupted upload."""
    root = Path(storage.uri).parent
    if not storage.is_remote and not any(root.glob("*")):
        raise FileNotFoundError(f"{root} is missing or empty, so it may not be mounted")
    keys = [key for key in storage.list_keys() if trial_key in key]
    for key in keys:
        storage.delete(key)
    return bool(keys)
