"""The lock that a sweep's driver holds. The kernel releases it however the driver exits.

It uses `flock` directly because FileLock has no shared mode: concurrent `is_locked` calls would detect each other.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from searchlab.errors import UserError

LOCK_FILE = "driver.lock"
LOCK_TIMEOUT_SECONDS = 1.0
"""Not zero, because `is_locked` holds the lock briefly."""


@contextmanager
def acquire_driver_lock(directory: Path) -> Iterator[None]:
    with (directory / LOCK_FILE).open("a") as file:
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while not _try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(
                    f"Sweep {directory.name} is already running in another process. "
                    f"Watch it with `searchlab status {directory.name}`, or start another with --name."
                )
            time.sleep(0.05)
        yield


def is_locked(directory: Path) -> bool:
    if not (directory / LOCK_FILE).exists():
        return False
    with (directory / LOCK_FILE).open() as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
