"""The journal file: JSON lines in Optuna's format, written in atomic batches that end with a checksum."""

import json
import os
import shlex
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from searchlab.errors import UserError
from searchlab.study.events import Event, parse_event

JOURNAL_FILE = "journal.log"
# The last line of each batch ends with these two fields. Optuna ignores unknown keys.
CHECKSUM_KEY = b', "batch_crc32": '
COMMIT_SUFFIX = b', "commit": true}\n'

Log = dict[str, Any]


def read_logs(path: Path) -> tuple[list[Log], int]:
    """Return every committed line, and the offset of the end of the last batch."""
    content = _read_committed_batches(path, 0)
    return _decode_lines(content.splitlines()), len(content)


def read_events(path: Path, offset: int) -> tuple[Iterator[Event], int]:
    """Return the committed events after `offset`, and the offset of the end of the last batch."""
    content = _read_committed_batches(path, offset)
    # More than half of the lines are only for Optuna's samplers, and need not be decoded.
    logs = _decode_lines([line for line in content.splitlines() if b'"user_attr"' in line])
    return filter(None, map(parse_event, logs)), offset + len(content)


def append_event(path: Path, event: Event) -> None:
    """Commit `event` and flush it to disk. The caller must hold the driver lock, and have no open JournalWriter."""
    with closing(JournalWriter(path, len(_read_committed_batches(path, 0)))) as writer:
        writer.write_batch([event.to_log()])
        writer.sync_file()


def _read_committed_batches(path: Path, offset: int) -> bytes:
    """Raise UserError if the file is missing or a batch is corrupt."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            content = file.read()
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Restore it from a backup, or start a new sweep with --name.") from None
    end_offset = offset
    for batch in content.split(COMMIT_SUFFIX)[:-1]:
        if not _is_intact(batch, end_offset):
            raise UserError(
                f"{path} is corrupt after byte {end_offset}. Restore it from a backup. Or, to resume without the "
                f"later trials, copy the sweep's directory and run `truncate -s {end_offset} {shlex.quote(str(path))}`."
            )
        end_offset += len(batch) + len(COMMIT_SUFFIX)
    return content[: end_offset - offset]


def _is_intact(batch: bytes, offset: int) -> bool:
    """`batch` lacks its COMMIT_SUFFIX. In format 1 it has no checksum, so only its syntax can be checked."""
    body, key, checksum = batch.rpartition(CHECKSUM_KEY)
    if key:
        return checksum == _compute_checksum(body, offset)
    try:
        _decode_lines((batch + COMMIT_SUFFIX).splitlines())
    except ValueError:
        return False
    return True


def _compute_checksum(body: bytes, offset: int) -> bytes:
    """It depends on `offset`, so that a missing or repeated batch is detected too."""
    return b"%d" % zlib.crc32(body, offset)


def _decode_lines(lines: list[bytes]) -> list[Log]:
    return json.loads(b"[%b]" % b",".join(lines))


class JournalWriter:
    """Appends batches at `offset`. The caller must hold the driver lock."""

    def __init__(self, path: Path, offset: int) -> None:
        os.truncate(path, offset)  # discard a partial batch left by a crash or a full disk
        self._file = path.open("ab", buffering=0)
        self._offset = offset
        self._has_partial_batch = False

    def write_batch(self, logs: Sequence[Log]) -> None:
        """Do nothing once a write has failed, because another commit would include its partial batch."""
        if self._has_partial_batch or not logs:
            return
        body = "\n".join(map(json.dumps, logs)).encode().removesuffix(b"}")
        remaining = body + CHECKSUM_KEY + _compute_checksum(body, self._offset) + COMMIT_SUFFIX
        self._offset += len(remaining)
        self._has_partial_batch = True
        while remaining:
            written_bytes = self._file.write(remaining)
            remaining = remaining[written_bytes:]
        self._has_partial_batch = False

    def sync_file(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
