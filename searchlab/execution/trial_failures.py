"""Classify what goes wrong in a trial as a TrialFailure, whose kind decides whether it is retried."""

import shutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from searchlab.store import CorruptDatasetError
from searchlab.study.messages import TrialFailure
from searchlab.study.storage import Storage

DISK_FULL_MESSAGES = ("No space left on device", "Disk quota exceeded")
OUT_OF_MEMORY_MESSAGES = ("can't allocate", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
MIN_FREE_DISK_BYTES = 2**20
RUNNER_PACKAGES = ("searchlab.execution", "searchlab.execution.programs", "searchlab.trainable")


class TrialError(Exception):
    """An error that has already been classified."""

    def __init__(self, failure: TrialFailure) -> None:
        self.failure = failure


def classify_error(error: BaseException) -> TrialFailure:
    if isinstance(error, TrialError):
        return error.failure
    if isinstance(error, CorruptDatasetError):  # A built-in may have cached the corrupt data.
        return TrialFailure("data", str(error), requires_restart=True)
    if any(message in str(error) for message in DISK_FULL_MESSAGES):
        return TrialFailure("storage", str(error))
    text = _format_user_traceback(error)
    torch = sys.modules.get("torch")
    memory_errors = (MemoryError, torch.OutOfMemoryError) if torch else MemoryError
    if isinstance(error, memory_errors) or any(message in text for message in OUT_OF_MEMORY_MESSAGES):
        return TrialFailure("memory", text, requires_restart=True)
    # A CUDA error persists for the life of the process.
    return TrialFailure("failed", text, requires_restart="CUDA error" in text)


def parse_metrics(returned: Any, method_name: str) -> dict[str, float]:
    """Convert what the trainable's method `returned` to floats, or raise TrialError."""
    if not isinstance(returned, Mapping):
        raise TrialError(TrialFailure("failed", f"{method_name} must return a dict of numbers, not {returned!r:.200}."))
    metrics = {}
    for name, value in returned.items():
        try:
            if not isinstance(name, str) or isinstance(value, str | bytes):
                raise TypeError
            metrics[name] = float(value)
        except (TypeError, ValueError, RuntimeError):
            message = f"{method_name} must return numbers by name, but it returned {name!r}: {value!r:.200}."
            raise TrialError(TrialFailure("failed", message)) from None
    return metrics


def read_checkpoint(storage: Storage, key: str) -> AbstractContextManager[Path]:
    return _classify_storage_errors(storage.read_directory(key))


@contextmanager
def write_checkpoint(storage: Storage, key: str) -> Iterator[Path]:
    with _classify_storage_errors(storage.write_directory(key)) as directory:
        try:
            yield directory
        except Exception:  # Each library raises its own exception for a full disk.
            if shutil.disk_usage(directory).free < MIN_FREE_DISK_BYTES:
                raise TrialError(TrialFailure("storage", DISK_FULL_MESSAGES[0])) from None
            raise


@contextmanager
def _classify_storage_errors(access: AbstractContextManager[Path]) -> Iterator[Path]:
    """An OSError on entering or exiting `access` is a storage failure. One inside the block is the trainable's."""
    is_in_block = False
    try:
        with access as directory:
            is_in_block = True
            yield directory
            is_in_block = False
    except OSError as error:
        if is_in_block:
            raise
        raise TrialError(TrialFailure("storage", str(error))) from None


def _format_user_traceback(error: BaseException) -> str:
    """Omit the leading frames that belong to RUNNER_PACKAGES."""
    entry = error.__traceback__
    while entry and entry.tb_next and entry.tb_frame.f_globals.get("__package__") in RUNNER_PACKAGES:
        entry = entry.tb_next
    lines = traceback.format_exception(type(error), error, entry)
    if getattr(error, "__notes__", None):  # They follow the message, and the last line serves as the summary.
        lines.append(f"{type(error).__name__}: {error}")
    return "".join(lines).rstrip()
