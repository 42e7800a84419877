"""Run tasks sequentially in one process: train, checkpoint and assess."""

import contextlib
import gc
import inspect
import json
import math
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from searchlab.devices import select_device
from searchlab.errors import suggest_name
from searchlab.execution.cross_validation import list_members
from searchlab.execution.export_check import check_export
from searchlab.execution.gpu_packing import measure_gpu_usage, release_gpu_memory
from searchlab.execution.rng_state import load_rng_state, save_rng_state, seed_generators
from searchlab.execution.trial_failures import (
    TrialError,
    classify_error,
    parse_metrics,
    read_checkpoint,
    write_checkpoint,
)
from searchlab.execution.worker_config import WorkerConfig
from searchlab.filesystem import list_files
from searchlab.store import CorruptDatasetError, Dataset
from searchlab.study.checkpoints import TRIALS_DIRECTORY
from searchlab.study.messages import StepResult, TrialFailure, TrialTask
from searchlab.study.rungs import find_rung
from searchlab.study.storage import CorruptDirectoryError, generate_key
from searchlab.study.trial import AssessmentResult, Epoch, ResumePoint
from searchlab.trainable import Context
from searchlab.trainable.epochs_observer import observe_epochs
from searchlab.trainable.mlflow_redirect import reset_active_runs
from searchlab.trainable.spec import TrainableSpec

REPORT_INTERVAL_SECONDS = 0.05
"""In seconds. Shorter epochs are batched into one result, which costs more than they do. A rung ends a batch."""
FIRST_SAVE_INTERVAL_SECONDS = 0.25
"""In seconds. The two limits below set the later intervals."""
MAX_SAVE_TIME_FRACTION = 0.02
MAX_SAVE_BYTES_PER_SECOND = 2e6
MAX_LISTED_METRICS = 20
KEPT_DIRECTORY = "trial_directory"
"""In a class's best checkpoint, if the class has written to its trial directory."""


class TrialRunner:
    """Runs a trainable class. `ProgramRunner` extends it for functions and commands."""

    reports_every_epoch = False

    def __init__(self, config: WorkerConfig, spec: TrainableSpec, temp_directory: Path) -> None:
        self._config = config
        self._spec = spec
        self._temp_directory = temp_directory
        for name in self._spec.config_fields.defaults:  # This builds the validators, which each fork would repeat.
            with contextlib.suppress(Exception):
                self._spec.config_fields.normalize_default(name)
        self._save_interval_seconds = FIRST_SAVE_INTERVAL_SECONDS
        self._dataset: Dataset | None = None
        self._trainable: Any = None

    @property
    def needs_main_thread(self) -> bool:
        """Whether the runner must be called on another thread, to leave the main one to the trainable."""
        return False

    def set_task(self, task: TrialTask) -> None:
        self._task = task
        self.release_trainable()
        sweep_directory = self._config.inputs.sweep_directory
        parent = sweep_directory if sweep_directory and sweep_directory.is_dir() else self._temp_directory
        self._root = parent.resolve() / TRIALS_DIRECTORY / str(task.number)
        self._trial_directory = self._root / "files"
        self._scored_epoch = 0
        self._has_read_epochs = False
        self._metric_names: dict[str, None] = {}
        release_gpu_memory()
        self._device = select_device(use_gpu=bool(self._config.gpu_fraction))
        self._epoch = task.resume.epoch if task.resume else 0
        self._saved_epoch = self._epoch
        self._best_score = task.best_score
        self._save_interval_seconds = task.save_interval_seconds or self._save_interval_seconds

    def release_trainable(self) -> None:
        self._trainable = None

    def run_step(self, report_last_epoch: Callable[[StepResult], None] = lambda result: None) -> StepResult:
        """Train until there is a result to report, or run the assessment.

        `report_last_epoch` gets the result before any code that follows the last epoch, which may crash or hang.
        """
        if self._task.checkpoint_to_assess:
            return self._collect_result(self._assess_checkpoint, StepResult())
        result = self._collect_result(self._train_epochs, StepResult())
        if not result.is_complete or result.failure or self._config.source.is_built_in:
            return result
        report_last_epoch(result)
        return self._collect_result(self._finish_trial, result)

    def save_checkpoint(self) -> StepResult:
        """Save a resume point now, because the task is about to leave this worker."""
        return self._collect_result(self._save_resume_point, StepResult())

    def _collect_result(self, fill_result: Callable[[StepResult], None], result: StepResult) -> StepResult:
        try:
            fill_result(result)
        except (Exception, SystemExit) as error:
            result.failure = classify_error(error)
            self.release_trainable()
        result.has_read_epochs |= self._has_read_epochs
        try:
            if self._dataset:
                self._dataset.verify_trial_files()  # They are memory-mapped, so a change reaches a running trial.
        except CorruptDatasetError as error:
            return StepResult(failure=classify_error(error))
        return result

    def _create_context(self) -> Context:
        seed_generators(self._task.seed)
        # Each trial gets a new memory map, so that it cannot see another trial's writes.
        try:
            self._dataset = self._config.data.open_dataset() if self._config.data else None
        except OSError as error:
            raise TrialError(TrialFailure("data", f"Cannot open the dataset: {error}")) from None
        data = self._dataset.for_trials() if self._dataset else None
        try:
            self._trial_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TrialError(TrialFailure("storage", str(error))) from None
        return Context(
            data, self._device, self._task.seed, self._config.epochs, self._trial_directory, self._task.number
        )

    def _create_trainable(self) -> None:
        reset_active_runs()
        context = self._create_context()
        spec = replace(self._spec, cls=self._create_observed_trainable)
        self._trainable = self._config.scheme.create_trainable(spec, self._task.params, context, self._dataset)

    def _create_observed_trainable(self, config: Any, context: Context) -> Any:
        return self._spec.cls(config, observe_epochs(context, lambda: setattr(self, "_has_read_epochs", True)))

    def _try_load(self, directory: Path) -> str | None:
        """Return the error from `load(directory)`, or None. Out-of-memory, disk-full and CUDA errors propagate."""
        try:
            self._trainable.load(directory)
        except Exception as error:
            failure = classify_error(error)
            if failure.kind != "failed" or failure.requires_restart:
                raise
            return failure.message
        return None

    def _start_trial(self) -> None:
        self._lost_best_epoch = self._find_lost_best_epoch()
        self._create_trainable()
        if self._task.resume:
            self._restore_trial(self._task.resume)
        self._last_save_time = time.monotonic()

    def _find_lost_best_epoch(self) -> Epoch | None:
        """Return the best epoch if its checkpoint is corrupt. Restart the trial unless it trains that epoch again."""
        best_epoch = self._task.best_epoch
        if not best_epoch or not best_epoch.checkpoint:
            return None
        try:
            with read_checkpoint(self._config.storage, best_epoch.checkpoint):
                return None
        except CorruptDirectoryError as error:
            if self._epoch >= best_epoch.number:
                raise TrialError(TrialFailure("checkpoint", str(error))) from None
            return best_epoch

    def _restore_trial(self, resume_point: ResumePoint) -> None:
        try:
            with read_checkpoint(self._config.storage, resume_point.checkpoint) as directory:
                message = self._try_load(directory)
                if not message:
                    load_rng_state(directory, self._device)
        except (CorruptDirectoryError, FileNotFoundError, json.JSONDecodeError) as error:  # Format 1 has no checksums.
            message = str(error)
        if message:
            raise TrialError(TrialFailure("checkpoint", message))

    def _train_epochs(self, result: StepResult) -> None:
        if self._trainable is None:
            self._start_trial()
        start_time = time.monotonic()
        while self._run_epoch(result):
            if time.monotonic() - self._last_save_time >= self._save_interval_seconds:
                self._save_resume_point(result)
            scale = 1 if result.resume else self._task.report_interval_scale  # A kill would lose an unreported save.
            is_due = time.monotonic() - start_time >= REPORT_INTERVAL_SECONDS * scale
            if self._is_at_rung or self.reports_every_epoch or is_due:
                break
        is_extensible = result.is_complete and self._epoch == self._config.epochs and not self._has_read_epochs
        if is_extensible and self._task.should_save_last_epoch and self._best_score >= self._task.checkpoint_threshold:
            interval_seconds = result.save_interval_seconds
            self._save_resume_point(result)
            result.save_interval_seconds = interval_seconds  # Only periodic saves set the next trial's interval.
        if self._config.gpu_fraction:
            result.gpu_share = float(self._trainable.gpu_share()) if self._spec.can_measure_gpu else measure_gpu_usage()

    def _run_epoch(self, result: StepResult) -> bool:
        """Return whether another epoch may follow."""
        self._is_at_rung = False
        start_time = time.perf_counter()
        try:
            returned = self._trainable.step()
        except StopIteration:
            if not self._epoch and not self._spec.is_program:
                raise
            self._check_has_score()
            result.is_complete = True
            return False
        seconds = time.perf_counter() - start_time
        self._epoch += 1
        if self._epoch <= self._task.recorded_epochs:
            self._replace_lost_checkpoint(returned)
            return True
        metrics = parse_metrics(returned, "step")
        values = self._get_objective_values(metrics)
        is_finite = all(map(math.isfinite, values))
        checkpoint = self._update_best(values[0] * self._config.score_sign) if values and is_finite else None
        if is_finite and self._epoch == self._config.epochs:
            self._check_has_score()
        result.epochs.append(Epoch(self._epoch, metrics, seconds, time.time(), checkpoint))
        result.is_complete = is_finite and self._epoch == self._config.epochs
        return is_finite and not result.is_complete

    def _get_objective_values(self, metrics: dict[str, float]) -> list[float]:
        """Return nothing for an epoch without validation. Raise TrialError if an objective's name is misspelled."""
        self._metric_names |= dict.fromkeys(metrics)
        missing_names = [name for name in self._config.objectives if name not in metrics]
        if not missing_names:
            self._is_at_rung = find_rung(self._task.rungs, self._epoch, self._scored_epoch) is not None
            self._scored_epoch = self._epoch
            return [metrics[name] for name in self._config.objectives]
        is_misspelled = _strip_punctuation(missing_names[0]) in map(_strip_punctuation, metrics)
        if is_misspelled or len(missing_names) < len(self._config.objectives):
            raise TrialError(TrialFailure("metric", self._describe_missing_metric(missing_names[0], metrics)))
        return []

    def _check_has_score(self) -> None:
        if self._best_score == -math.inf:
            raise self._create_metric_error()

    def _create_metric_error(self) -> TrialError:
        message = self._describe_missing_metric(self._config.objectives[0], self._metric_names)
        return TrialError(TrialFailure("metric", message))

    def _describe_missing_metric(self, name: str, reported_names: Collection[str]) -> str:
        names = list(reported_names)[-MAX_LISTED_METRICS:]
        subject = self._spec.name if self._spec.is_program else "step"
        if not names:
            return f"{subject} reports nothing, so it has no {name!r}."
        return f"{subject} reports {', '.join(names)}, but not {name!r}. {suggest_name(name, names)}"

    def _finish_trial(self, result: StepResult) -> None:
        for member in list_members(self._trainable):
            _finish_generators(member)
        if self._task.should_test_load and self._spec.can_export:
            check_export(self._spec, list_members(self._trainable)[0], self._dataset)
        if self._task.should_test_load and self._spec.can_save:
            self._test_load()

    def _test_load(self) -> None:
        """Save, and load into a new trainable. A bug in `load` would otherwise appear only after the sweep."""
        message = None
        with contextlib.suppress(Exception, SystemExit), TemporaryDirectory() as directory:
            self._trainable.save(Path(directory))
            self.release_trainable()
            gc.collect()  # So that two trainables are never in memory.
            self._create_trainable()
            message = self._try_load(Path(directory))
        if message:
            problem = f"{self._spec.name}.load cannot read what its save wrote, so no checkpoint would be usable."
            raise TrialError(TrialFailure("load", f"{problem} Fix it, and sweep again with --name NEW.\n{message}"))

    def _update_best(self, score: float) -> str | None:
        """Return a new checkpoint's key if `score` is the trial's best and could make it a finalist."""
        if score <= self._best_score:
            return None
        self._best_score = score
        return self._save_best() if score >= self._task.checkpoint_threshold else None

    def _save_best(self) -> str | None:
        if not (self._spec.can_export or self._spec.can_save):
            return None
        key = self._generate_key(f"best{self._epoch}")
        self._write_best(key)
        return key

    def _replace_lost_checkpoint(self, returned: Any) -> None:
        """The recorded score describes the new weights only if training has repeated exactly."""
        lost = self._lost_best_epoch
        if lost and lost.checkpoint and lost.number == self._epoch:
            metrics = parse_metrics(returned, "step")
            if all(metrics.get(name) == lost.metrics[name] for name in self._config.objectives):
                self._config.storage.delete(lost.checkpoint)
                self._write_best(lost.checkpoint)

    def _write_best(self, key: str) -> None:
        write_state = self._trainable.export if self._spec.can_export else self._trainable.save
        with write_checkpoint(self._config.storage, key) as directory:
            write_state(directory)
            if list_files(self._trial_directory):
                shutil.copytree(self._trial_directory, directory / KEPT_DIRECTORY, dirs_exist_ok=True)

    @property
    def _can_save(self) -> bool:
        return self._spec.can_save

    def _save_state(self, directory: Path) -> None:
        self._trainable.save(directory)
        save_rng_state(directory, self._device)

    def _save_resume_point(self, result: StepResult) -> None:
        if not self._can_save or self._epoch == self._saved_epoch:
            return
        start_time = time.monotonic()
        key = self._generate_key(f"resume{self._epoch}")
        with write_checkpoint(self._config.storage, key) as directory:
            self._save_state(directory)
            size_bytes = sum(file.stat().st_size for file in directory.rglob("*"))
        result.resume = ResumePoint(key, self._epoch, size_bytes)
        self._saved_epoch = self._epoch
        self._last_save_time = time.monotonic()
        save_seconds = self._last_save_time - start_time
        self._save_interval_seconds = max(save_seconds / MAX_SAVE_TIME_FRACTION, size_bytes / MAX_SAVE_BYTES_PER_SECOND)
        result.save_interval_seconds = self._save_interval_seconds

    def _assess_checkpoint(self, result: StepResult) -> None:
        storage = self._config.storage
        checkpoint_key = self._generate_key("assessed")
        artifacts_key = self._generate_key("artifacts")
        settings = self._spec.build_assessment_settings(self._config.assessment_settings)
        with (
            write_checkpoint(storage, checkpoint_key) as checkpoint,
            write_checkpoint(storage, artifacts_key) as artifacts,
        ):
            with read_checkpoint(storage, str(self._task.checkpoint_to_assess)) as best_checkpoint:
                shutil.copytree(best_checkpoint, checkpoint, dirs_exist_ok=True)
            context = self._create_context()
            scheme = self._config.scheme
            metrics = scheme.assess_checkpoint(self._spec, checkpoint, settings, context, artifacts, self._dataset)
        result.assessed = AssessmentResult(self._config.assessment_settings, metrics, checkpoint_key, artifacts_key)

    def _generate_key(self, label: str) -> str:
        return generate_key(f"trial{self._task.number}-{label}")


def _finish_generators(trainable: Any) -> None:
    """Resume the generators among the attributes of `trainable`, so that the code after a loop's last `yield` runs."""
    for value in list(getattr(trainable, "__dict__", {}).values()):
        if inspect.isgenerator(value) and value.gi_suspended:
            next(value, None)
            value.close()  # The loop may be longer than `epochs`, or endless.


def _strip_punctuation(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
