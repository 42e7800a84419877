"""Digests of a trainable's input files, and of the lists of files in its input directories."""

import contextlib
import hashlib
from pathlib import Path

from searchlab.filesystem import create_directory_once
from searchlab.provenance.file_listing import (
    MISSING,
    SAMPLE_DIGEST_LENGTH,
    hash_file_names,
    is_pattern,
    read_signature,
)
from searchlab.workspace import get_cache_directory

BLOCK_BYTES = 2**20
MAX_BLOCKS = 64


def compute_input_digest(path: str) -> str:
    """Return the digest of a file or a pattern, or MISSING."""
    if is_pattern(path):
        return hash_file_names(path)
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            return compute_file_digest(Path(path))
    return MISSING


def compute_file_digest(path: Path) -> str:
    """Return a digest of the whole file.

    It starts with format 1's digest, which covers the size and MAX_BLOCKS evenly spaced blocks.
    """
    size = path.stat().st_size
    block_spacing = max(BLOCK_BYTES, size // MAX_BLOCKS)
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, block_spacing):
            file.seek(offset)
            digest.update(file.read(BLOCK_BYTES))
    sample_digest = digest.hexdigest()[:SAMPLE_DIGEST_LENGTH]
    return sample_digest if block_spacing == BLOCK_BYTES else sample_digest + _hash_large_file(path)


def are_digests_equal(left: str, right: str) -> bool:
    """Format 1's digest of a large file is a prefix of the current one."""
    return left.startswith(right) or right.startswith(left)


def _hash_large_file(path: Path) -> str:
    """Read each version of the file once on this machine, however many processes need its digest."""

    def hash_content() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:SAMPLE_DIGEST_LENGTH]

    def write_digest(directory: Path) -> None:
        (directory / "digest").write_text(hash_content())

    try:
        cache_path = get_cache_directory() / "digests" / read_signature(str(path))
        return (create_directory_once(cache_path, write_digest) / "digest").read_text()
    except OSError:  # the cache is not writable
        return hash_content()
