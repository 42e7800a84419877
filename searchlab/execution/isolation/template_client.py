"""A worker's handle on a template, and on the trial process that the template has forked."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle
from pathlib import Path

from searchlab.execution.isolation.template import CONFIG_FILE, STACK_DUMP_SIGNAL
from searchlab.execution.worker_config import WorkerConfig
from searchlab.study.messages import StepResult, TrialTask

MAX_OUTPUT_BYTES = 2**18
"""Per result. If the trainable prints more, the tail is kept."""
SIGNAL_TIMEOUT_SECONDS = 3.0
EXIT_TIMEOUT_SECONDS = 10.0
"""For a trial's `finally` blocks and exit handlers."""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
DEFAULT_VARIABLES = {
    "PYTHONHASHSEED": "0",  # The order of a set of strings must be the same on every worker.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # `torch.cuda.is_available()` then does not initialise CUDA.
    "PYTHONUNBUFFERED": "1",  # A crash must not lose output.
    "PL_DISABLE_FORK": "1",  # Tune's runtime environment sets this for Lightning.
    "SEARCHLAB_WORKER": "1",  # Allows a trainable to change process-wide settings, such as malloc's.
}
FORK_VARIABLES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""Transparent huge pages for the heap make each fork cheaper."""
REAPER_CODE = """\
import sys
sys.path[:] = sys.argv[3:]
from searchlab.execution.isolation.reaper import run_reaper
run_reaper(int(sys.argv[1]), sys.argv[2])
"""


class TemplateClient:
    """Its attributes follow the events that `wait_until` receives."""

    def __init__(self, config: WorkerConfig, access_log_directory: str | None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="searchlab-template-"))
        (self.directory / CONFIG_FILE).write_bytes(pickle.dumps((config, access_log_directory)))
        self.is_alive = True
        self.pid: int | None = None
        """Of the process that runs the user's code: the template while it imports, and then each trial."""
        self.connection: Connection | None = None
        """To a trial's process, while it can take requests."""
        self.exit_code: int | None = None
        """Of `pid`, once all its descendants have ended too."""
        self.result: StepResult | None = None
        self.has_final_result = False
        self._output = bytearray()
        self._control, remote_control = Pipe()
        self._output_descriptor, remote_output = os.pipe()
        os.set_blocking(self._output_descriptor, False)
        self._process = subprocess.Popen(
            [sys.executable, "-c", REAPER_CODE, str(remote_control.fileno()), self.directory, *sys.path],
            stdin=subprocess.PIPE,
            stdout=remote_output,
            stderr=remote_output,
            pass_fds=[remote_control.fileno()],
            env=_build_environment(config),
            process_group=0,
        )
        remote_control.close()
        os.close(remote_output)

    def send_request(self, task: TrialTask | None, *, should_save: bool) -> None:
        self.result = None
        self.has_final_result = False
        if self.connection:
            with contextlib.suppress(OSError):  # The exit code follows.
                self.connection.send((task, should_save))

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float) -> bool:
        """Receive events until `condition()` is true or the template has exited. Return False on a timeout."""
        deadline = time.monotonic() + timeout_seconds
        while self.is_alive and not condition():
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return False
            sources = [self._output_descriptor, self._control, *filter(None, [self.connection])]
            ready = wait(sources, min(remaining, 3600))  # type: ignore[arg-type]
            if self._output_descriptor in ready:
                self._receive_output()
            if self.connection in ready:
                self._receive_result()
            elif self._control in ready:
                self._receive_event()
        return True

    def disconnect_trial(self) -> None:
        """Ask the trial's process to exit."""
        if self.connection:
            self.connection.close()
            self.connection = None

    def end_trial(self) -> None:
        """Wait for the trial's process tree to end."""
        self.disconnect_trial()
        if not self._wait_for_exit(EXIT_TIMEOUT_SECONDS):
            self.kill_trial()

    def kill_trial(self) -> None:
        """Make the process print its stack and die. If its process tree outlasts SIGKILL, abandon the template."""
        for signal_number in (STACK_DUMP_SIGNAL, signal.SIGKILL):
            if self.pid and self.exit_code is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal_number)
            if self._wait_for_exit(SIGNAL_TIMEOUT_SECONDS):
                return
        self._handle_template_exit(-signal.SIGKILL)

    def read_output(self) -> bytes:
        """Return the end of what has been printed since `clear_output`."""
        self._receive_output()
        return bytes(self._output)

    def clear_output(self) -> None:
        self._output.clear()

    def close(self) -> None:
        """The reaper then kills the template and its descendants, and deletes `directory`."""
        assert self._process.stdin
        self.disconnect_trial()
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(SIGNAL_TIMEOUT_SECONDS)
        self._control.close()
        os.close(self._output_descriptor)

    def _wait_for_exit(self, timeout_seconds: float) -> bool:
        return self.wait_until(lambda: self.exit_code is not None, timeout_seconds)

    def _receive_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._output += os.read(self._output_descriptor, MAX_OUTPUT_BYTES)
            del self._output[:-MAX_OUTPUT_BYTES]

    def _receive_result(self) -> None:
        assert self.connection
        try:
            kind, self.result = self.connection.recv()
            self.has_final_result = kind == "result"
        except (EOFError, OSError):
            self.disconnect_trial()

    def _receive_event(self) -> None:
        try:
            kind, value = self._control.recv()
            connection = Connection(recv_handle(self._control)) if kind == "trial-started" else None
        except (EOFError, OSError, RuntimeError):  # The template and the reaper were killed.
            self._handle_template_exit(-signal.SIGKILL)
            return
        self.disconnect_trial()
        if kind == "template-exited":
            self._handle_template_exit(value)
        elif kind == "trial-exited":
            self.exit_code = value
        else:
            self.pid = value
            self.exit_code = None
            self.connection = connection

    def _handle_template_exit(self, exit_code: int) -> None:
        self.disconnect_trial()
        self.is_alive = False
        self.exit_code = exit_code


def _build_environment(config: WorkerConfig) -> dict[str, str]:
    defaults = DEFAULT_VARIABLES if config.source.is_built_in else DEFAULT_VARIABLES | FORK_VARIABLES
    return defaults | dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, str(config.thread_count))
