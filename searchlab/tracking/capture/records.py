"""A directory of recorded MLflow calls: a file of JSON lines, and the artifacts of each run and logged model."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RECORDS_FILE = "records.jsonl"
FILES_DIRECTORY = "files"
"""Has a subdirectory for each run id and model id."""

Record = dict[str, Any]


def encode_record(record: Record) -> bytes:
    """The leading newline separates the record from a partial one, which a crash or a full disk may have left."""
    return f"\n{json.dumps(record)}\n".encode()


def decode_records(lines: bytes) -> Iterator[Record]:
    for line in lines.splitlines():
        if line:
            with contextlib.suppress(ValueError):  # a partial record
                yield json.loads(line)


def read_lines(directory: Path, offset: int) -> bytes:
    """Return the complete lines after `offset`."""
    try:
        with (directory / RECORDS_FILE).open("rb") as file:
            file.seek(offset)
            content = file.read()
    except FileNotFoundError:
        return b""
    return content[: content.rfind(b"\n") + 1]


def append_lines(directory: Path, lines: bytes) -> None:
    """Several processes may append at once, because `lines` take a single write."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / RECORDS_FILE).open("ab") as file:
        file.write(lines)
