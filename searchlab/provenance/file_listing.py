"""List input files and read their signatures. Each process that a trial starts imports this, so it is light."""

import contextlib
import os
import stat
from collections.abc import Iterator

SAMPLE_DIGEST_LENGTH = 16
MISSING = "missing"
"""The digest and the signature of a path that is not a readable regular file."""
ALL_FILES = "**"
NON_DATA_NAMES = {"__pycache__", ".git", ".ipynb_checkpoints", ".DS_Store"}


def is_pattern(path: str) -> bool:
    """A pattern is `DIRECTORY/**` for the files at any depth, or `DIRECTORY/*.SUFFIX` for those directly in it."""
    return path.rpartition("/")[2].startswith("*")


def list_matching_files(pattern: str) -> list[str]:
    directory, name = os.path.split(pattern)
    if name == ALL_FILES:
        return sorted(_iter_files(directory, set()))
    with contextlib.suppress(OSError), os.scandir(directory or ".") as entries:
        return sorted(pattern.removesuffix(name) + entry.name for entry in entries if entry.name.endswith(name[1:]))
    return []


def _iter_files(directory: str, ancestors: set[str]) -> Iterator[str]:
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # a symlink cycle
        return
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name in NON_DATA_NAMES:
                continue
            if entry.is_dir():
                yield from _iter_files(entry.path, ancestors | {real_path})
            else:
                yield entry.path


def read_signature(path: str) -> str:
    """Return a string that changes whenever the digest may have, without reading any content."""
    if is_pattern(path):
        return hash_file_names(path)
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib triples the cost)
    except (OSError, ValueError):
        return MISSING
    if not stat.S_ISREG(status.st_mode):
        return MISSING
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def hash_file_names(pattern: str) -> str:
    import hashlib

    directory = pattern.rpartition("/")[0]
    names = [path.removeprefix(directory).lstrip("/") for path in list_matching_files(pattern)]
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:SAMPLE_DIGEST_LENGTH] if names else MISSING
