"""The directory of datasets: open, publish and remove them by name."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from searchlab.errors import UserError, suggest_name
from searchlab.filesystem import describe_checksum_mismatch, sync_directory
from searchlab.store.checksums import CorruptDatasetError
from searchlab.store.dataset import ArrayDescription, ArrayGroup, Dataset, load_dataset, write_dataset
from searchlab.store.manifest import MANIFEST_FILE
from searchlab.tasks import get_task
from searchlab.workspace import check_name, get_workspace_directory


class Store:
    """Methods that return a dataset return its task's subclass of `Dataset`."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or get_workspace_directory() / "datasets"

    def list_names(self) -> list[str]:
        """Include a corrupt dataset that has lost its manifest."""
        files = [*self.root.glob(f"[!.]*/{MANIFEST_FILE}"), *self.root.glob("[!.]*/*-0000.arrow")]
        return sorted({file.parent.name for file in files})

    def open(self, name: str) -> Any:
        """Open the dataset `name`. A demo dataset is generated on first use, and again if it is corrupt."""
        demo = get_task().generate_demo_data(name)
        if demo and not self.is_intact(name):
            return self.publish_dataset(name, *demo)
        return self.open_existing(name)

    def open_existing(self, name: str) -> Any:
        return load_dataset(self._find_directory(name))

    def is_intact(self, name: str) -> bool:
        """Return whether the dataset exists and matches its checksums. This reads every file in full."""
        with suppress(CorruptDatasetError):
            dataset = load_dataset(self.root / name)
            return not describe_checksum_mismatch(dataset.path, dataset.checksums)
        return False

    def publish_dataset(self, name: str, description: ArrayDescription, videos: Iterable[ArrayGroup]) -> Any:
        return self.create_dataset(name, lambda directory: write_dataset(directory, name, description, videos))

    def create_dataset(self, name: str, write_files: Callable[[Path], None]) -> Any:
        """Create the dataset atomically. Writing the same content under the same name only repairs it."""
        path = self.root / name
        with self._lock_temp_directory(name) as temp_directory:
            new_path = temp_directory / "new"
            new_path.mkdir()
            write_files(new_path)
            with suppress(CorruptDatasetError):  # there is no valid manifest to compare with
                if _get_identity(load_dataset(path)) != _get_identity(load_dataset(new_path)):
                    raise UserError(
                        f"A dataset named {name!r} exists with different content, and datasets never change. "
                        f"Choose another name, or run `searchlab datasets {name} --remove` first."
                    )
            if not self.is_intact(name):
                if name in self.list_names():
                    path.rename(temp_directory / "old")
                new_path.rename(path)
                sync_directory(self.root)
        return self.open_existing(name)

    def remove(self, name: str) -> None:
        path = self._find_directory(name)
        with self._lock_temp_directory(name) as temp_directory:
            path.rename(temp_directory / "old")
            sync_directory(self.root)

    def _find_directory(self, name: str) -> Path:
        names = self.list_names()
        if name not in names:
            raise UserError(
                f"There is no dataset named {name!r}. {suggest_name(name, names)} `searchlab ingest` creates one."
            )
        return self.root / name

    @contextmanager
    def _lock_temp_directory(self, name: str) -> Iterator[Path]:
        """Yield an empty directory in `root` that one process holds at a time. It is deleted after the block."""
        path = self.root / f".{check_name(name, 'dataset')}.draft"
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / f".{name}.lock"):
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            try:
                yield path
            finally:
                shutil.rmtree(path, ignore_errors=True)


def _get_identity(dataset: Dataset) -> tuple[str, dict[str, Any]]:
    return dataset.fingerprint, dataset.manifest.description | {"provenance": {}}
