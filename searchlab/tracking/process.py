"""The mirror's subprocess, which isolates training from a slow or unavailable MLflow."""

import contextlib
import gc
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from searchlab.study.journal import JOURNAL_FILE
from searchlab.study.origin import list_nested_paths
from searchlab.study.sweep import Sweep
from searchlab.tracking.client import create_client, limit_retries, redact_uri
from searchlab.tracking.database import LOCK_POLL_INTERVAL_SECONDS
from searchlab.tracking.mirror import Mirror

LOCK_FILE = "mirror.lock"
SYNC_INTERVAL_SECONDS = 1.0
RETRY_INTERVAL_SECONDS = 3.0
STALL_TIMEOUT_SECONDS = 10.0
"""The final sync of an interrupted sweep ends once it uses under STALL_CPU_SECONDS in this time."""
STALL_CPU_SECONDS = 0.05
PROGRESS_INTERVAL_SECONDS = 0.2
PROGRESS_PATTERN = re.compile(rb"synced (\d+)\n")
UNUSED_LIBRARIES = ("pandas", "scipy")
"""MLflow's client works without them, as in mlflow-skinny, but imports them if it can."""

ProgressCallback = Callable[[int], None]

logger = logging.getLogger("searchlab")


class MirrorProcess:
    """Mirrors the sweep in `path` until `finish` is called or this process exits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_finished = False
        self._start_process()

    def restart_if_dead(self) -> None:
        """Does not block. Restarts are RETRY_INTERVAL_SECONDS apart, in case the process dies as it starts."""
        if self._process.poll() is not None and time.monotonic() - self._start_time >= RETRY_INTERVAL_SECONDS:
            logger.warning("The MLflow mirror exited with code %d, and was restarted.", self._process.returncode)
            self._stop_process()
            self._start_process()

    def finish(self, progress: ProgressCallback | None = None) -> None:
        """Wait for a final sync, and log a warning if it fails. Later calls do nothing.

        `progress` gets the number of synced trials every PROGRESS_INTERVAL_SECONDS, even if it has not changed.
        """
        if self._is_finished:
            return
        self._is_finished = True
        error: str | None = "the wait was interrupted"
        try:
            error = self._wait_for_final_sync(progress)
            if self._process.returncode < 0:  # killed by a signal
                self._stop_process()
                self._start_process()
                error = self._wait_for_final_sync(progress)
        finally:
            self._stop_process()
            if error:
                name = self._path.name
                message = "MLflow is behind sweep %s (%s). Nothing is lost: `searchlab sync %s` updates it."
                logger.warning(message, name, error, name)

    def _start_process(self) -> None:
        self._start_time = time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _stop_process(self) -> None:
        with self._process:  # closes its pipes
            self._process.kill()

    def _wait_for_final_sync(self, progress: ProgressCallback | None) -> str | None:
        """Return the reason for a failure, or None."""
        message: bytes | None = b"stop"
        while self._process.returncode is None or message:
            try:
                output, _ = self._process.communicate(message, PROGRESS_INTERVAL_SECONDS)
            except subprocess.TimeoutExpired as timeout:
                output = timeout.output or b""
            message = None
            if progress:
                progress(max(map(int, PROGRESS_PATTERN.findall(output)), default=0))
        reason = PROGRESS_PATTERN.sub(b"", output).decode(errors="replace").strip()
        return (reason or "the mirror process was terminated") if self._process.returncode else None


@contextlib.contextmanager
def run_mirror(path: Path) -> Iterator[MirrorProcess]:
    """Mirror the sweep in `path` during the block, and wait for a final sync at its end."""
    mirror = MirrorProcess(path)
    try:
        yield mirror
    finally:
        mirror.finish()


def sync_sweep(sweep: Sweep, uri: str | None = None) -> Mirror:
    """Copy a sweep that is not running to the MLflow at `uri`, by default the workspace's."""
    with FileLock(sweep.path / LOCK_FILE):
        mirror = Mirror(sweep, create_client(uri), save_run_ids=uri is None)
        mirror.sync_runs(is_running=False)
    return mirror


def sync_nested_sweeps(sweep: Sweep, uri: str | None = None) -> None:
    """Copy the confirmations and refits of `sweep`, except one that is running."""
    for nested_sweep in map(Sweep, list_nested_paths(sweep.path)):
        if nested_sweep.state != "running":
            sync_sweep(nested_sweep, uri)


def _follow_journal(path: Path) -> None:
    sweep = Sweep(path)
    stop_event = threading.Event()
    threading.Thread(target=_wait_for_driver, args=(path, stop_event), daemon=True).start()

    def print_progress(trial_count: int) -> None:
        if stop_event.is_set():  # until then, the driver does not read the pipe
            _write_to_driver(f"synced {trial_count}")

    mirror = None
    lock = FileLock(path / LOCK_FILE, poll_interval=LOCK_POLL_INTERVAL_SECONDS)
    with limit_retries(), lock, (path / JOURNAL_FILE).open() as journal:
        while True:
            is_final = stop_event.is_set()
            is_new = mirror is None
            try:
                sweep.read_journal()
                os.fsync(journal.fileno())  # MLflow must not receive events that a power failure could erase
                mirror = mirror or Mirror(sweep, create_client())
                mirror.sync_runs(is_running=not is_final, progress=print_progress)
            except Exception:
                mirror = None
                if is_final and is_new:  # an older Mirror may have failed on a run that was deleted meanwhile
                    raise
            if is_final and mirror:
                return
            stop_event.wait(SYNC_INTERVAL_SECONDS if mirror else RETRY_INTERVAL_SECONDS)


def _wait_for_driver(path: Path, stop_event: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)  # also returns if the driver dies
    stop_event.set()
    if not Sweep(path).finished:
        _exit_when_stalled()


def _exit_when_stalled() -> None:
    """A limit on elapsed time would also end a sync that is slow because the machine is busy."""
    while True:
        cpu_seconds = time.process_time()
        time.sleep(STALL_TIMEOUT_SECONDS)
        if time.process_time() - cpu_seconds < STALL_CPU_SECONDS:
            _write_to_driver("it does not respond")
            os._exit(1)


def _write_to_driver(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="backslashreplace"))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # For speed: a short sweep ends by waiting for this process.
    sys.modules.update(dict.fromkeys(UNUSED_LIBRARIES))  # type: ignore[arg-type]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm signals the whole job, but the driver stops this process
    try:
        _follow_journal(Path(sys.argv[1]))
    except Exception as error:
        _write_to_driver(f"{type(error).__name__}: {redact_uri(str(error))[:200]}")
        sys.exit(1)
    os._exit(0)  # every sweep would otherwise wait half a second for the interpreter to unload MLflow
