"""A dataset's `checksums.json`, and the record of which files this node has verified."""

import contextlib
import functools
import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from searchlab.errors import UserError
from searchlab.filesystem import describe_checksum_mismatch, write_text_atomically
from searchlab.workspace import get_cache_directory

CHECKSUMS_FILE = "checksums.json"
MARKER_TTL_SECONDS = 24 * 3600
"""A disk error changes no file metadata, so a verification expires."""


class CorruptDatasetError(UserError):
    """A file of a dataset is missing or has changed."""

    def __init__(self, directory: Path | str, problem: str, hint: str | None = None) -> None:
        super().__init__(directory, problem, hint)
        self.directory = directory
        self.problem = problem
        self.hint = hint or "Run its `searchlab ingest` command again to repair it; a demo is repaired on its next use."

    def __str__(self) -> str:
        return f"The dataset in {self.directory} is corrupt: {self.problem}. {self.hint}"


def read_checksums(directory: Path) -> dict[str, str] | None:
    """Return the checksums by file name, or None if they are missing or unreadable."""
    try:
        return dict(json.loads((directory / CHECKSUMS_FILE).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def write_checksums(directory: Path, checksums: Mapping[str, str]) -> None:
    write_text_atomically(directory / CHECKSUMS_FILE, json.dumps(checksums, indent=1))


def compute_file_key(path: Path) -> str:
    """Return a name that changes whenever the file is written or replaced."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        raise CorruptDatasetError(path.parent, f"{path.name} is missing") from None
    identity = (str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def verify_file(path: Path, checksum: str) -> None:
    problem = describe_checksum_mismatch(path.parent, {path.name: checksum})
    if problem:
        raise CorruptDatasetError(path.parent, problem)


def verify_file_once(path: Path, checksum: str) -> None:
    """Verify the file, unless a process on this node has left a marker for its current state."""
    marker = get_cache_directory() / "verified" / f"{compute_file_key(path)}-{checksum}"
    if _is_fresh(marker):
        return
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the cache directory may be read-only
            marker.parent.mkdir(parents=True, exist_ok=True)
            _delete_expired_markers(marker.parent)
            stack.enter_context(FileLock(marker.with_suffix(".lock")))
        if _is_fresh(marker):
            return
        verify_file(path, checksum)
        with contextlib.suppress(OSError):
            marker.touch()


@functools.cache
def _delete_expired_markers(directory: Path) -> None:
    """Cached, so that a process scans `directory` at most once."""
    for marker in directory.iterdir():
        if not _is_fresh(marker):
            marker.unlink(missing_ok=True)


def _is_fresh(marker: Path) -> bool:
    try:
        return time.time() - marker.stat().st_mtime < MARKER_TTL_SECONDS
    except OSError:
        return False
