"""Tell a trainable's input files from its outputs, and report their digests after each result."""

import contextlib
import functools
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from searchlab.provenance.access_log import (
    ACCESS_FILE,
    FileAccess,
    LogReader,
    LogSettings,
    record_output,
    resolve_parent,
)
from searchlab.provenance.data_paths import DataPathFilter, iter_named_paths
from searchlab.provenance.file_digest import compute_input_digest
from searchlab.provenance.file_listing import ALL_FILES, MISSING, is_pattern, list_matching_files, read_signature
from searchlab.provenance.input_files import OVERWRITTEN
from searchlab.workspace import get_cache_directory

MAX_ALWAYS_CHECKED_FILES = 100
CHECK_INTERVAL_SECONDS_PER_FILE = 1e-4
"""With more inputs than that, those that no trial has opened again are checked in about 5% of the time."""
CLOCK_TOLERANCE_SECONDS = 0.02
"""File timestamps come from a coarse clock."""


@dataclass(frozen=True)
class InputConfig:
    sweep_id: str = "sweep"
    created: float = 0.0
    """When the sweep was created. A file that is only named is no input if it is newer."""
    root: str | None = None
    """The directory of the trainable's code on the driver."""
    declared: tuple[str, ...] = ()
    """The absolute paths in `space.inputs`."""
    strings: frozenset[str] = frozenset()
    """From the code and the parameters."""
    recorded: frozenset[str] = frozenset()
    """The inputs of the sweep's earlier runs."""
    excluded: tuple[str, ...] = ()
    """The directories that hold searchlab's own files."""
    sweep_directory: Path | None = None

    def locate_output_log(self) -> Path:
        """Return a path in the sweep's directory or, on a node that does not mount it, in the cache."""
        if self.sweep_directory and self.sweep_directory.is_dir():
            return self.sweep_directory / f".outputs-{self.sweep_id}"
        return get_cache_directory() / "outputs" / self.sweep_id


@dataclass
class _Input:
    name: str
    """The path under which it is reported."""
    signature: str
    first_trial: int
    """The index of the trial from which on it is known. 0 means before this worker's first."""
    is_read: bool = False
    """Whether a trial was seen to read it, as opposed to naming it or opening it for update."""
    is_reported: bool = False


class InputTracker:
    """Lives in a worker, and reads what `log_file_accesses` logs in the processes of its trials."""

    def __init__(self, config: InputConfig, root: str | None) -> None:
        """`root` is the directory of the trainable's code on this node, which may be a copy of `config.root`."""
        self._config = config
        self._root = root
        self._working_directory = str(Path.cwd())
        self._inputs: dict[str, _Input] = {}
        """By absolute path on this node."""
        self._outputs: set[str] = set()
        self._updatable_paths: set[str] = set()
        self._listed_directories: set[str] = set()
        self._has_delegated = False
        self._trial_index = 0
        self._trial_start_time = time.time()
        self._next_full_check = 0.0

        directories = [self._working_directory, *filter(None, [root])]
        named_paths = set(iter_named_paths(config.strings, directories))
        hidden_paths = [f"{Path.home()}/{string}" for string in config.strings if re.fullmatch(r"\.\w\S*", string)]
        path_filter = DataPathFilter.from_directories([*directories, *named_paths, *hidden_paths], config.excluded)
        output_log = str(config.locate_output_log())
        self._settings = LogSettings(path_filter, self._working_directory, output_log)
        self._output_reader = LogReader(output_log, should_rotate=False)
        self._access_reader: LogReader | None = None
        for path in filter(path_filter.is_data, named_paths):
            if Path(path).is_file() and Path(path).stat().st_mtime < config.created:
                self._add_input(path, path, read_signature(path))
        for path in config.declared:
            self._add_declared_inputs(path.replace(f"{config.root}/", f"{root}/", 1))
        self._always_checked_paths = set(self._inputs)

    @functools.cached_property
    def log_directory(self) -> str:
        self._temp_directory = TemporaryDirectory(prefix="searchlab-inputs-")
        self._settings.write_file(self._temp_directory.name)
        self._access_reader = LogReader(f"{self._temp_directory.name}/{ACCESS_FILE}", should_rotate=True)
        return self._temp_directory.name

    def start_trial(self) -> None:
        if self._trial_index:  # What the import did belongs to the first trial.
            self._trial_start_time = time.time()
            self._has_delegated = False
        self._trial_index += 1

    def collect_digests(self) -> dict[str, str | None]:
        """Return the digest of each new or changed input, and None for one that has turned out to be an output."""
        read_signatures = self._read_accesses()
        paths = self._always_checked_paths.union(read_signatures, self._list_paths_due_for_check())
        digests: dict[str, str | None] = {}
        for path in paths & self._inputs.keys():
            digests |= self._check_input(path, read_signatures.get(path, set()))
        return digests

    def close(self) -> None:
        self._output_reader.close()
        if self._access_reader:
            self._access_reader.close()
            self._temp_directory.cleanup()

    def _add_input(self, path: str, name: str, signature: str) -> _Input:
        if self._config.root:
            name = name.replace(f"{self._root}/", f"{self._config.root}/", 1)
        first_trial = 0 if name in self._config.recorded else max(self._trial_index, 1)
        self._inputs[path] = _Input(name, signature, first_trial)
        return self._inputs[path]

    def _add_declared_inputs(self, declared_path: str) -> None:
        pattern = f"{declared_path}/{ALL_FILES}"
        for path in (declared_path, pattern, *list_matching_files(pattern)):
            signature = read_signature(path)
            if signature != MISSING:
                self._add_input(path, path, signature).first_trial = 0

    def _read_accesses(self) -> dict[str, set[str]]:
        """Process the new log records, and return the signatures that each input had when it was opened."""
        accesses = list(map(FileAccess._make, self._access_reader.iter_records())) if self._access_reader else []
        self._has_delegated |= any(access.kind == "delegate" for access in accesses)
        signatures: dict[str, set[str]] = defaultdict(set)
        for kind, name, signature in accesses:
            path = os.path.normpath(os.path.join(self._working_directory, name))  # noqa: PTH118
            if kind == "write":
                self._outputs.add(path)
            elif kind == "list":
                self._listed_directories.add(path)
            elif kind != "delegate":
                if kind == "open":
                    self._updatable_paths.add(path)
                signatures[path].add(signature)
                self._register_read(path, name, signature, is_certain=kind == "read")
        for path in signatures.keys() & self._inputs.keys():
            for pattern in self._register_listing(path):
                signatures[pattern] = set()
        return signatures

    def _register_read(self, path: str, name: str, signature: str, *, is_certain: bool) -> None:
        entry = self._inputs.get(path)
        if entry and not entry.is_reported and name != path and entry.first_trial:
            entry.name = name  # A relative path follows the working directory.
        if not entry and (name in self._config.recorded or not self._may_be_new_output(path)):
            entry = self._add_input(path, name, signature)
        elif not entry:
            self._outputs.add(path)
        if entry and is_certain and signature == entry.signature:
            entry.is_read = True

    def _register_listing(self, path: str) -> list[str]:
        """If the trainable found `path` by listing its directory, then a new file of its type is a change too."""
        directory, name = os.path.split(path)
        suffix = Path(name).suffix
        pattern = f"{directory}/*{suffix}"
        if directory not in self._listed_directories or not suffix or pattern in self._inputs:
            return []
        self._add_input(pattern, pattern, read_signature(pattern))
        return [pattern]

    def _may_be_new_output(self, path: str) -> bool:
        """Return whether the trial may have written `path` unseen before it read it."""
        if not self._has_delegated and not self._is_updatable(path):
            return False
        with contextlib.suppress(OSError):
            return Path(path).stat().st_ctime >= self._trial_start_time - CLOCK_TOLERANCE_SECONDS
        return not is_pattern(path)

    def _is_updatable(self, path: str) -> bool:
        """Return whether `path` was opened for update, or is in a directory that was renamed or passed to a writer."""
        return path in self._updatable_paths or not self._outputs.isdisjoint(map(str, Path(path).parents))

    def _list_paths_due_for_check(self) -> Collection[str]:
        """A file that stays open, such as a memory map, can change without being opened again."""
        if len(self._inputs) > MAX_ALWAYS_CHECKED_FILES:
            if time.monotonic() < self._next_full_check:
                return set()
            self._next_full_check = time.monotonic() + len(self._inputs) * CHECK_INTERVAL_SECONDS_PER_FILE
        return self._inputs.keys()

    def _check_input(self, path: str, read_signatures: set[str]) -> dict[str, str | None]:
        entry = self._inputs[path]
        signature = read_signature(path)
        is_changed = read_signatures | {signature} != {entry.signature}
        if entry.is_reported and not is_changed:
            return {}
        if self._is_output(path, is_changed=is_changed):
            del self._inputs[path]
            return {entry.name: None}  # Another worker may have reported it.
        hashed_signatures = {signature, entry.signature} if entry.is_reported else {signature}
        entry.signature = signature
        entry.is_reported = True
        digest = compute_input_digest(path)
        is_overwritten = not read_signatures <= hashed_signatures or read_signature(path) != signature
        return {entry.name: OVERWRITTEN if is_overwritten else digest}

    def _is_output(self, path: str, *, is_changed: bool) -> bool:
        entry = self._inputs[path]
        if entry.name in self._config.declared:
            return False
        self._outputs.update(self._output_reader.iter_records())
        files = list_matching_files(path) if is_pattern(path) else [path]
        if path.endswith(".lock") or not self._outputs.isdisjoint([path, *files, *map(resolve_parent, files)]):
            return True
        if not files and not entry.is_reported and entry.first_trial:  # a temporary directory
            return True
        # An unseen write is the likely cause only if the file has not outlasted a whole trial.
        could_write = self._is_updatable(path) or (self._has_delegated and not entry.is_read)
        if is_changed and could_write and entry.first_trial >= self._trial_index:
            self._outputs.add(path)
            record_output(self._settings.output_log, path)
            return True
        return False
