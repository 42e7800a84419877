"""The TrialRunner of a function or command, whose checkpoints are the files that it writes."""

import contextlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from searchlab.execution.export_check import check_export
from searchlab.execution.programs.host import ProgramHost
from searchlab.execution.programs.program import Program, ProgramSettings
from searchlab.execution.programs.progress_log import restore_state
from searchlab.execution.trial_failures import TrialError, read_checkpoint
from searchlab.execution.trial_runner import TrialRunner
from searchlab.provenance.file_access import suspend_logging
from searchlab.study.messages import StepResult, TrialFailure
from searchlab.study.storage import CorruptDirectoryError


class ProgramRunner(TrialRunner):
    _host: ProgramHost | None = None

    @property
    def needs_main_thread(self) -> bool:
        return not self._config.source.command

    @property
    def _programs(self) -> list[Program]:
        return self._host.programs if self._host else []

    def release_trainable(self) -> None:
        with suspend_logging():
            if self._host:
                self._host.close()
        super().release_trainable()

    def save_checkpoint(self) -> StepResult:
        return self._collect_result(self._save_before_leaving, StepResult())

    def _collect_result(self, fill_result: Callable[[StepResult], None], result: StepResult) -> StepResult:
        def fill_with_late_metrics(result: StepResult) -> None:
            try:
                fill_result(result)
            finally:
                result.has_read_epochs = any(program.epochs_marker.exists() for program in self._programs)
                if isinstance(self._trainable, Program):  # Folds and refits rename their metrics.
                    result.late_metrics |= self._trainable.history.late_metrics
                    self._trainable.history.late_metrics.clear()

        with suspend_logging():
            result = super()._collect_result(fill_with_late_metrics, result)
            if result.failure and result.failure.kind == "checkpoint":
                shutil.rmtree(self._root, ignore_errors=True)
        if self._host and self._best_score >= self._task.checkpoint_threshold:
            result.needs_final_save = not result.is_complete and (self._host.has_files or self._epoch == 1)
        return result

    def _start_trial(self) -> None:
        """The programs return their earlier epochs again, so the count starts from 0."""
        task = self._task
        self._epoch = 0
        self._best_epoch = task.best_epoch.number if task.best_epoch else 0
        if task.resume and not self._root.exists():
            with (
                contextlib.suppress(CorruptDirectoryError),
                read_checkpoint(self._config.storage, task.resume.checkpoint) as directory,
            ):
                restore_state(directory, self._root)
        context = self._create_context()
        source = self._config.source
        scheme = self._config.scheme
        settings = ProgramSettings(
            objectives=[scheme.refit.objective] if scheme.refit else self._config.objectives,
            root=self._root,
            project=Path(str(source.root)) if source.command and not source.command.script_words else Path.cwd(),
            socket_directory=self._temp_directory,
            dataset_path=self._dataset.path if self._dataset else None,
            is_refit=bool(scheme.refit),
        )
        self._host = ProgramHost(self._config.storage, task.kept)
        spec = self._host.bind_spec(self._spec, source, task.params, settings)
        self._trainable = scheme.create_trainable(spec, task.params, context, self._dataset)
        self._last_save_time = time.monotonic()

    def _run_epoch(self, result: StepResult) -> bool:
        best_score = self._best_score
        can_continue = super()._run_epoch(result)
        assert self._host
        if self._best_score > best_score:
            self._best_epoch = self._epoch
            self._keep_files(result, is_final=False)
        elif self._host.has_unkept_weights(self._best_epoch):
            self._keep_files(result, is_final=False)
        return can_continue

    def _save_best(self) -> None:
        """`_run_epoch` keeps the files instead."""

    def _replace_lost_checkpoint(self, returned: Any) -> None:
        """A program's epochs have no checkpoints of their own."""

    def _keep_files(self, result: StepResult, *, is_final: bool) -> None:
        assert self._host
        if self._best_epoch and self._best_score >= self._task.checkpoint_threshold:
            kept = self._host.keep_files(
                self._generate_key(f"best{self._best_epoch}"), self._best_epoch, is_final=is_final
            )
            result.kept += [kept] if kept else []

    def _finish_trial(self, result: StepResult) -> None:
        try:
            for program in self._programs:
                program.run_to_end()
        finally:
            self._keep_files(result, is_final=True)
        if self._task.should_test_load and self._spec.can_export:
            check_export(self._spec, self._programs[0], self._dataset)

    def _save_before_leaving(self, result: StepResult) -> None:
        if self._programs and self._best_epoch == self._epoch:
            for program in self._programs:
                program.wait_for_save()
        if self._programs:
            self._keep_files(result, is_final=True)
            self._save_resume_point(result)

    @property
    def _can_save(self) -> bool:
        """On one machine, a trial resumes from its directory as it is."""
        return bool(self._config.resource_files and self._host and self._host.has_files)

    def _save_state(self, directory: Path) -> None:
        for program in self._programs:
            program.log.copy_state(directory)

    def _create_metric_error(self) -> TrialError:
        if not self._programs:
            return super()._create_metric_error()
        program = self._programs[0]
        name = next((name for name in program.settings.objectives if name not in program.history.names), None)
        command = self._config.source.command
        if not name:
            message = (
                f"{self._spec.name} did not report {' and '.join(self._config.objectives)} in {self._epoch} epochs."
            )
        elif command and name in command.metric_patterns:
            message = f"the pattern '{command.metric_patterns[name]}' for {name!r} matched no number in the output."
        elif command:
            message = (
                f"{self._describe_missing_metric(name, program.history.names)} Print `{name}=VALUE` or a JSON line, "
                "call searchlab.log_metrics, or add `metric_patterns`."
            )
        else:
            message = f"{self._describe_missing_metric(name, program.history.names)} Return it, yield it, or log it."
        output = program.get_last_output()
        return TrialError(
            TrialFailure("metric", f"{message} Its last output:\n{output.rstrip()}" if output else message)
        )
