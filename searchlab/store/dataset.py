"""A dataset's directory: `manifest.json`, `checksums.json`, and one Arrow file for each group of rows."""

import contextlib
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from searchlab.errors import UserError
from searchlab.filesystem import compute_checksum, write_text_atomically
from searchlab.store.checksums import (
    CHECKSUMS_FILE,
    CorruptDatasetError,
    compute_file_key,
    read_checksums,
    verify_file,
    verify_file_once,
    write_checksums,
)
from searchlab.store.columns import compute_digest, read_columns, write_columns
from searchlab.store.folds import UnitCounts
from searchlab.store.manifest import MANIFEST_FILE, SPLITS, DatasetManifest, GroupEntry, Split
from searchlab.tasks import get_task


class Group(Protocol):
    """Rows that always belong to the same split."""

    @property
    def name(self) -> str: ...

    @property
    def split(self) -> Split: ...


class ArrayGroup(Group, Protocol):
    """A group of NumPy arrays, which `write_dataset` stores."""

    def get_columns(self) -> dict[str, np.ndarray]:
        """Return the C-contiguous arrays to store, including one named `inputs`."""


class DatasetDescription(Protocol):
    """A task's dataclass that says what the rows mean."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    task: ClassVar[str]

    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def synthetic(self) -> bool: ...

    @property
    def provenance(self) -> dict[str, Any]:
        """Where the data came from. It is not part of the fingerprint."""

    def get_label_names(self) -> Sequence[Sequence[str]]:
        """Return the class names of each label column. They are part of the fingerprint."""


class ArrayDescription(DatasetDescription, Protocol):
    def count_labels(self, group: Any) -> dict[str, Any]:
        """Return the label counts to store in the manifest entry of `group`."""


class Dataset(ABC):
    """The base of each task's dataset class. Opening one reads only its manifest and checksums."""

    description: DatasetDescription

    def __init__(self, path: Path, manifest: DatasetManifest) -> None:
        self.path = path
        self.manifest = manifest
        self.name = manifest.name
        self.fingerprint = manifest.fingerprint
        self.created = manifest.created
        self.input_shape = manifest.input_shape
        self.entries: Sequence[GroupEntry] = manifest.groups
        self._verified_file_keys: set[str] = set()

    @abstractmethod
    def get_groups(self, split: Split) -> Sequence[Group]:
        """Call `verify_files` for `split`, and memory-map its groups, in name order."""

    @abstractmethod
    def build_trial_data(self, train: Sequence[Any], val: Sequence[Any]) -> Any:
        """Return a `context.data` with these groups. It must have no reference to any other rows."""

    @abstractmethod
    def count_units(self) -> UnitCounts:
        """Count the units of cross-validation: the sets of rows that a fold never divides."""

    @abstractmethod
    def split_fold(self, fold: int, fold_count: int) -> tuple[Sequence[Group], Sequence[Group]]:
        """Divide the train and val splits into the groups that `fold` trains on and those that it holds out."""

    def split_refit(self) -> tuple[Sequence[Group], Sequence[Group]]:
        """Return the train and val splits together, and some of the same groups to stand in for a val split."""
        val = self.get_groups("val")
        groups = [*self.get_groups("train"), *val]
        return groups, val or groups[:1]

    def for_trials(self) -> Any:
        """Return the `context.data` of a trial without folds."""
        return self.build_trial_data(self.get_groups("train"), self.get_groups("val"))

    @abstractmethod
    def get_input_metadata(self) -> dict[str, Any]:
        """Return the JSON values that a registered model needs in order to read new inputs like these."""

    @abstractmethod
    def normalize_group_name(self, name: str) -> str:
        """Return the spelling under which names of the same group compare equal across datasets."""

    def get_digests(self, split: Split) -> dict[str, str]:
        """Return the digest of each group's inputs, by group name."""
        return {entry.name: entry.digest for entry in self.entries if entry.split == split}

    def verify_files(self, splits: Sequence[Split] = SPLITS) -> None:
        """Raise CorruptDatasetError unless the files of `splits` are intact. An unchanged file costs one `stat`."""
        for entry in self.entries:
            if entry.split in splits:
                path = self.path / entry.file
                key = compute_file_key(path)
                if key not in self._verified_file_keys:
                    verify_file_once(path, self.checksums[entry.file])
                    self._verified_file_keys.add(key)

    def verify_trial_files(self) -> None:
        self.verify_files(("train", "val"))

    @cached_property
    def checksums(self) -> dict[str, str]:
        """By file name. If none are stored, they are computed once the columns have matched the fingerprint."""
        checksums = read_checksums(self.path)
        names = [MANIFEST_FILE, *(entry.file for entry in self.entries)]
        if checksums and checksums.keys() == set(names):
            return checksums
        digests_by_file = {entry.file: self._verify_inputs(entry) for entry in self.entries}
        if _compute_fingerprint(self.description, self.entries, digests_by_file) != self.fingerprint:
            raise CorruptDatasetError(self.path, "its labels or frame indices do not match its fingerprint")
        checksums = {name: compute_checksum(self.path / name) for name in names}
        with contextlib.suppress(OSError):  # the store may be read-only
            write_checksums(self.path, checksums)
        return checksums

    def compute_digests(self, entry: GroupEntry) -> dict[str, str]:
        """Read the file of `entry`, and return the digests that the fingerprint covers, including one for `inputs`."""
        return {name: compute_digest(values) for name, values in read_columns(self.path / entry.file).items()}

    def _verify_inputs(self, entry: GroupEntry) -> dict[str, str]:
        """Check the inputs against `entry.digest`, and return the result of `compute_digests`."""
        digests = {}
        with contextlib.suppress(OSError, ValueError, KeyError, pa.ArrowException):
            digests = self.compute_digests(entry)
        if digests.get("inputs") != entry.digest:
            raise CorruptDatasetError(self.path, f"{entry.file} has changed or cannot be read")
        return digests

    @property
    def trial_key(self) -> str:
        """A hash of everything that a trial can read. Unlike `fingerprint`, it covers the whole description."""
        return hashlib.sha256(self._serialize_trial_manifest().encode()).hexdigest()[:16]

    def export_trial_files(self, temp_directory: Path) -> dict[str, Path]:
        """Return the files of a copy without the test split, by name. The last is its manifest, in `temp_directory`."""
        manifest_path = temp_directory / MANIFEST_FILE
        manifest_path.write_text(self._serialize_trial_manifest())
        files = {entry.file: self.path / entry.file for entry in self.entries if entry.split != "test"}
        checksums = {name: self.checksums[name] for name in files}
        write_checksums(temp_directory, checksums | {MANIFEST_FILE: compute_checksum(manifest_path)})
        return files | {CHECKSUMS_FILE: temp_directory / CHECKSUMS_FILE, MANIFEST_FILE: manifest_path}

    def _serialize_trial_manifest(self) -> str:
        """Omit the test entries, because they hold label counts."""
        update = {
            "created": "",
            "description": self.manifest.description | {"provenance": {}},
            "groups": [entry for entry in self.manifest.groups if entry.split != "test"],
        }
        return json.dumps(self.manifest.model_copy(update=update).model_dump())


def load_dataset(path: Path) -> Dataset:
    """Open the dataset in the directory `path` as its task's subclass of `Dataset`."""
    manifest = DatasetManifest.read_file(path)
    checksums = read_checksums(path)
    if checksums and MANIFEST_FILE in checksums:
        verify_file(path / MANIFEST_FILE, checksums[MANIFEST_FILE])
    return get_task(manifest.task).load_dataset(path, manifest)


def write_dataset(path: Path, name: str, description: ArrayDescription, groups: Iterable[ArrayGroup]) -> None:
    """Consume `groups` one at a time, so that a generator need not hold them all in memory."""
    entries: list[GroupEntry] = []
    digests_by_file = {}
    checksum_futures = {}
    input_shape: tuple[int, ...] = ()
    input_dtype = None
    with ThreadPoolExecutor(1) as executor:
        for group in groups:
            columns = group.get_columns()
            inputs = columns["inputs"]
            input_shape = input_shape or inputs.shape[1:]
            if inputs.shape[1:] != input_shape:
                raise UserError(
                    f"The inputs of {group.name} have shape {inputs.shape[1:]}, but those of {entries[0].name} have "
                    f"{input_shape}. All inputs of a dataset must have the same shape."
                )
            if entries and inputs.dtype != input_dtype:
                raise UserError(
                    f"The inputs of {group.name} are {inputs.dtype}, but those of {entries[0].name} are {input_dtype}. "
                    "All inputs of a dataset must have the same dtype."
                )
            input_dtype = inputs.dtype
            file = f"{group.split}-{len(entries):04d}.arrow"
            digests_by_file[file] = write_columns(columns, path / file)
            (path / file).chmod(0o444)
            checksum_futures[file] = executor.submit(compute_checksum, path / file)
            entry = GroupEntry(
                name=group.name,
                split=group.split,
                rows=len(inputs),
                file=file,
                digest=digests_by_file[file]["inputs"],
                subject=getattr(group, "subject", None),
                **description.count_labels(group),
            )
            entries.append(entry)
    if not entries:
        raise UserError(f"Dataset {name} would be empty.")
    checksums = {file: future.result() for file, future in checksum_futures.items()}
    write_manifest(path, name, description, input_shape, entries, digests_by_file, checksums)


def write_manifest(
    path: Path,
    name: str,
    description: DatasetDescription,
    input_shape: tuple[int, ...],
    entries: Sequence[GroupEntry],
    digests_by_file: Mapping[str, dict[str, str]],
    checksums: dict[str, str],
) -> None:
    """Complete a dataset whose groups' files are in the directory `path`."""
    entries = sorted(entries, key=lambda entry: entry.name)
    manifest = DatasetManifest(
        task=description.task,
        name=name,
        fingerprint=_compute_fingerprint(description, entries, digests_by_file),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        input_shape=input_shape,
        description=asdict(description),
        groups=entries,
    )
    write_text_atomically(path / MANIFEST_FILE, json.dumps(manifest.model_dump(), indent=1))
    write_checksums(path, checksums | {MANIFEST_FILE: compute_checksum(path / MANIFEST_FILE)})


def _compute_fingerprint(
    description: DatasetDescription, entries: Sequence[GroupEntry], digests_by_file: Mapping[str, dict[str, str]]
) -> str:
    group_digests = [(entry.name, entry.split, digests_by_file[entry.file]) for entry in entries]
    subjects = [(entry.name, entry.subject) for entry in entries if entry.subject is not None]
    content = json.dumps([*description.get_label_names(), group_digests, *subjects])
    return hashlib.sha256(content.encode()).hexdigest()[:16]
