"""Scheduling: which task runs next, how a result changes its trial, and when the sweep ends."""

import logging
import math
import sys
import time
from collections import Counter

from searchlab.errors import Failure, UserError
from searchlab.provenance.input_files import describe_reported_changes
from searchlab.space.search_space import Params
from searchlab.study.checkpoints import CheckpointManager
from searchlab.study.events import (
    EpochsRead,
    FilesKept,
    MetricsAdded,
    ParamsEnqueued,
    ResumePointSaved,
    TrialAssessed,
)
from searchlab.study.messages import StepResult, TimeLimits, TrialFailure, TrialTask
from searchlab.study.recorder import StudyRecorder
from searchlab.study.scheduler import Scheduler
from searchlab.study.trial import AssessmentResult, Epoch, Trial
from searchlab.study.trial_logs import append_output

MAX_RETRIES = 3
"""Per trial, counted since its latest new epoch."""
RETRYABLE_FAILURES = ("lost", "memory", "ram", "data")
MAX_INITIAL_FAILURES = 5
"""The sweep stops when this many trials have failed and it has no results."""
MAX_SAME_FAILURES = 3
"""The same limit for a command's identical errors. Two could well be invalid configurations."""
MIN_ASSESSMENT_BUDGET_SECONDS = 3600.0
"""Assessments begin when `time` has expired, so each gets `time` again, and at least this."""
UNRESPONSIVE_WORKER_SECONDS = 120.0
STOP_TIMEOUT_SECONDS = 8.0
"""For a trial that was stopped on request to finish its epoch."""

logger = logging.getLogger("searchlab")


class SpaceError(UserError):
    """An error in the space's `key` that is only detectable by running a trial."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Coordinator:
    def __init__(self, recorder: StudyRecorder, *, can_assess: bool, can_save: bool) -> None:
        self.recorder = recorder
        self.sweep = recorder.sweep
        self.space = recorder.sweep.space
        self.checkpoints = CheckpointManager(self.sweep)
        self.fatal_error: UserError | Failure | None = None
        """Set when the driver must stop. The sweep remains resumable."""
        self._can_assess = can_assess
        self._can_save = can_save
        self._scheduler = Scheduler(recorder, self.can_start_trial, can_save=can_save)
        self._deadlines: dict[int, float] = {}
        """By trial number, for every task that `get_next_task` has returned and that has not ended."""
        self._started_numbers: set[int] = set()
        """Of the tasks that have reached a worker."""
        self._stopping_numbers: set[int] = set()
        """Of the tasks whose trials `stop_trial` has ended."""
        self._retry_counts: Counter[int] = Counter()
        self._assessed_numbers: set[int] = set()
        """Trials assessed in this run, successfully or not."""
        self._has_tested_load = False
        self._has_changed_inputs = False
        """From then on no result is recorded, because a worker reports each change only once."""

    @property
    def is_done(self) -> bool:
        has_work = self._deadlines or self._scheduler.has_trials or self.can_start_trial()
        return not (has_work or self._list_unassessed_finalists())

    def get_next_task(self) -> TrialTask | None:
        trial = self._select_trial()
        if not trial:
            return None
        self._deadlines[trial.number] = math.inf
        limits = self._get_time_limits(trial)
        if trial.succeeded:
            checkpoint = trial.best.checkpoint if trial.best else None
            return TrialTask(trial.number, trial.params, trial.seed, checkpoint_to_assess=checkpoint, limits=limits)
        return TrialTask(
            trial.number,
            trial.params,
            trial.seed,
            recorded_epochs=trial.epochs,
            resume=trial.resume,
            best_epoch=trial.best,
            kept=trial.kept,
            rungs=self.recorder.rungs,
            best_score=self.sweep.get_score(trial),
            checkpoint_threshold=self._get_checkpoint_threshold(),
            should_save_last_epoch=self._can_save and not self.sweep.origin,
            should_test_load=not self._has_tested_load,
            limits=limits,
        )

    def start_task(self, number: int) -> None:
        """Set the deadline by which the worker must have ended the task. It allows the import a timeout of its own."""
        self._started_numbers.add(number)
        if number in self._stopping_numbers:
            self._deadlines[number] = time.monotonic() + STOP_TIMEOUT_SECONDS
        elif self.space.trial_timeout:
            self._deadlines[number] = time.monotonic() + 2 * self.space.trial_timeout + UNRESPONSIVE_WORKER_SECONDS

    def record_result(self, number: int, result: StepResult) -> bool:
        """Commit `result` to the journal, and return whether the task of trial `number` continues."""
        trial = self.sweep.trials[number]
        self.checkpoints.register_checkpoints(result)
        append_output(self.sweep, number, result.output)
        self._check_inputs(result.inputs)
        if self._has_changed_inputs:
            self._end_task(number)
            return False
        self.recorder.record_inputs(result.inputs)
        was_running = trial.state == "running"
        is_assessing = self._can_assess and number not in self._stopping_numbers
        if was_running:
            self._record_training(trial, result)
        elif result.failure and (is_assessing or result.failure.kind == "storage"):
            self._handle_failure(trial, result.failure)
        elif result.assessed:
            self._record_assessment(trial, result.assessed)
        kept = next((files for files in reversed(result.kept) if files.epoch <= trial.epochs), None)
        if kept:
            self.recorder.record_event(FilesKept(trial_number=number, files=kept))
        self.recorder.commit()
        needs_final_save = was_running and result.needs_final_save and trial in self.sweep.finalists
        if (trial.state == "running" or needs_final_save) and not result.failure:
            return True
        self._end_task(number)
        return False

    def delete_unreferenced_files(self) -> None:
        """Sync the journal before this call."""
        self.checkpoints.delete_unreferenced_checkpoints()
        self.checkpoints.delete_trial_directories(self._deadlines)

    def reset_retries(self, number: int) -> None:
        self._retry_counts.pop(number, None)

    def should_pause(self, number: int) -> bool:
        """Return whether trial `number` should save and release its worker until it is promoted."""
        return self.sweep.trials[number].is_paused

    def has_ended(self, number: int) -> bool:
        return self.sweep.trials[number].state != "running"

    def pause_trial(self, number: int) -> None:
        """Take back trial `number`, which has released its worker, to resume from its latest checkpoint."""
        self._end_task(number)
        self._scheduler.add_trial(self.sweep.trials[number])
        self.recorder.commit()

    def stop_trial(self, number: int) -> None:
        """End trial `number` with the score that it has, unless it has ended. Its worker leaves, or is killed."""
        trial = self.sweep.trials[number]
        self._scheduler.remove_trial(trial)
        if trial.state == "running" and number in self._deadlines:
            self._stopping_numbers.add(number)
            if number in self._started_numbers:
                self.start_task(number)
        if trial.state == "running" and trial.best:
            self.recorder.end_trial(trial, "stopped")
        elif trial.state == "running":
            self.recorder.end_trial(trial, "failed", "It was stopped on request before it had a score.")
        self.recorder.commit()

    def enqueue_params(self, params: Params) -> None:
        """Start the complete, valid configuration `params` next, even if `trials` have already started."""
        self.recorder.record_event(ParamsEnqueued(params=params))
        self.recorder.commit()

    def count_runnable_tasks(self) -> int:
        """Return how many workers the sweep could use now. Without a limit on `trials`, it is sys.maxsize."""
        task_count = len(self._deadlines) + len(self._scheduler.queue)
        if self.space.repeatable and task_count:
            return task_count
        task_count += self._scheduler.count_promotions()
        if not self.can_start_trial():
            return max(task_count + len(self._list_unassessed_finalists()), int(self._scheduler.has_trials))
        if not self.sweep.planned_trials:
            return sys.maxsize
        enqueued_count = len(self.sweep.enqueued_params) * self.space.seeds
        return task_count + max(1, enqueued_count, self.sweep.planned_trials - len(self.sweep.trials))

    def expire_trials(self) -> list[int]:
        """End the tasks that are past their deadlines, and return their numbers for a kill."""
        expired_numbers = [number for number, deadline in self._deadlines.items() if deadline < time.monotonic()]
        for number in expired_numbers:
            if number in self._stopping_numbers:
                self._end_task(number)
                continue
            message = f"Exceeded trial_timeout ({self.space.trial_timeout:g} s), and its worker does not respond."
            self.record_result(number, StepResult(failure=TrialFailure("failed", message)))
        return expired_numbers

    def _get_time_limits(self, trial: Trial) -> TimeLimits:
        timeout = self.space.trial_timeout or math.inf
        budget = self.space.time or math.inf
        if trial.succeeded:
            return TimeLimits(timeout, budget=max(budget, MIN_ASSESSMENT_BUDGET_SECONDS))
        saved_epochs = trial.history[: trial.resume.epoch] if trial.resume else []
        used = sum(epoch.seconds for epoch in saved_epochs)
        return TimeLimits(timeout, used, budget - self.recorder.elapsed, self.sweep.longest_epoch_seconds)

    def _select_trial(self) -> Trial | None:
        """Prefer a trial to train, then a finalist to assess."""
        trial = self._scheduler.select_trial(is_idle=not self._is_training(), can_promote=not self._should_end())
        self.recorder.commit()
        return trial or next(iter(self._list_unassessed_finalists()), None)

    def _is_training(self) -> bool:
        return any(self.sweep.trials[number].state == "running" for number in self._deadlines)

    def _end_task(self, number: int) -> None:
        del self._deadlines[number]
        self._started_numbers.discard(number)
        self._stopping_numbers.discard(number)

    def _check_inputs(self, digests: dict[str, str | None]) -> None:
        changes = describe_reported_changes(self.sweep.inputs, digests)
        if changes and not self._has_changed_inputs:
            self._has_changed_inputs = True
            self.fatal_error = UserError(
                f"The sweep stopped, because its trials would not be comparable: {changes[0]}. "
                "Restore it and resume, or start a new sweep with --name NEW."
            )

    def _record_training(self, trial: Trial, result: StepResult) -> None:
        if result.has_read_epochs and not trial.has_read_epochs:
            self.recorder.record_event(EpochsRead(trial_number=trial.number))
        for epoch in result.epochs:
            self._record_epoch(trial, epoch)
            if trial.state != "running":
                return
        for number, metrics in result.late_metrics.items():
            if number <= trial.epochs:
                self.recorder.record_event(
                    MetricsAdded(trial_number=trial.number, epoch_number=number, metrics=metrics)
                )
        if result.resume:
            self.recorder.record_event(ResumePointSaved(trial_number=trial.number, resume_point=result.resume))
        if result.is_complete or trial.epochs == self.space.epochs:
            self._complete_trial(trial, result.failure)
        elif result.failure:
            self._handle_failure(trial, result.failure)
        elif trial.best and self._is_out_of_time():
            self.recorder.end_trial(trial, "stopped", out_of_time=True)
        elif trial.best and not self.space.repeatable and self.sweep.has_reached_target:
            self.recorder.end_trial(trial, "stopped", is_promotable=True)

    def _record_epoch(self, trial: Trial, epoch: Epoch) -> None:
        self.reset_retries(trial.number)
        is_at_rung = self.recorder.record_epoch(trial, epoch)
        for name in self.space.metric:
            if not math.isfinite(epoch.metrics.get(name, 0)):
                self.recorder.end_trial(trial, "diverged", f"{name} was {epoch.metrics[name]} at epoch {epoch.number}.")
                return
        if is_at_rung:
            self._scheduler.handle_rung(trial)

    def _complete_trial(self, trial: Trial, failure: TrialFailure | None) -> None:
        """A `failure` after the last epoch costs the trial nothing, but may concern the trials that follow."""
        self._has_tested_load = True
        error = f"After its last epoch:\n{failure.message}" if failure else None
        self.recorder.end_trial(trial, "completed", error)
        if failure and failure.kind == "load" and self.can_start_trial():
            self.fatal_error = SpaceError("model" if self.space.model else "trainable", failure.message)

    def _handle_failure(self, trial: Trial, failure: TrialFailure) -> None:
        if failure.kind == "storage":
            self.fatal_error = Failure(f"Cannot store checkpoints in {self.sweep.storage.uri}: {failure.message}")
        elif failure.kind == "checkpoint":
            notice = f"The trial restarts, because its checkpoint does not load:\n{failure.message}\n"
            append_output(self.sweep, trial.number, notice.encode(errors="backslashreplace"))
            trial.resume = None
            self._scheduler.add_trial(trial)
        elif failure.kind == "time" and trial.state == "running":
            self.recorder.end_trial(trial, "stopped" if trial.best else "failed", failure.message, out_of_time=True)
        elif failure.kind == "metric" and not any(other.best for other in self.sweep.trials):
            self.fatal_error = SpaceError("metric", failure.message)
        elif failure.kind == "program" and not any(other.succeeded for other in self.sweep.trials):
            self.fatal_error = SpaceError("command" if self.space.command else "trainable", failure.message)
        elif failure.kind not in RETRYABLE_FAILURES:
            self._fail_task(trial, failure.message)
        elif self._retry_counts[trial.number] < MAX_RETRIES:
            self._retry_counts[trial.number] += 1
            self._scheduler.add_trial(trial)
        elif failure.kind == "data":
            self.fatal_error = UserError(failure.message)
        else:
            self._fail_task(trial, f"Failed after {MAX_RETRIES + 1} attempts. {failure.message}")

    def _fail_task(self, trial: Trial, error: str) -> None:
        if trial.succeeded:
            result = AssessmentResult(self.space.assess or {}, error=f"Its assessment failed. {error}")
            self._record_assessment(trial, result)
            return
        self.recorder.end_trial(trial, "failed", error)
        failed_count = sum(other.state == "failed" for other in self.sweep.trials)
        if (failed_count >= MAX_INITIAL_FAILURES or self._is_command_broken()) and not self.sweep.has_results:
            self.fatal_error = Failure(f"The first {failed_count} trials all failed. Trial {trial.number}:\n{error}")
        elif failed_count == 1 and self.space.command and not self.sweep.has_results:
            logger.warning("Trial %d failed:\n%s", trial.number, error)

    def _is_command_broken(self) -> bool:
        """Return whether the first trials all failed before an epoch, with the same last line and exit code."""
        trials = [trial for trial in self.sweep.trials[:MAX_SAME_FAILURES] if trial.error and not trial.epochs]
        endings = {tuple(str(trial.error).splitlines()[-2:]) for trial in trials}
        return bool(self.space.command) and len(trials) == MAX_SAME_FAILURES and len(endings) == 1

    def _record_assessment(self, trial: Trial, result: AssessmentResult) -> None:
        self._assessed_numbers.add(trial.number)
        self.recorder.record_event(TrialAssessed(trial_number=trial.number, result=result))

    def can_start_trial(self) -> bool:
        trial_count = len(self.sweep.trials)
        budget = self.space.trial_budget or math.inf
        has_enqueued = self.sweep.enqueued_params or (trial_count > budget and trial_count % self.space.seeds)
        has_budget = bool(trial_count < budget or has_enqueued) and not self._should_end()
        return has_budget and not self.recorder.suggester.is_exhausted()

    def _should_end(self) -> bool:
        return self._is_out_of_time() or self.sweep.has_reached_target

    def _is_out_of_time(self) -> bool:
        return self.recorder.elapsed >= (self.space.time or math.inf)

    def _list_unassessed_finalists(self) -> list[Trial]:
        """Return none while a trial is training, as the finalists may change. The next run retries a failure."""
        if not self._can_assess or self._scheduler.has_trials or self._is_training():
            return []
        return [
            trial
            for trial in self.sweep.finalists
            if trial.number not in self._deadlines
            and trial.number not in self._assessed_numbers
            and not (trial.assessed and not trial.assessed.error and trial.assessed.settings == self.space.assess)
        ]

    def _get_checkpoint_threshold(self) -> float:
        """Return the last finalist's score. It never decreases, so a worker can use it for a whole trial."""
        if len(self.space.metric) > 1:
            return -math.inf
        finalists = self.sweep.finalists
        return self.sweep.get_score(finalists[-1]) if len(finalists) >= self.sweep.finalist_count else -math.inf
