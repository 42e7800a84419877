"""Atomic writes, after which a file or directory is complete or absent even if the power fails; and checksums."""

import contextlib
import errno
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

CHECKSUM_CHUNK_BYTES = 2**18


@contextlib.contextmanager
def create_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. If the block succeeds, flush that file to disk and rename it to `path`."""
    temp_path = _make_temp_path(path)
    try:
        yield temp_path
        sync_file(temp_path)
        temp_path.replace(path)
        sync_directory(path.parent)
    finally:
        temp_path.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    with create_file_atomically(path) as temp_path:
        temp_path.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory to fill. If the block succeeds, flush its files to disk and rename it to `path`."""
    temp_directory = _make_temp_path(path)
    try:
        temp_directory.mkdir(parents=True)
        yield temp_directory
        for file in list_files(temp_directory):
            sync_file(file)
        for directory, _, _ in temp_directory.walk():
            sync_directory(directory)
        temp_directory.rename(path)
        sync_directory(path.parent)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def create_directory_once(path: Path, fill_directory: Callable[[Path], None]) -> Path:
    """Return `path`, creating it with `fill_directory` if it does not exist. Concurrent callers wait for the first."""
    from filelock import FileLock  # It imports asyncio, which would slow down `status`.

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            for incomplete in path.parent.glob(f".{path.name}.*.partial"):
                shutil.rmtree(incomplete)
            with create_directory_atomically(path) as temp_directory:
                fill_directory(temp_directory)
    return path


def list_files(directory: Path) -> list[Path]:
    """Return the regular files under `directory`, at any depth."""
    return [path for path in directory.rglob("*") if path.is_file()]


def compute_checksum(path: Path) -> str:
    """Return the file's size and CRC-32, which detect accidental changes at over 1 GB/s on any CPU.

    It releases the GIL, so threads can hash several files in parallel.
    """
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHECKSUM_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        return f"{file.tell()}-{checksum:08x}"


def compute_checksums(directory: Path) -> dict[str, str]:
    """Return the checksum of every file under `directory`, keyed by relative name."""
    return {file.relative_to(directory).as_posix(): compute_checksum(file) for file in list_files(directory)}


def describe_checksum_mismatch(directory: Path, checksums: Mapping[str, str]) -> str | None:
    """Return "NAME is missing" or "NAME has changed" for the first file in `checksums` that differs, or None."""
    for name, expected in checksums.items():
        if not (directory / name).is_file():
            return f"{name} is missing"
        if compute_checksum(directory / name) != expected:
            return f"{name} has changed"
    return None


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_directory(path: Path) -> None:
    """Flush the directory's entries to disk, unless it is write-only or its file system does not support that."""
    try:
        sync_file(path)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def _make_temp_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(3)}.partial")
