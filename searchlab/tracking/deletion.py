"""Delete the runs of some sweeps from MLflow, except those that a registered model refers to."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from searchlab.tracking.client import iterate_pages, open_artifact_repository
from searchlab.tracking.sweep_runs import search_sweep_runs

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion


class RunDeletion:
    def __init__(self, client: "MlflowClient", sweep_ids: Iterable[str], *, keeps_all: bool) -> None:
        self._client = client
        self._runs = [run for sweep_id in sweep_ids for run in search_sweep_runs(client, sweep_id)]
        self._kept_ids = {run.info.run_id for run in self._runs} if keeps_all else set()
        self.models: list[str] = []
        """The registered versions that refer to a run, as `NAME/version`."""
        for version in iterate_pages(client.search_model_versions):
            required_ids = self._find_required_ids(version)
            if required_ids:
                self._kept_ids |= required_ids
                self.models.append(f"{version.name}/{version.version}")

    @property
    def run_count(self) -> int:
        return sum(run.info.run_id not in self._kept_ids for run in self._runs)

    def delete_runs(self) -> None:
        """Also delete their artifacts, which MLflow keeps until `mlflow gc`, and the experiments that become empty."""
        for run in self._runs:
            if run.info.run_id not in self._kept_ids:
                open_artifact_repository(self._client, run.info.artifact_uri).delete_artifacts()
                if run.info.lifecycle_stage == "active":
                    self._client.delete_run(run.info.run_id)
        kept_experiment_ids = {run.info.experiment_id for run in self._runs if run.info.run_id in self._kept_ids}
        for experiment_id in {run.info.experiment_id for run in self._runs} - kept_experiment_ids:
            self._delete_experiment_if_empty(experiment_id)

    def _find_required_ids(self, version: "ModelVersion") -> set[str]:
        """Return the runs that `version` comes from, stores its files in or links to, and their parents."""
        references = " ".join(map(str, [version.run_id, version.source, version.description, *version.tags.values()]))
        runs = [run for run in self._runs if run.info.run_id in references]
        parent_ids = {run.data.tags.get("mlflow.parentRunId", run.info.run_id) for run in runs}
        return parent_ids | {run.info.run_id for run in runs}

    def _delete_experiment_if_empty(self, experiment_id: str) -> None:
        client = self._client
        experiment = client.get_experiment(experiment_id)
        has_content = client.search_runs([experiment_id], max_results=1) or client.search_logged_models([experiment_id])
        if experiment.lifecycle_stage == "active" and not has_content:
            client.rename_experiment(experiment_id, f"{experiment.name} (deleted, {experiment_id})")  # frees the name
            client.delete_experiment(experiment_id)
