"""The log through which a trial's processes tell their worker which files they use."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from searchlab.provenance.data_paths import DataPathFilter

SETTINGS_FILE = "settings.json"
ACCESS_FILE = "accesses.log"

AccessKind = Literal[
    "read",
    "open",  # may read or write
    "write",
    "list",  # lists a directory
    "delegate",  # runs code whose writes cannot be seen, such as a subprocess; the path is empty
]


class FileAccess(NamedTuple):
    kind: AccessKind
    path: str
    signature: str


class LogSettings(NamedTuple):
    path_filter: DataPathFilter
    working_directory: str
    """The worker's, from which the log's relative paths start."""
    output_log: str
    """Lists the files that the sweep's trials have written. All workers on a machine share it, across resumes."""

    @classmethod
    def read_file(cls, directory: str) -> "LogSettings":
        content = json.loads(Path(directory, SETTINGS_FILE).read_bytes())
        return cls(DataPathFilter(*content["path_filter"]), content["working_directory"], content["output_log"])

    def write_file(self, directory: str) -> None:
        Path(directory, SETTINGS_FILE).write_text(json.dumps(self._asdict()))


def append_record(path: str, record: object) -> None:
    """Append one line atomically. No descriptor is kept, because user code may close it and reuse its number."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, f"{json.dumps(record)}\n".encode())
    finally:
        os.close(descriptor)


def record_output(output_log: str, path: str) -> None:
    with contextlib.suppress(OSError):  # If the cache is read-only, each worker knows only its own outputs.
        Path(output_log).parent.mkdir(parents=True, exist_ok=True)
        append_record(output_log, resolve_parent(path))


def resolve_parent(path: str) -> str:
    """Resolve symlinks in the directory only, because replacing a symlink to a file does not write that file."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)  # noqa: PTH118


class LogReader:
    """Reads the records that have been appended to `path` since the previous call."""

    def __init__(self, path: str, *, should_rotate: bool) -> None:
        """With `should_rotate`, a file is deleted once it is opened, and writers start a new one."""
        self._path = Path(path)
        self._should_rotate = should_rotate
        self._file: BinaryIO | None = None

    def iter_records(self) -> Iterator:
        yield from self._iter_lines()  # A writer may have opened the previous file just before it was deleted.
        if (self._should_rotate or not self._file) and os.access(self._path, os.R_OK):
            self.close()
            self._file = self._path.open("rb")
            if self._should_rotate:
                self._path.unlink()
            yield from self._iter_lines()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _iter_lines(self) -> Iterator:
        for line in self._file or ():
            with contextlib.suppress(ValueError):  # a line that a full disk cut short
                yield json.loads(line)
