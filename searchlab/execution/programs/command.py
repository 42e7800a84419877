"""The adapter for a command."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
import tty
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from searchlab.execution.isolation.exit_causes import MAX_QUOTED_LINES, classify_exit
from searchlab.execution.programs.history import Report
from searchlab.execution.programs.output import LineBuffer, LineParser
from searchlab.execution.programs.outputs import select_weights
from searchlab.execution.programs.program import Program, ProgramSettings
from searchlab.execution.trial_failures import TrialError
from searchlab.provenance.scripts import get_search_path
from searchlab.provenance.source import Source
from searchlab.study.messages import TrialFailure
from searchlab.trainable import Context
from searchlab.trainable.arguments import Option
from searchlab.trial_channel import RANK_VARIABLES, TRIAL_VARIABLE

TERMINAL_SIZE = struct.pack("4H", 50, 200, 0, 0)
"""Wide, so that programs do not wrap the lines that hold their scores."""
MAX_READ_COUNT = 64
"""Enough to empty a terminal's buffer, and finite even if the program prints without pause."""
QUIET_SECONDS = 0.02
"""A program that does not announce its writes has saved if its files have not changed for this long."""
MAX_QUIET_WAIT_SECONDS = 30.0
TERMINATE_TIMEOUT_SECONDS = 1.0
USAGE_ERROR = re.compile(r"error: (unrecognized arguments|the following arguments)|Could not override|No such option")


class _Terminal:
    """A pseudo-terminal. Most programs buffer what they write to a pipe, but not what they write to a terminal."""

    def __init__(self) -> None:
        self.reader, self.writer = os.openpty()
        tty.setraw(self.writer)
        fcntl.ioctl(self.writer, termios.TIOCSWINSZ, TERMINAL_SIZE)
        os.set_blocking(self.reader, False)
        self._buffer = LineBuffer()

    def read_lines(self, *, is_final: bool) -> list[str]:
        output = b""
        with contextlib.suppress(BlockingIOError):
            for _ in range(MAX_READ_COUNT):
                output += os.read(self.reader, 2**16)
        return self._buffer.add_output(output, is_final=is_final)

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)


class CommandProgram(Program):
    def __init__(
        self,
        source: Source,
        options: Mapping[str, Option],
        settings: ProgramSettings,
        params: Mapping[str, Any],
        context: Context,
    ) -> None:
        assert source.command
        command = source.command
        super().__init__(settings, context, Path(str(source.root)) if command.script_words else None)
        self.views[-1].write_code(source.encode_files())
        scripts = {word: str(self.views[-1].path / name) for word, name in command.script_words.items()}
        arguments = command.build_arguments(params, context, options, self.directory / "params.json")
        self._arguments = [scripts.get(argument, argument) for argument in arguments]
        if "epochs" in command.macro_names and "epochs" not in params:
            self.epochs_marker.touch()
        self._parser = LineParser(settings.objectives, command.metric_patterns)
        self._last_lines: deque[str] = deque(maxlen=MAX_QUOTED_LINES)
        self._suspended_processes: list[psutil.Process] = []
        # Only this environment's Python runs the hook that announces writes.
        executable = shutil.which(self._arguments[0], path=get_search_path()) or ""
        self.are_writes_announced = Path(executable).parent == Path(sys.executable).parent
        if not self.are_writes_announced:
            for view in self.views:
                view.copy_likely_outputs()

    def get_last_output(self) -> str:
        return "".join(f"{line[:1000]}\n" for line in self._last_lines)

    def _start_program(self) -> None:
        self._terminals = [_Terminal(), _Terminal()]
        """The second is for ranks other than 0, whose scores do not count."""
        try:
            self._process = subprocess.Popen(
                self._arguments,
                stdin=subprocess.DEVNULL,
                stdout=self._terminals[0].writer,
                stderr=subprocess.STDOUT,
                cwd=self.views[0].path,
                env=self._build_environment(),
                process_group=0,
            )
        except OSError as error:
            raise TrialError(TrialFailure("program", f"cannot run {self._arguments[0]}: {error.strerror}.")) from None
        threading.Thread(target=self._wait_for_exit, name="searchlab", daemon=True).start()

    def _build_environment(self) -> dict[str, str]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        inherited = {name: value for name, value in os.environ.items() if name not in RANK_VARIABLES}
        return inherited | {
            TRIAL_VARIABLE: self._describe_trial({"rank_terminal": os.ttyname(self._terminals[1].writer)}),
            "PATH": get_search_path(),
            "PWD": str(self.views[0].path),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,  # torchrun's --master-port
        }

    def _wait_for_exit(self) -> None:
        self._process.wait()
        self._signal_exit()

    def _list_output_descriptors(self) -> list[int]:
        return [terminal.reader for terminal in self._terminals]

    def _read_output(self) -> list[Report]:
        reports = self._read_reports()
        has_objective = any(self.settings.objectives[0] in report.metrics for report in reports)
        if has_objective and not self.are_writes_announced and not self.has_exited:
            self._wait_for_quiet_files()
            reports += self._read_reports()
        return reports

    def _read_reports(self) -> list[Report]:
        lines, other_lines = (terminal.read_lines(is_final=self.has_exited) for terminal in self._terminals)
        text = "".join(f"{line}\n" for line in lines + other_lines)
        for view in self.views:  # so that a traceback names the user's own file
            text = text.replace(f'File "{view.path}/', f'File "{view.project}/')
        self._last_lines.extend(filter(str.strip, text.splitlines()))
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
        return list(filter(None, map(self._parser.parse_line, lines)))

    def _wait_for_quiet_files(self) -> None:
        deadline = time.monotonic() + MAX_QUIET_WAIT_SECONDS
        previous_weights = None
        while time.monotonic() < deadline:
            signatures = self.outputs.read_signatures()
            weights = {key: signatures[key] for key in select_weights(signatures)}
            if weights == previous_weights:
                return
            previous_weights = weights
            time.sleep(QUIET_SECONDS)

    def _get_error(self) -> BaseException | None:
        exit_code = self._process.returncode
        if not exit_code:
            return None
        output = self.get_last_output()
        failure = classify_exit(exit_code, output.encode())
        if USAGE_ERROR.search(output) and not self.history.epochs:
            failure = TrialFailure("program", f"the program rejects its arguments:\n{failure.message}")
        elif exit_code < 0 and failure.kind == "failed":
            failure = TrialFailure("failed", output + failure.message)
        return TrialError(failure)

    def _suspend_program(self) -> None:
        """A trial's folds have its cores in turn, but a program that only prints would not wait."""
        if self.context.fold is not None and self._is_started and not self._suspended_processes:
            self._suspended_processes = self._list_processes()
            _send_signal(self._suspended_processes, signal.SIGSTOP)

    def _resume_program(self) -> None:
        _send_signal(self._suspended_processes, signal.SIGCONT)
        self._suspended_processes = []

    def _stop_program(self) -> None:
        processes = self._list_processes()  # torchrun's workers are outside the process group.
        _send_signal(processes, signal.SIGTERM)
        self._resume_program()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(TERMINATE_TIMEOUT_SECONDS)
        _send_signal(processes, signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._read_reports()
        for terminal in self._terminals:
            terminal.close()

    def _list_processes(self) -> list[psutil.Process]:
        if self._process.returncode is None:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                return [process, *process.children(recursive=True)]
        return []


def _send_signal(processes: list[psutil.Process], signal_number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal_number)
