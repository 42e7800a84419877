"""A key-value store of directories, on a local path, a shared path or an S3-compatible URI."""

import contextlib
import functools
import json
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from searchlab.errors import UserError
from searchlab.filesystem import (
    compute_checksums,
    create_directory_atomically,
    describe_checksum_mismatch,
    list_files,
    sync_file,
)

CHECKSUM_FILE_PATTERN = re.compile(r"\A\.(.+)\.checksums\Z")


class CorruptDirectoryError(UserError):
    """A stored directory is missing, or one of its files is missing or has changed."""


@dataclass(frozen=True)
class Storage:
    """A key is valid only once the journal refers to it, so a partially written directory is never read."""

    uri: str

    def __truediv__(self, name: str) -> "Storage":
        base, separator, query = self.uri.partition("?") if self.is_remote else (self.uri, "", "")
        return Storage(f"{base.rstrip('/')}/{name}{separator}{query}")

    @property
    def is_remote(self) -> bool:
        return "://" in self.uri

    @contextlib.contextmanager
    def write_directory(self, key: str) -> Iterator[Path]:
        """Yield a local directory to fill. If the block succeeds, store it under `key`, with its checksums."""
        if self.is_remote:
            with TemporaryDirectory() as name:
                directory = Path(name)
                yield directory
                self.upload(key, {file.relative_to(directory).as_posix(): file for file in list_files(directory)})
                self._write_checksums(key, directory)
        else:
            with create_directory_atomically(Path(self.uri, key)) as directory:
                yield directory
                self._write_checksums(key, directory)

    @contextlib.contextmanager
    def read_directory(self, key: str) -> Iterator[Path]:
        """Yield a local directory that holds `key`. Raise CorruptDirectoryError unless its files are as written."""
        if self.is_remote:
            with TemporaryDirectory() as name:
                directory = Path(name, key)
                with contextlib.suppress(FileNotFoundError):
                    self.download(key, directory)
                self._verify_directory(key, directory)
                yield directory
        else:
            directory = Path(self.uri, key).absolute()
            self._verify_directory(key, directory)
            yield directory

    def upload(self, key: str, files: Mapping[str, Path]) -> None:
        """Store `files`, keyed by relative name, in order: if the last one exists, the upload is complete."""
        from pyarrow import fs

        if not self.is_remote:
            with create_directory_atomically(Path(self.uri, key)) as directory:
                for name, file in files.items():
                    shutil.copyfile(file, directory / name)
            return
        filesystem, root = self._open_filesystem()
        if not files:
            filesystem.create_dir(f"{root}/{key}")
        for name, file in files.items():
            fs.copy_files(str(file), f"{root}/{key}/{name}", destination_filesystem=filesystem, use_threads=False)

    def download(self, key: str, directory: Path) -> None:
        from pyarrow import fs

        filesystem, root = self._open_filesystem()
        infos = filesystem.get_file_info(fs.FileSelector(f"{root}/{key}", recursive=True))
        directory.mkdir(exist_ok=True)
        for info in infos:
            if info.is_file:
                target = directory / info.path.removeprefix(f"{root}/{key}/")
                target.parent.mkdir(parents=True, exist_ok=True)
                target.touch()  # InputTracker does not see pyarrow's writes, and would take the file for an input.
                fs.copy_files(info.path, str(target), source_filesystem=filesystem, use_threads=False)

    def list_keys(self) -> list[str]:
        from pyarrow import fs

        filesystem, root = self._open_filesystem()
        infos = filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True))
        # A checksum file stands for its key, so that one whose directory was never completed is deleted too.
        return sorted({CHECKSUM_FILE_PATTERN.sub(r"\1", info.base_name) for info in infos})

    def delete(self, key: str) -> None:
        filesystem, root = self._open_filesystem()
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_dir(f"{root}/{key}")
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(f"{root}/{_get_checksum_file_name(key)}")

    def delete_all(self) -> None:
        filesystem, root = self._open_filesystem()
        with contextlib.suppress(FileNotFoundError):
            filesystem.delete_dir(root)

    def _write_checksums(self, key: str, directory: Path) -> None:
        content = json.dumps(compute_checksums(directory)).encode()
        name = _get_checksum_file_name(key)
        if self.is_remote:
            filesystem, root = self._open_filesystem()
            with filesystem.open_output_stream(f"{root}/{name}") as file:
                file.write(content)
        else:
            Path(self.uri, name).write_bytes(content)
            sync_file(Path(self.uri, name))

    def _read_checksums(self, key: str) -> dict[str, str]:
        name = _get_checksum_file_name(key)
        try:
            if not self.is_remote:
                return json.loads(Path(self.uri, name).read_bytes())
            filesystem, root = self._open_filesystem()
            with filesystem.open_input_stream(f"{root}/{name}") as file:
                return json.loads(file.read())
        except FileNotFoundError:
            return {}  # Sweeps of format 1 stored no checksums.
        except ValueError:
            raise CorruptDirectoryError(f"The checksum file {(self / name).uri} is corrupt.") from None

    def _verify_directory(self, key: str, directory: Path) -> None:
        """Ignore added files, such as a cache that the trainable's `load` writes."""
        uri = (self / key).uri
        if not directory.is_dir():
            raise CorruptDirectoryError(f"The checkpoint {uri} is missing.")
        mismatch = describe_checksum_mismatch(directory, self._read_checksums(key))
        if mismatch:
            raise CorruptDirectoryError(f"The checkpoint {uri} is corrupt: its file {mismatch}.")

    def _open_filesystem(self) -> tuple[Any, str]:
        """Return the pyarrow file system, and the root path of this storage in it."""
        from pyarrow import fs

        if not self.is_remote:
            return fs.LocalFileSystem(), self.uri.rstrip("/")
        path, _, query = self.uri.removeprefix("s3://").partition("?")
        bucket = path.partition("/")[0]
        return _open_s3_filesystem(bucket, query), re.sub("/+", "/", path).rstrip("/")


@functools.cache
def _open_s3_filesystem(bucket: str, query: str) -> Any:
    """Cached because resolving the credentials and the bucket's region may each need requests."""
    from pyarrow import fs

    return fs.FileSystem.from_uri(f"s3://{bucket}?{query}")[0]


def _get_checksum_file_name(key: str) -> str:
    """The file is beside the directory, in which a trainable must find only the files that it wrote."""
    return f".{key}.checksums"


def generate_key(prefix: str) -> str:
    """Return a unique key, so that a worker that was presumed dead cannot overwrite its replacement's output."""
    return f"{prefix}-{secrets.token_hex(3)}"
