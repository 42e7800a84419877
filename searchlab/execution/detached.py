"""Run a sweep in a process that outlives its caller and its terminal."""

import contextlib
import gc
import json
import logging
import os
import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from searchlab.errors import Failure, UserError
from searchlab.study.sweep import Sweep
from searchlab.study.trial_logs import get_log_path

FIRST_SCORE_TIMEOUT_SECONDS = 15.0
"""How long the caller waits for a score, which rules out errors such as a misspelled `metric`."""
POLL_INTERVAL_SECONDS = 0.1


def run_detached(run: Callable[..., Sweep]) -> Sweep:
    """Call `run(progress, on_stop)`, which must be picklable, and return once its sweep is training.

    Until then, the sweep's messages and errors are the caller's.
    """
    # The output is a file, because Ray's processes inherit it, and would keep a pipe or an SSH session open.
    with TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = _wait_for_status(process, pickle.dumps((sys.path, run)), output)
        except BaseException:
            process.terminate()
            raise
        finally:
            threading.Thread(target=process.wait, daemon=True).start()
    if "path" in status:
        return Sweep(Path(status["path"]))
    error = (UserError if status["is_user_error"] else Failure)(status["error"])
    error.is_logged = status["is_logged"]
    raise error


def _wait_for_status(process: subprocess.Popen[bytes], request: bytes, output: IO[bytes]) -> dict[str, Any]:
    assert process.stdin
    assert process.stdout
    with process.stdin:
        process.stdin.write(request)
    offset = 0
    is_ready = False
    with process.stdout:
        while not is_ready:
            is_ready = bool(select.select([process.stdout], [], [], POLL_INTERVAL_SECONDS)[0])
            content = os.pread(output.fileno(), os.fstat(output.fileno()).st_size - offset, offset)
            offset += len(content)
            print(content.decode(errors="replace"), end="", file=sys.stderr)
        line = process.stdout.readline()
    if not line:
        raise Failure(f"The sweep's process exited with code {process.wait()} before its first score.")
    return json.loads(line)


class _CallerConnection:
    """Sends the caller one status: the sweep's path, or an error."""

    def __init__(self) -> None:
        self._file = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._initial_epoch_count: int | None = None
        self._deadline: float | None = None

    def check_progress(self, sweep: Sweep) -> None:
        """The first call precedes Ray's start, and the others follow it."""
        if self._file.closed:
            return
        epoch_count = sum(trial.epochs for trial in sweep.trials)
        if self._initial_epoch_count is None:
            self._initial_epoch_count = epoch_count
            return
        self._deadline = self._deadline or time.monotonic() + FIRST_SCORE_TIMEOUT_SECONDS
        has_score = epoch_count > self._initial_epoch_count and sweep.best
        if has_score or time.monotonic() > self._deadline:
            self.detach_sweep(sweep)

    def detach_sweep(self, sweep: Sweep) -> None:
        """From now on, what this process prints goes to the driver's log, which already gets the logger's messages."""
        logging.getLogger("searchlab").addHandler(logging.NullHandler())
        with get_log_path(sweep, None).open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        self.send_status(path=str(sweep.path))

    def send_status(self, **status: Any) -> None:
        if not self._file.closed:
            with contextlib.suppress(BrokenPipeError), self._file:
                print(json.dumps(status), file=self._file)


def _run_sweep() -> None:
    gc.set_threshold(100_000)  # For speed, as in the CLI.
    sys.path[:], run = pickle.load(sys.stdin.buffer)  # written by `run_detached`
    connection = _CallerConnection()
    try:
        connection.detach_sweep(run(connection.check_progress, lambda sweep: None))
    except (UserError, Failure) as error:
        connection.send_status(error=str(error), is_user_error=isinstance(error, UserError), is_logged=error.is_logged)


if __name__ == "__main__":
    _run_sweep()
