"""The driver's log, which `searchlab logs` shows: each run, each trial's start and end, and the warnings."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from searchlab.formatting import format_assignments
from searchlab.study.outcomes import describe_result
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.study.trial_logs import get_log_path

logger = logging.getLogger("searchlab")


class DriverLog:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._started_count = len(sweep.trials)
        self._running_trials = [trial for trial in sweep.trials if trial.state == "running"]

    def log_start(self) -> None:
        sweep = self._sweep
        self._log_message(f"Sweep {sweep.name} {'resumed' if sweep.trials else 'started'} on {socket.gethostname()}.")

    @contextmanager
    def copy_warnings(self) -> Iterator[None]:
        logger.addFilter(self._copy_warning)  # A handler would disable `logging.lastResort`, which prints them.
        try:
            yield
        finally:
            logger.removeFilter(self._copy_warning)

    def log_trials(self) -> None:
        """Log the trials that have started or ended since the previous call."""
        new_trials = self._sweep.trials[self._started_count :]
        self._started_count += len(new_trials)
        trials = self._running_trials + new_trials
        self._running_trials = [trial for trial in trials if trial.state == "running"]
        entries = [(trial.started, self._describe_start(trial)) for trial in new_trials]
        entries += [(trial.ended, self._describe_end(trial)) for trial in trials if trial.ended]
        if entries:
            self._write_entries(sorted(entries))

    def log_end(self) -> None:
        sweep = self._sweep
        self.log_trials()
        outcome = "finished." if sweep.finished else f"was interrupted. {sweep.problem or ''}"
        self._log_message(f"Sweep {sweep.name} {outcome}".strip())

    def _copy_warning(self, record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            self._log_message(record.getMessage())
        return True

    def _log_message(self, message: str) -> None:
        self._write_entries([(time.time(), message)])

    def _describe_start(self, trial: Trial) -> str:
        searched = self._sweep.space.select_searched(trial.params)
        return f"Trial {trial.number} started: {format_assignments(searched)}"

    def _describe_end(self, trial: Trial) -> str:
        return f"Trial {trial.number} {trial.state} at epoch {trial.epochs}: {describe_result(self._sweep, trial)}"

    def _write_entries(self, entries: list[tuple[float, str]]) -> None:
        """A log that cannot be written must not stop the sweep."""
        with suppress(OSError), get_log_path(self._sweep, None).open("ab") as file:
            for timestamp, message in entries:
                line = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(timestamp))}  {message}\n"
                file.write(line.encode(errors="backslashreplace"))
