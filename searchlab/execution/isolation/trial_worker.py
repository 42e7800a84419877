"""Run tasks sequentially, each in a new fork of a template. A built-in trainable keeps its process."""

import shutil
import time
from dataclasses import replace

from searchlab.execution.isolation.deadlines import Deadlines
from searchlab.execution.isolation.exit_causes import (
    classify_exit,
    classify_oom_kill,
    count_oom_kills,
    extract_stacks,
    quote_last_lines,
)
from searchlab.execution.isolation.template_client import TemplateClient
from searchlab.execution.isolation.trial_process import get_capture_directory
from searchlab.execution.worker_config import WorkerConfig
from searchlab.provenance.input_tracker import InputTracker
from searchlab.study.checkpoints import TRIALS_DIRECTORY
from searchlab.study.messages import StepResult, TrialFailure, TrialTask
from searchlab.tracking.capture.transfer import RecordCollector


class TrialWorker:
    """It has the methods of a TrialRunner. Whatever happens to the trial's process, they return a result."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._is_built_in = config.source.is_built_in
        self._inputs = InputTracker(config.inputs, config.source.root)
        self._template = self._start_template()
        self._has_used_process = False
        """Whether a task has run in the template's current fork."""
        self._save_interval_seconds: float | None = None

    def set_task(self, task: TrialTask) -> None:
        if self._has_used_process and not self._is_built_in:
            self._template.disconnect_trial()  # It exits while the driver prepares the first step.
        self._unsent_task: TrialTask | None = replace(task, save_interval_seconds=self._save_interval_seconds)
        self._deadlines = Deadlines(task.limits)
        self._oom_kill_count = count_oom_kills()
        self._records: RecordCollector | None = None

    def run_step(self) -> StepResult:
        return self._collect_result(should_save=False)

    def save_checkpoint(self) -> StepResult:
        return self._collect_result(should_save=True)

    def end_task(self) -> None:
        """Wait for the cleanup of a trial that has been stopped."""
        if self._has_used_process and not self._is_built_in:
            self._template.end_trial()

    def close(self) -> None:
        self.end_task()
        self._template.close()
        self._inputs.close()

    def _start_template(self) -> TemplateClient:
        return TemplateClient(self._config, None if self._is_built_in else self._inputs.log_directory)

    def _collect_result(self, *, should_save: bool) -> StepResult:
        failure = self._prepare_process() if self._unsent_task else None
        result = StepResult(failure=failure) if failure else self._call_process(should_save=should_save)
        self._save_interval_seconds = result.save_interval_seconds or self._save_interval_seconds
        has_ended = should_save or result.is_complete or result.assessed or result.failure
        if (result.failure and result.failure.requires_restart) or (has_ended and not self._is_built_in):
            self._template.end_trial()
        result.output = self._template.read_output()
        self._template.clear_output()
        result.inputs = self._inputs.collect_digests()
        if result.failure:
            result.failure = classify_oom_kill(result.failure, self._oom_kill_count)
        try:
            result.mlflow_records = self._records.collect_records() if self._records else b""
        except OSError as error:
            return StepResult(failure=TrialFailure("storage", str(error)), inputs=result.inputs, output=result.output)
        return result

    def _prepare_process(self) -> TrialFailure | None:
        """Wait until a process is ready for the task."""
        if self._has_used_process and not self._template.connection:
            self._discard_process()
        if not self._template.is_alive:
            self._template.close()
            self._template = self._start_template()
        self._inputs.start_trial()
        template = self._template
        seconds, failure = self._deadlines.get_import_limit()
        if not template.wait_until(lambda: template.connection, seconds):
            return self._kill_process(failure)
        if not template.connection:
            return self._explain_exit()
        assert template.pid
        self._has_used_process = True
        self._capture_directory = get_capture_directory(template.directory, template.pid)
        self._records = RecordCollector(self._capture_directory, self._config.storage)
        return None

    def _discard_process(self) -> None:
        """Wait for the previous trial's exit, which frees its memory, ports and locks."""
        self._template.end_trial()
        self._template.read_output()
        self._template.clear_output()
        shutil.rmtree(self._capture_directory, ignore_errors=True)
        shutil.rmtree(self._template.directory / TRIALS_DIRECTORY, ignore_errors=True)
        self._has_used_process = False

    def _call_process(self, *, should_save: bool) -> StepResult:
        template = self._template
        seconds, timeout_failure = self._deadlines.get_call_limit()
        start_time = time.monotonic()
        template.send_request(self._unsent_task, should_save=should_save)
        self._unsent_task = None
        is_in_time = template.wait_until(lambda: template.has_final_result or template.exit_code is not None, seconds)
        self._deadlines.record_call(time.monotonic() - start_time)
        result = template.result or StepResult()
        if not is_in_time:
            result.failure = self._kill_process(timeout_failure)
        elif not template.has_final_result:
            result.failure = self._explain_exit()
        return result

    def _kill_process(self, failure: TrialFailure) -> TrialFailure:
        self._template.kill_trial()
        output = self._template.read_output()
        details = quote_last_lines(output) if self._config.source.command else extract_stacks(output)
        return replace(failure, message=details + failure.message)

    def _explain_exit(self) -> TrialFailure:
        assert self._template.exit_code is not None
        return classify_exit(self._template.exit_code, self._template.read_output())
