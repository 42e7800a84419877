"""The main loop of a trial's process."""

import atexit
import contextlib
import gc
import io
import multiprocessing.util
import os
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from searchlab.execution.trial_runner import TrialRunner

BUFFERED_FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def serve_tasks(runner: "TrialRunner", connection: Connection) -> None:
    """Answer the requests of a TrialWorker until it closes `connection`, and then release the trainable."""
    pid = os.getpid()
    os.set_blocking(1, True)  # The previous trial shared this flag.
    gc.enable()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            task, should_save = connection.recv()
            if task:
                runner.set_task(task)
            if should_save:
                result = runner.save_checkpoint()
            else:
                result = runner.run_step(lambda result: connection.send(("partial-result", result)))
            if os.getpid() != pid:  # The trainable has forked, and its child has returned or called `sys.exit`.
                os._exit(0)
            connection.send(("result", result))
    runner.release_trainable()


def get_capture_directory(directory: Path, pid: int) -> Path:
    """Return where the trial with this `pid` records its MLflow calls."""
    return directory / f".mlflow-{pid}"


def exit_process(inherited_files: Iterable[IO] = ()) -> NoReturn:
    """Run exit handlers and flush files. The interpreter's own exit would wait for threads, and takes 0.3 s."""
    gc.collect()
    atexit._run_exitfuncs()
    multiprocessing.util._run_finalizers()  # type: ignore[attr-defined]
    flush_files([*inherited_files, *find_buffered_files()])
    os._exit(0)


def find_buffered_files() -> list[IO]:
    """Objects that `gc.freeze` has frozen are not found."""
    return [value for value in gc.get_objects() if type(value) in BUFFERED_FILE_TYPES]


def flush_files(files: Iterable[IO]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # It is closed.
            file.flush()
