"""Finding, restoring and creating a sweep's experiment and runs in MLflow."""

import hashlib
import itertools
import socket
from typing import TYPE_CHECKING

from searchlab.study.sweep import Sweep
from searchlab.tracking.client import get_or_create_experiment, iterate_pages
from searchlab.tracking.run import MirroredRun, to_milliseconds
from searchlab.tracking.text import escape_undecodable, sanitize_value

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

PARENT_KEY = "parent"
# These tags are internal, and MLflow's UI hides tags that start with `mlflow.`.
SWEEP_ID_TAG = "mlflow.searchlab.sweep"
RUN_KEY_TAG = "mlflow.searchlab.run"
DIRECTORY_TAG = "mlflow.searchlab.directory"
BEST_TRIAL_TAG = "best_trial"
MAX_EXPERIMENTS_PER_SEARCH = 100


class SweepRuns:
    def __init__(self, sweep: Sweep, client: "MlflowClient") -> None:
        self.sweep = sweep
        self.client = client
        self.by_key: dict[str, MirroredRun] = {}
        """A key is PARENT_KEY, a trial's number, or `NUMBER/ID` for a nested run that the trial's code started."""
        directory = escape_undecodable(f"{socket.gethostname()}:{sweep.path}")
        self._directory_digest = hashlib.sha256(directory.encode()).hexdigest()
        runs = search_sweep_runs(client, sweep.id)
        self.experiment_id = runs[0].info.experiment_id if runs else self._claim_experiment()
        if runs and client.get_experiment(self.experiment_id).lifecycle_stage == "deleted":
            client.restore_experiment(self.experiment_id)
            runs = search_sweep_runs(client, sweep.id)
        for run in runs:
            self._register_run(run)

    def get_or_create_run(self, key: str, name: str, start_time: float, tags: dict[str, str]) -> MirroredRun:
        if key not in self.by_key:
            tags = tags | {SWEEP_ID_TAG: self.sweep.id, RUN_KEY_TAG: key, DIRECTORY_TAG: self._directory_digest}
            tags = {tag: sanitize_value(value) for tag, value in tags.items()}
            run = self.client.create_run(self.experiment_id, to_milliseconds(start_time), tags, _sanitize_name(name))
            self.by_key[key] = MirroredRun(self.client, run.info.run_id, tags=tags)
        return self.by_key[key]

    def discard_run(self, run_id: str) -> None:
        """Delete a run, so that it is not restored."""
        self.client.delete_tag(run_id, SWEEP_ID_TAG)
        self.client.delete_run(run_id)

    def _register_run(self, run: "Run") -> None:
        key = run.data.tags[RUN_KEY_TAG]
        is_deleted = run.info.lifecycle_stage == "deleted"
        # A duplicate comes from a request that timed out on the client but succeeded on the server.
        is_obsolete = key in self.by_key
        if key.isdecimal():
            if int(key) >= len(self.sweep.trials):
                return
            # A copy of the directory, or a journal restored from a backup, reuses trial numbers under the same id.
            if run.info.start_time != to_milliseconds(self.sweep.trials[int(key)].started):
                if run.data.tags.get(DIRECTORY_TAG) != self._directory_digest:
                    return
                is_obsolete = True
        if is_obsolete:
            if not is_deleted:
                self.discard_run(run.info.run_id)
            return
        if is_deleted:
            self.client.restore_run(run.info.run_id)
        data = run.data
        self.by_key[key] = MirroredRun(
            self.client, run.info.run_id, run.info.status, data.tags, data.params, data.metrics, run.info.end_time
        )

    def _claim_experiment(self) -> str:
        """Use the sweep's name, unless another sweep does. A sweep that starts again keeps its experiment."""
        name = _sanitize_name(self.sweep.name)
        digest = self._directory_digest
        experiment = self.client.get_experiment_by_name(name)
        if not experiment or experiment.lifecycle_stage == "active":
            experiment_id = get_or_create_experiment(self.client, name, {DIRECTORY_TAG: digest})
            owner = self.client.get_experiment(experiment_id).tags.get(DIRECTORY_TAG, digest)
            query = f"tags.{BEST_TRIAL_TAG} LIKE '%'"
            if owner == digest and not self.client.search_runs([experiment_id], query, max_results=1):
                self.client.set_experiment_tag(experiment_id, DIRECTORY_TAG, digest)
                return experiment_id
        return get_or_create_experiment(self.client, f"{name}-{self.sweep.id[:8]}", {DIRECTORY_TAG: digest})


def search_sweep_runs(client: "MlflowClient", sweep_id: str, key: str | None = None) -> list["Run"]:
    """Return active runs first. Search every experiment, because the sweep's directory may have been renamed."""
    from mlflow.entities import ViewType

    experiments = iterate_pages(client.search_experiments, ViewType.ALL)
    query = f"tags.`{SWEEP_ID_TAG}` = '{sweep_id}'"
    if key:
        query += f" and tags.`{RUN_KEY_TAG}` = '{key}'"
    runs: list[Run] = []
    for batch in itertools.batched(experiments, MAX_EXPERIMENTS_PER_SEARCH):
        experiment_ids = [experiment.experiment_id for experiment in batch]
        runs += iterate_pages(client.search_runs, experiment_ids, query, ViewType.ALL)
    return sorted(runs, key=lambda run: run.info.lifecycle_stage == "deleted")


def _sanitize_name(name: str) -> str:
    return escape_undecodable(name)[:240]
