"""The files that hold what trials print, and the driver's log."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from searchlab.study.driver_lock import is_locked
from searchlab.study.sweep import LOG_DIRECTORY, Sweep
from searchlab.study.sweep_directory import open_sweep

DRIVER_LOG_FILE = "driver.log"
FOLLOW_INTERVAL_SECONDS = 0.2
MAX_LOG_BYTES = 2**23
KEPT_BYTES = 2**21
"""Of each end of a log that has exceeded MAX_LOG_BYTES."""
OMISSION_MARKER = b"\n[searchlab: output omitted]\n"


def get_log_path(sweep: Sweep, trial_number: int | None) -> Path:
    """Return the driver's log if `trial_number` is None."""
    if trial_number is None:
        return sweep.path / DRIVER_LOG_FILE
    return sweep.path / LOG_DIRECTORY / f"trial-{trial_number}.log"


def append_output(sweep: Sweep, trial_number: int, output: bytes) -> None:
    if not output:
        return
    path = get_log_path(sweep, trial_number)
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as file:
        file.write(output)
        if file.tell() > MAX_LOG_BYTES:
            file.seek(file.tell() - KEPT_BYTES)
            tail = file.read()
            file.truncate(KEPT_BYTES)
            file.write(OMISSION_MARKER + tail)


def read_log(sweep: Sweep | str | Path | None = None, *, trial: int | None = None) -> str:
    """Return what `trial` has printed, or by default the driver's log."""
    return next(follow_log(sweep, trial=trial))


def follow_log(sweep: Sweep | str | Path | None = None, *, trial: int | None = None) -> Iterator[str]:
    """Yield the text of `read_log`, and then each addition to it, until the trial or the sweep's run ends."""
    sweep = open_sweep(sweep)
    followed_trial = None if trial is None else sweep.get_trial(trial)
    path = get_log_path(sweep, trial)
    offset = 0
    while True:
        has_ended = not is_locked(sweep.path) or (followed_trial and followed_trial.state != "running")
        content, offset = _read_addition(path, offset)
        yield content.decode(errors="replace")
        if has_ended:
            return
        time.sleep(FOLLOW_INTERVAL_SECONDS)
        if followed_trial:
            sweep.read_journal()


def _read_addition(path: Path, offset: int) -> tuple[bytes, int]:
    """Return what follows `offset`, and the new offset. The file is opened each time, or NFS could serve a cache."""
    if not path.exists():
        return b"", 0
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if size < offset:  # `append_output` has shortened it
            return OMISSION_MARKER, size
        file.seek(offset)
        return file.read(size - offset), size
