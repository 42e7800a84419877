"""The part of the adapters that functions and commands share: it presents a running program as a trainable."""

import contextlib
import json
import os
import secrets
import select
import shutil
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from searchlab.execution.programs.history import EpochHistory, Metrics, Report
from searchlab.execution.programs.outputs import Interval, OutputTracker, select_weights
from searchlab.execution.programs.progress_log import CheckpointWatcher, ProgressLog
from searchlab.execution.programs.project_view import ProjectView
from searchlab.execution.trial_failures import TrialError, classify_error
from searchlab.provenance.private_files import is_weights_file
from searchlab.study.messages import TrialFailure
from searchlab.trainable import Context
from searchlab.trainable.reporting import get_epochs_marker
from searchlab.trial_channel import ACKNOWLEDGEMENT

MAX_EXTRA_EPOCHS = 1
"""After its last epoch, a program may report this many more, such as a final evaluation, before it is stopped."""
SAVE_TIMEOUT_SECONDS = 5.0
"""How long a stopped program that reports before it saves may take to begin saving."""
SAVE_QUIET_SECONDS = 0.5


@dataclass(frozen=True)
class ProgramSettings:
    objectives: Sequence[str]
    root: Path
    """Holds the trial directory, and a state directory for each fold."""
    project: Path
    """The directory from which the program's relative paths start."""
    socket_directory: Path
    dataset_path: Path | None
    is_refit: bool


class Program(ABC):
    """The program runs only while the trial waits for it: it blocks in `log_metrics`, and before it writes a file."""

    def __init__(self, settings: ProgramSettings, context: Context, code_root: Path | None = None) -> None:
        """`code_root`, if it is given, gets a second view."""
        self.context = context
        self.settings = settings
        self.directory = settings.root / f"state-{context.fold or 0}"
        projects = filter(None, [settings.project, code_root])
        self.views = [ProjectView(self.directory / f"view-{index}", path) for index, path in enumerate(projects)]
        self.outputs = OutputTracker(settings.root, context.trial_directory, self.views)
        self.log = ProgressLog(self.directory, self.outputs)
        self.history = EpochHistory(settings.objectives, self.log.epochs, context.epochs, self._get_restored_epoch)
        self.has_exited = False
        self.are_writes_announced = True
        self._is_started = False
        self._step_count = 0
        self._report_count = sum(settings.objectives[0] in epoch for epoch in self.history.epochs)
        self._interval_start_ns = time.time_ns()
        self._blocked_connection: socket.socket | None = None
        self._socket_path = settings.socket_directory / secrets.token_hex(4)
        self.epochs_marker = get_epochs_marker(self._socket_path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._socket_path))
        self._listener.listen(socket.SOMAXCONN)
        self._exit_reader, self._exit_writer = socket.socketpair()
        self._update_outputs(self.history.position, None)  # The previous process may have written since its report.
        self._is_restored = bool(self.outputs.files)

    @abstractmethod
    def _start_program(self) -> None:
        """Start the program, and arrange that `_signal_exit` is called when it ends."""

    @abstractmethod
    def _stop_program(self) -> None: ...

    @abstractmethod
    def _get_error(self) -> BaseException | None:
        """Call it once the program has exited."""

    def _resume_program(self) -> None:  # noqa: B027
        """Called before the program may run."""

    def _suspend_program(self) -> None:  # noqa: B027
        """Called when another fold may run."""

    def _list_output_descriptors(self) -> list[int]:
        return []

    def _read_output(self) -> list[Report]:
        return []

    def get_last_output(self) -> str:
        return ""

    def step(self) -> Metrics:
        """Epochs from an earlier process are returned first, so the trial's runner always counts from the start."""
        while len(self.history.epochs) <= self._step_count:
            if self.has_exited:
                self._suspend_program()
                self._raise_error()
                raise StopIteration
            self._receive_events()
        self._suspend_program()
        self._step_count += 1
        return dict(self.history.epochs[self._step_count - 1])

    def run_to_end(self) -> None:
        """Let the code after the last epoch run. A refit, which ends early, must run on until it has saved."""
        while not self.has_exited:
            extra_count = self.history.position - self._step_count
            is_scheduled = self.history.position <= (self.context.epochs or self.history.position) + MAX_EXTRA_EPOCHS
            if extra_count > MAX_EXTRA_EPOCHS and (self.list_weights() or not is_scheduled):
                break
            self._receive_events()
        self._suspend_program()
        if self.has_exited:
            self._raise_error()

    def wait_for_save(self) -> None:
        """The program is being stopped. If it saves after it reports, let it save its latest epoch."""
        position = self.history.position
        epochs = {self.outputs.files[key].epoch for key in self.list_weights()}
        has_other_order = position in epochs or (not epochs and self._report_count > 1)
        if not self._is_started or position != self._step_count or has_other_order:
            return
        deadline = time.monotonic() + SAVE_TIMEOUT_SECONDS
        signatures = self.outputs.read_signatures()
        while not self.has_exited and self.history.position == position:
            self._receive_events(SAVE_QUIET_SECONDS / 5)
            previous_signatures, signatures = signatures, self.outputs.read_signatures()
            if select_weights(key for key, _ in signatures.items() - previous_signatures.items()):
                deadline = time.monotonic() + SAVE_QUIET_SECONDS
            elif time.monotonic() > deadline:
                self._update_outputs(position, None)
                break
        self._suspend_program()

    def list_weights(self) -> list[str]:
        """Return keys of `outputs.files`."""
        names = set(select_weights(file.name for file in self.outputs.files.values()))
        return [key for key, file in self.outputs.files.items() if file.name in names]

    def export(self, directory: Path) -> None:
        for key, file in self.outputs.files.items():
            (directory / file.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.settings.root / key, directory / file.name)

    def close(self) -> None:
        self._socket_path.unlink(missing_ok=True)
        self.epochs_marker.unlink(missing_ok=True)
        for connection in filter(None, [self._blocked_connection, self._listener]):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # A process that the program forked holds a copy.
            connection.close()
        if self._is_started:
            self._stop_program()
        self._exit_reader.close()
        self._exit_writer.close()

    def _describe_trial(self, extra: Mapping[str, Any] | None = None) -> str:
        """Return the value of TRIAL_VARIABLE."""
        context = {field.name: getattr(self.context, field.name) for field in fields(Context) if field.name != "data"}
        description = {
            "socket": self._socket_path,
            "directory": f"{self.settings.root}/",
            "views": [(view.base, view.path, view.project) for view in self.views],
            "context": context,
            "dataset": self.settings.dataset_path,
            "is_refit": self.settings.is_refit,
        }
        return json.dumps(description | dict(extra or {}), default=os.fspath)

    def _signal_exit(self) -> None:
        with contextlib.suppress(OSError):  # The trial has been closed.
            self._exit_writer.send(b"\n")

    def _raise_error(self) -> None:
        error = self._get_error()
        if not error:
            return
        failure = classify_error(error)
        if self._is_restored and not self.history.has_reported and failure.kind == "failed":
            raise TrialError(TrialFailure("checkpoint", failure.message))  # A kill may have cut a file short.
        raise error

    def _get_restored_epoch(self) -> int:
        return self._watcher.get_restored_epoch(len(self.history.epochs))

    def _receive_events(self, timeout_seconds: float | None = None) -> None:
        """Let the program run until it prints, sends a request or exits."""
        self._resume_program()
        if not self._is_started:
            self._watcher = CheckpointWatcher(self.outputs)
            self._start_program()
            self._is_started = True
        self._release_program()
        sources = [self._listener.fileno(), self._exit_reader.fileno(), *self._list_output_descriptors()]
        poller = select.poll()
        for descriptor in sources:
            poller.register(descriptor, select.POLLIN)
        ready = dict(poller.poll(timeout_seconds and timeout_seconds * 1000))
        request = self._accept_request() if sources[0] in ready else {}
        self.has_exited = not request and sources[1] in ready
        reports = self._read_output()  # What was printed before the request precedes it.
        if "metrics" in request:
            reports.append(Report(request["metrics"], request["origin"]))
        self._add_reports(reports)
        if "write" in request:
            self._prepare_write(
                Path(request["write"]), was_read=request["was_read"], is_deletion=request["is_deletion"]
            )

    def _release_program(self) -> None:
        if self._blocked_connection:
            with self._blocked_connection as connection, contextlib.suppress(OSError):  # Its process has died.
                connection.send(ACKNOWLEDGEMENT)
            self._blocked_connection = None

    def _accept_request(self) -> dict[str, Any]:
        self._blocked_connection, _ = self._listener.accept()
        self._blocked_connection.settimeout(None)
        with self._blocked_connection.makefile("rb") as file:
            line = file.readline()
        return json.loads(line) if line.endswith(b"\n") else {"incomplete": True}

    def _add_reports(self, reports: Sequence[Report]) -> None:
        previous_epoch = self.history.position
        is_first = not self.history.has_reported
        numbers = list(filter(None, map(self.history.add_report, reports)))
        if numbers and is_first:  # This process may have started again, and has not written for an earlier epoch.
            previous_epoch = numbers[0]
        if numbers and (self.are_writes_announced or not self.has_exited or len(numbers) > 1):
            self._update_outputs(previous_epoch, numbers[0], is_certain=self.are_writes_announced or len(numbers) == 1)
            self._interval_start_ns = time.time_ns()
        self._report_count += len(numbers)
        if self.has_exited:
            self._update_outputs(self.history.position, None)

    def _update_outputs(self, previous_epoch: int, next_epoch: int | None, *, is_certain: bool = True) -> None:
        interval = Interval(previous_epoch, next_epoch, self._report_count, self._interval_start_ns, time.time_ns())
        has_ended = self.has_exited and not self._get_error()
        has_changed = self.outputs.update_files(interval, has_ended=has_ended, is_certain=is_certain)
        self.log.append_record(have_files_changed=has_changed)

    def _prepare_write(self, path: Path, *, was_read: bool, is_deletion: bool) -> None:
        for view in (view for view in self.views if path.is_relative_to(view.base)):
            if is_deletion:
                view.detach_tree(path)
            elif view.make_private(path) and was_read and is_weights_file(path.name):
                name = path.relative_to(view.path, walk_up=True)
                message = (
                    f"the program reads {name} in {view.project} and then overwrites it, so every trial would continue "
                    "that earlier run. Move the file away, or make the program write to another name."
                )
                raise TrialError(TrialFailure("program", message))
