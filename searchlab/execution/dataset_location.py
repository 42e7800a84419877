"""Where a node finds a sweep's dataset: in the workspace, or in its cache of the copy in the shared storage."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from searchlab.filesystem import create_directory_once, write_text_atomically
from searchlab.store import CorruptDatasetError, Dataset, load_dataset
from searchlab.store.checksums import CHECKSUMS_FILE
from searchlab.store.manifest import MANIFEST_FILE
from searchlab.study.storage import Storage
from searchlab.workspace import get_cache_directory

UPLOAD_HINT = "Resume the sweep, which uploads it again."


@dataclass(frozen=True)
class DatasetLocation:
    path: Path
    """On the driver's machine."""
    trial_key: str
    """`Dataset.trial_key`. The fingerprint cannot be the cache key, because it omits part of what trials read."""
    storage: Storage | None = None
    """Holds the train and val splits, for nodes that do not mount `path`."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, storage: Storage | None) -> "DatasetLocation":
        return cls(dataset.path, dataset.trial_key, storage)

    def upload_dataset(self) -> None:
        """The manifest is uploaded last, so its presence marks a complete upload."""
        if not self.storage:
            return
        self.record_upload()
        if {CHECKSUMS_FILE, MANIFEST_FILE} <= set((self.storage / self.trial_key).list_keys()):
            return
        dataset = self._open_directory(self.path)
        self.storage.delete(self.trial_key)
        with TemporaryDirectory() as temp_directory:
            self.storage.upload(self.trial_key, dataset.export_trial_files(Path(temp_directory)))

    def record_upload(self) -> None:
        """Record that `storage` may hold a copy, so that removing the dataset deletes it."""
        assert self.storage
        record = self.get_upload_record()
        if not record.exists():
            record.parent.mkdir(parents=True, exist_ok=True)
            write_text_atomically(record, self.storage.uri)

    def get_upload_record(self) -> Path:
        assert self.storage
        storage_hash = hashlib.sha256(self.storage.uri.encode()).hexdigest()[:16]
        return _get_upload_directory(self.path) / f"{self.trial_key}-{storage_hash}"

    def open_dataset(self) -> Dataset:
        """Open and verify `path` if it holds the same data on this node, or else a cached copy from `storage`."""
        if not self.storage:
            return self._open_directory(self.path)
        for path in (self.path, self._get_cache_path()):
            with suppress(OSError, CorruptDatasetError):
                return self._open_directory(path)
        return self._download_dataset(self.storage)

    def prepare_node(self) -> None:
        """Fetch and verify the dataset, and delete the cached copies of datasets that have left `storage`."""
        self.open_dataset()
        if not self.storage:
            return
        stored_keys = self.storage.list_keys()
        for manifest in self._get_cache_path().parent.glob(f"[!.]*/{MANIFEST_FILE}"):
            cache_path = manifest.parent
            origin_file = _get_origin_file(cache_path)
            is_from_storage = not origin_file.exists() or origin_file.read_text("utf-8") == self.storage.uri
            if is_from_storage and cache_path.name not in stored_keys:
                shutil.rmtree(cache_path, ignore_errors=True)

    def delete_cached_copy(self) -> None:
        shutil.rmtree(self._get_cache_path(), ignore_errors=True)

    def _get_cache_path(self) -> Path:
        return get_cache_directory() / "datasets" / self.trial_key

    def _open_directory(self, path: Path) -> Dataset:
        dataset = load_dataset(path)
        if dataset.trial_key != self.trial_key:
            raise CorruptDatasetError(path, "it is not the dataset that the sweep started with")
        dataset.verify_trial_files()
        return dataset

    def _download_dataset(self, storage: Storage) -> Dataset:
        """Replace a missing or corrupt cached copy. Delete a corrupt copy in `storage`, for the driver to replace."""
        cache_path = self._get_cache_path()
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache_path.with_name(f".{self.trial_key}.download.lock")):
            with suppress(CorruptDatasetError):  # another process may have downloaded it meanwhile
                return self._open_directory(cache_path)
            self.delete_cached_copy()
            stored_uri = (storage / self.trial_key).uri
            if MANIFEST_FILE not in (storage / self.trial_key).list_keys():
                raise CorruptDatasetError(stored_uri, f"{MANIFEST_FILE} is missing", UPLOAD_HINT)
            write_text_atomically(_get_origin_file(cache_path), storage.uri)
            create_directory_once(cache_path, partial(storage.download, self.trial_key))
            try:
                return self._open_directory(cache_path)
            except CorruptDatasetError as error:
                storage.delete(self.trial_key)
                raise CorruptDatasetError(stored_uri, error.problem, UPLOAD_HINT) from None


def list_uploads(dataset_path: Path) -> list[DatasetLocation]:
    """Return the recorded copies of every dataset that has been at `dataset_path`."""
    return [
        DatasetLocation(dataset_path, record.name.partition("-")[0], Storage(record.read_text("utf-8")))
        for record in sorted(_get_upload_directory(dataset_path).glob("[!.]*"))
    ]


def _get_upload_directory(dataset_path: Path) -> Path:
    """It is beside the dataset, so that the record of an unreachable copy outlasts the dataset's removal."""
    return dataset_path.with_name(".uploads") / dataset_path.name


def _get_origin_file(cache_path: Path) -> Path:
    """The file holds the URI of the storage that `cache_path` was downloaded from."""
    return cache_path.with_name(f".{cache_path.name}.origin")
