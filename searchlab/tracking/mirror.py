"""Copying a sweep to MLflow. A Mirror starts from MLflow's own contents, so a sync can be repeated on any server."""

import json
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from searchlab.filesystem import write_text_atomically
from searchlab.study.origin import describe_repetition, find_original_trial
from searchlab.study.outcomes import is_training
from searchlab.study.storage import CorruptDirectoryError
from searchlab.study.sweep import RUN_IDS_FILE, Sweep
from searchlab.study.trial import Trial
from searchlab.tracking.batching import RUN_NAME_TAG, BatchingClient, get_sqlite_path
from searchlab.tracking.capture.replay import CallReplayer
from searchlab.tracking.client import open_artifact_repository
from searchlab.tracking.links import link_retrained_runs
from searchlab.tracking.run import MirroredRun, to_milliseconds
from searchlab.tracking.sweep_runs import BEST_TRIAL_TAG, PARENT_KEY, SweepRuns
from searchlab.tracking.text import MAX_VALUE_LENGTH, escape_undecodable
from searchlab.tracking.trial_values import TrialValues, format_params, list_best_keys, list_varied_params
from searchlab.tracking.views import save_views

if TYPE_CHECKING:
    from mlflow import MlflowClient

CHECKPOINT_TAG = "mlflow.searchlab.files"
RUN_STATUSES = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "finished": "FINISHED",
    "completed": "FINISHED",
    "stopped": "FINISHED",  # the UI shows KILLED with the icon of FAILED
    "interrupted": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}

logger = logging.getLogger("searchlab")


class Mirror:
    def __init__(self, sweep: Sweep, client: "MlflowClient", *, save_run_ids: bool = True) -> None:
        self.sweep = sweep
        self.client = cast("MlflowClient", BatchingClient(client)) if get_sqlite_path(client.tracking_uri) else client
        self._save_run_ids = save_run_ids
        self._runs = SweepRuns(sweep, self.client)
        self._replayers: dict[int, CallReplayer] = {}
        self._synced_states: dict[int, tuple[Any, ...]] = {}
        """For the trials that are not training, whose runs need no update until this value changes."""
        self._saved_run_ids: dict[str, str] = {}
        self._varied_params: list[str] | None = None

    @property
    def parent_run_id(self) -> str:
        return self._runs.by_key[PARENT_KEY].run_id

    def sync_runs(self, *, is_running: bool, progress: Callable[[int], None] = lambda trial_count: None) -> None:
        """`is_running` is whether a driver is running the sweep. After an error, create a new Mirror."""
        sweep = self.sweep
        state = "running"
        if not is_running:
            state = "finished" if sweep.finished else "interrupted"
        tags = {"outcome": state, "sweep.epochs": json.dumps(sweep.space.epochs)} | _build_data_tags(sweep)
        parent = self._runs.get_or_create_run(PARENT_KEY, sweep.name, sweep.created, tags)
        varied_params = list_varied_params(sweep)
        if varied_params != self._varied_params or not is_running:
            self._varied_params = varied_params
            self._synced_states.clear()
            save_views(self.client, sweep, self._runs.experiment_id, parent.run_id)
        finalists = sweep.finalists
        for trial in sweep.trials:
            trial_state = (trial.state, trial.is_paused, trial.epochs, trial.ended, trial.assessed)
            if is_training(trial) or self._synced_states.get(trial.number) != trial_state:
                self._sync_trial(trial, state, finalists)
                self._synced_states[trial.number] = trial_state
                progress(trial.number + 1)
        summary = {}
        if finalists:
            tags[BEST_TRIAL_TAG] = str(finalists[0].number)
            summary = TrialValues(sweep, finalists[0]).summary
        parent.log_changes(tags, format_params(_build_sweep_params(sweep)), summary)
        parent.set_status(RUN_STATUSES[state])
        if sweep.origin and not is_running:
            link_retrained_runs(self._runs, sweep.origin)
        if isinstance(self.client, BatchingClient):
            self.client.flush_writes()
        run_ids = {key: run.run_id for key, run in self._runs.by_key.items() if "/" not in key}
        if self._save_run_ids and run_ids != self._saved_run_ids:
            write_text_atomically(sweep.path / RUN_IDS_FILE, json.dumps(run_ids))
            self._saved_run_ids = run_ids

    def _sync_trial(self, trial: Trial, sweep_state: str, finalists: list[Trial]) -> None:
        outcome = _get_outcome(trial, sweep_state)
        tags = {"outcome": outcome, "mlflow.parentRunId": self.parent_run_id} | _build_data_tags(self.sweep)
        mismatch = trial.describe_checkpoint_mismatch() if trial in finalists and sweep_state == "finished" else None
        if mismatch:
            tags["checkpoint_caution"] = escape_undecodable(mismatch)
        error = trial.get_error()
        if error:
            tags["error"] = escape_undecodable(error)[-MAX_VALUE_LENGTH:]
        name = _build_run_name(self.sweep, trial)
        run = self._runs.get_or_create_run(str(trial.number), name, trial.started, tags)
        if run.tags.get(RUN_NAME_TAG) == f"{self.sweep.name}-{trial.number:03d}":  # keep a name that the user chose
            tags[RUN_NAME_TAG] = name
        values = TrialValues(self.sweep, trial, self._varied_params or [])
        if trial.number not in self._replayers:
            self._replayers[trial.number] = CallReplayer(self._runs, trial)
        replayer = self._replayers[trial.number]
        if replayer.has_key_conflict(values.metric_keys):  # MLflow can neither rename nor delete a metric
            self._replayers.pop(trial.number).discard_runs()
            self._sync_trial(trial, sweep_state, finalists)
            return
        if _has_all_epochs(run, trial, values):  # Other runs are sent again, and MLflow drops duplicates.
            run.epoch_count = trial.epochs
        if "error" in run.tags and not error:  # the trial has continued
            self.client.delete_tag(run.run_id, "error")
            del run.tags["error"]
        summary = values.summary or _retract_scores(run, self.sweep)
        run.log_changes(tags, values.params, summary, values.build_history(run.epoch_count))
        run.epoch_count = max(0, trial.epochs - 1)  # A program may add metrics to its latest epoch.
        replayer.replay_calls(values.metric_keys, RUN_STATUSES[outcome])
        if sweep_state == "finished":
            try:
                self._sync_artifacts(run, trial, is_finalist=trial in finalists)
            except CorruptDirectoryError as corruption:
                logger.warning("MLflow lacks files of trial %d. %s", trial.number, corruption)
        run.set_status(RUN_STATUSES[outcome], trial.ended)

    def _sync_artifacts(self, run: MirroredRun, trial: Trial, *, is_finalist: bool) -> None:
        key = (is_finalist and trial.checkpoint) or ""
        uploaded_key = run.tags.get(CHECKPOINT_TAG, "")
        if uploaded_key == key:
            return
        checkpoint = self.sweep.fetch_directory(key) if key else None
        if uploaded_key:
            artifact_uri = self.client.get_run(run.run_id).info.artifact_uri
            open_artifact_repository(self.client, artifact_uri).delete_artifacts("checkpoint")
        if checkpoint:
            self.client.log_artifacts(run.run_id, str(checkpoint), "checkpoint")
            if trial.assessed and trial.assessed.artifacts:
                directory = self.sweep.fetch_directory(trial.assessed.artifacts)
                self.client.log_artifacts(run.run_id, str(directory), "assessment")
        run.log_changes({CHECKPOINT_TAG: key}, params={}, summary={})


def _get_outcome(trial: Trial, sweep_state: str) -> str:
    if is_training(trial):
        return "running" if sweep_state == "running" else "interrupted"
    return "paused" if trial.state == "running" else trial.state


def _has_all_epochs(run: MirroredRun, trial: Trial, values: TrialValues) -> bool:
    """The status and the end time are set last. A trial that continues after it has ended gets a new end time."""
    if not trial.ended or run.status == "RUNNING" or run.end_time != to_milliseconds(trial.ended):
        return False
    return run.metrics.keys() >= set(values.curve_keys.values())


def _retract_scores(run: MirroredRun, sweep: Sweep) -> dict[str, float]:
    """Return the summary of a trial that failed after it had scores. A metric cannot be deleted, but NaN sorts last."""
    return {key: math.nan for key in list_best_keys(sweep.space) if not math.isnan(run.metrics.get(key, math.nan))}


def _build_run_name(sweep: Sweep, trial: Trial) -> str:
    """Name a retrained trial after the trial that it repeats, as in `sahc-007-seed-1001`."""
    if not sweep.origin:
        return f"{sweep.name}-{trial.number:03d}"
    original = find_original_trial(sweep.origin, trial)
    number = f"{original.number:03d}" if original else "defaults"
    return f"{sweep.origin.name}-{number}-{describe_repetition(sweep, trial).replace(' ', '-')}"


def _build_sweep_params(sweep: Sweep) -> dict[str, Any]:
    """Omit the settings that may change on resume, because MLflow's params are immutable."""
    space = sweep.space
    return {
        "sweep.trainable": sweep.source.reference,
        "sweep.objective": ", ".join(f"{mode} {name}" for mode, name in zip(space.mode, space.metric, strict=True)),
        "sweep.sampler": space.sampler,
        "sweep.seed": space.seed,
    }


def _build_data_tags(sweep: Sweep) -> dict[str, str]:
    tags = {"data": sweep.data.name, "data_fingerprint": sweep.data.fingerprint} if sweep.data else {}
    if sweep.labels:
        tags["caution"] = ", ".join(sweep.labels)
    return tags
