"""Logging a trial's recorded MLflow calls. Top-level runs merge into the trial's run; nested runs stay nested."""

import itertools
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from searchlab.filesystem import sync_file
from searchlab.study.trial import Trial
from searchlab.tracking.capture.entities import MODEL_PREFIX, RUN_PREFIX, Entity, EntityReader
from searchlab.tracking.capture.records import FILES_DIRECTORY, RECORDS_FILE
from searchlab.tracking.capture.transfer import get_capture_directory
from searchlab.tracking.client import iterate_pages
from searchlab.tracking.run import MirroredRun
from searchlab.tracking.sweep_runs import BEST_TRIAL_TAG, SweepRuns
from searchlab.tracking.text import escape_undecodable, find_free_key, sanitize_key, sanitize_value
from searchlab.tracking.views import MODEL_TAG

if TYPE_CHECKING:
    from mlflow.entities import LoggedModel, Metric

OFFSET_TAG = "mlflow.searchlab.records"
"""The number of bytes of the records file that a trial's run has."""
MODEL_KEY_TAG = "mlflow.searchlab.model"
USER_PREFIX = "user/"
RESERVED_TAGS = {"outcome", "error", "data", "data_fingerprint", "caution", BEST_TRIAL_TAG, MODEL_TAG, "mlflow.runName"}
RESERVED_ARTIFACTS = {"checkpoint", "assessment"}
IGNORED_TAG_PREFIXES = ("mlflow.searchlab.", "mlflow.parentRunId", "mlflow.source.name", "mlflow.modelVersions")


class CallReplayer:
    """Every step can be repeated, so the offset is stored last."""

    def __init__(self, runs: SweepRuns, trial: Trial) -> None:
        self._runs = runs
        self._client = runs.client
        self._trial = trial
        self._run = runs.by_key[str(trial.number)]
        self._models: dict[str, LoggedModel] = {}
        self._metric_names: set[str] = set()
        """The user's metrics that the trial's run has."""
        self._previous_size = 0
        self._reader = EntityReader(get_capture_directory(runs.sweep, trial.number))
        self._reader.read_records(int(self._run.tags.get(OFFSET_TAG, 0)))
        self._forget_sent_values()

    def has_key_conflict(self, journal_keys: Set[str]) -> bool:
        """Return whether a user's metric was logged under a key that the journal has since started to use."""
        return any(
            find_free_key(name, journal_keys, USER_PREFIX) not in self._run.metrics for name in self._metric_names
        )

    def discard_runs(self) -> None:
        """Delete the trial's run, with its nested runs and the user's logged models."""
        for entity in self._reader.entities.values():
            if entity.is_model and (model := self._find_model(entity)):
                self._client.delete_logged_model(model.model_id)
        for key in [key for key in self._runs.by_key if key.partition("/")[0] == str(self._trial.number)]:
            self._runs.discard_run(self._runs.by_key.pop(key).run_id)

    def replay_calls(self, journal_keys: Set[str], trial_status: str) -> None:
        path = self._reader.directory / RECORDS_FILE
        if not path.exists():
            return
        sync_file(path)  # the offset must not exceed what a power failure leaves
        # Records are stored just before the journal's events, whose metric names take precedence, so they wait a pass.
        self._reader.read_records(self._previous_size if trial_status == "RUNNING" else None)
        self._previous_size = path.stat().st_size
        for entity in list(self._reader.entities.values()):
            if entity.is_model:
                self._replay_model(entity)
            elif not entity.id.startswith("m-"):  # a model of the workspace, which a trial only reads
                self._replay_run(entity, journal_keys, trial_status)
        self._run.log_changes({OFFSET_TAG: str(self._reader.offset)}, params={}, summary={})
        self._forget_sent_values()

    def _forget_sent_values(self) -> None:
        for entity in list(self._reader.entities.values()):
            if not _is_nested(entity):
                self._metric_names.update(metric["key"] for metric in entity.metrics)
            self._reader.entities[entity.id] = Entity(entity.id, entity.attributes)

    def _get_run(self, entity_id: str | None) -> MirroredRun:
        entity = self._reader.entities.get(entity_id or "")
        if not entity or not _is_nested(entity):
            return self._run
        tags = {"mlflow.parentRunId": self._get_run(entity.attributes["parent"]).run_id}
        name = entity.tags.get("mlflow.runName") or "nested"
        start_time = entity.attributes["start_time"] / 1000
        return self._runs.get_or_create_run(f"{self._trial.number}/{entity.id}", name, start_time, tags)

    def _replay_run(self, entity: Entity, journal_keys: Set[str], trial_status: str) -> None:
        run = self._get_run(entity.id)
        is_nested = run is not self._run
        tags = _convert_tags(entity, {BEST_TRIAL_TAG} if is_nested else RESERVED_TAGS)
        for key in (tags.keys() & run.tags.keys()) - {key for key, value in tags.items() if value is not None}:
            self._client.delete_tag(run.run_id, key)
            del run.tags[key]
        run.log_changes(
            {key: value for key, value in tags.items() if value is not None},
            _assign_param_keys(entity.params, run.params),
            summary={},
            history=[self._build_metric(metric, set() if is_nested else journal_keys) for metric in entity.metrics],
        )
        if entity.datasets:
            self._client.log_inputs(run.run_id, entity.build_datasets())
        if entity.files:
            with self._link_files(entity, set() if is_nested else RESERVED_ARTIFACTS) as directory:
                self._client.log_artifacts(run.run_id, str(directory))
        if is_nested:
            status = entity.attributes.get("status", "RUNNING")
            end_time = (entity.attributes.get("end_time") or 0) / 1000
            run.set_status(trial_status if status == "RUNNING" else status, end_time)

    def _build_metric(self, fields: dict[str, Any], journal_keys: Set[str]) -> "Metric":
        from mlflow.entities import Metric

        model_id = None
        if fields.get("model_id", "").startswith(MODEL_PREFIX):
            model_id = self._get_or_create_model(self._reader.get_entity(fields["model_id"])).model_id
        return Metric(**fields | {"key": find_free_key(fields["key"], journal_keys, USER_PREFIX), "model_id": model_id})

    def _replay_model(self, entity: Entity) -> None:
        if not entity.is_changed:
            return
        model = self._get_or_create_model(entity)
        params = {sanitize_key(name): sanitize_value(value) for name, value in entity.params}
        new_params = {key: value for key, value in params.items() if key not in model.params}
        if new_params:
            self._client.log_model_params(model.model_id, new_params)
        tags = {key: sanitize_value(value) for key, value in _convert_tags(entity, set()).items() if value is not None}
        if tags:
            self._client.set_logged_model_tags(model.model_id, tags)
        with self._link_files(entity, set()) as directory:
            _update_model_file(directory / "MLmodel", model)
            self._client.log_model_artifacts(model.model_id, str(directory))
        status = entity.attributes.get("status", "PENDING")
        if status != "PENDING":
            self._client.finalize_logged_model(model.model_id, status)
        del self._models[entity.id]  # its params are out of date

    def _find_model(self, entity: Entity) -> "LoggedModel | None":
        query = f"tags.`{MODEL_KEY_TAG}` = '{self._run.run_id}/{entity.id}'"
        return next(iterate_pages(self._client.search_logged_models, [self._runs.experiment_id], query), None)

    def _get_or_create_model(self, entity: Entity) -> "LoggedModel":
        from mlflow.entities import LoggedModelOutput

        model = self._models.get(entity.id) or self._find_model(entity)
        if not model:
            run_id = self._get_run(entity.attributes.get("parent")).run_id
            model = self._client.create_logged_model(
                self._runs.experiment_id,
                name=escape_undecodable(entity.attributes.get("name", "model")),
                source_run_id=run_id,
                tags={MODEL_KEY_TAG: f"{self._run.run_id}/{entity.id}"},
                model_type=entity.attributes.get("type"),
            )
            self._client.log_outputs(run_id, [LoggedModelOutput(model.model_id, entity.attributes.get("step", 0))])
        self._models[entity.id] = model
        return model

    @contextmanager
    def _link_files(self, entity: Entity, reserved_names: Set[str]) -> Iterator[Path]:
        """Yield a directory of links to the entity's new files, under their names in MLflow."""
        root = self._reader.directory.absolute() / FILES_DIRECTORY / entity.id
        with TemporaryDirectory() as directory:
            for name in set(entity.files):
                if (root / name).is_file():  # the user may have deleted it to free space
                    prefix = USER_PREFIX if name.partition("/")[0] in reserved_names else ""
                    link = Path(directory, prefix + escape_undecodable(name).replace("\\", "_"))
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(root / name)
            yield Path(directory)


def _is_nested(entity: Entity) -> bool:
    return not entity.is_model and (entity.attributes.get("parent") or "").startswith(RUN_PREFIX)


def _convert_tags(entity: Entity, reserved_keys: Set[str]) -> dict[str, str | None]:
    return {
        find_free_key(name, reserved_keys, USER_PREFIX): value
        for name, value in entity.tags.items()
        if not name.startswith(IGNORED_TAG_PREFIXES)
    }


def _assign_param_keys(params: list[tuple[str, str]], logged: dict[str, str]) -> dict[str, str]:
    """A param is immutable, so each further value of NAME is logged as user/NAME, user/NAME.2 and so on."""
    assigned = dict(logged)
    for name, text in params:
        value = sanitize_value(text)
        numbered_names = (f"{USER_PREFIX}{name}.{number}" for number in itertools.count(2))
        for key in map(sanitize_key, itertools.chain([name, USER_PREFIX + name], numbered_names)):
            if assigned.setdefault(key, value) == value:
                break
    return assigned


def _update_model_file(link: Path, model: "LoggedModel") -> None:
    """Replace the ids and the path that the model had in the trial's process."""
    from mlflow.models import Model

    if link.exists():
        description = Model.load(link.resolve())
        description.model_id = description.model_uuid = model.model_id
        description.run_id = model.source_run_id
        description.artifact_path = model.artifact_location
        link.unlink()
        description.save(link)
