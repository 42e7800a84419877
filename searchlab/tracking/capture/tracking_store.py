"""The tracking store of a user's code. It appends each call to a local file, which several processes may share."""

import threading
from typing import Any

from mlflow import entities
from mlflow.store.entities import PagedList
from mlflow.store.tracking.abstract_store import AbstractStore
from mlflow.utils.async_logging.run_operations import RunOperations
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME
from mlflow.utils.search_utils import SearchLoggedModelsUtils, SearchUtils
from mlflow.utils.time import get_current_time_millis
from mlflow.utils.validation import _validate_dataset_inputs, _validate_logged_model_name, _validate_metric

from searchlab.tracking.capture.entities import MODEL_PREFIX, RUN_PREFIX, Entity, EntityReader, generate_id
from searchlab.tracking.capture.mlflow_objects import build_model, build_run, get_directory, get_experiment_id
from searchlab.tracking.capture.records import append_lines, encode_record
from searchlab.tracking.capture.upstream import get_upstream_client, resolve_artifact_uri
from searchlab.tracking.text import sanitize_key

EXPERIMENT_PREFIX = "searchlab-"
"""Every experiment exists, and its id is this and its name. All runs go to the sweep's experiment in the end."""


class CaptureStore(AbstractStore):
    def __init__(self) -> None:
        super().__init__()
        self._thread_state = threading.local()

    def get_experiment(self, experiment_id: str) -> entities.Experiment:
        name = str(experiment_id).removeprefix(EXPERIMENT_PREFIX)
        return entities.Experiment(str(experiment_id), name, get_directory().as_uri(), "active")

    def get_experiment_by_name(self, experiment_name: str) -> entities.Experiment:
        return self.get_experiment(self.create_experiment(experiment_name))

    def create_experiment(self, name: str, artifact_location: Any = None, tags: Any = None) -> str:
        return EXPERIMENT_PREFIX + name

    def search_experiments(self, **options: Any) -> PagedList:
        return get_upstream_client().search_experiments(**options)

    def create_run(self, experiment_id: str, user_id: str, start_time: int, tags: Any, run_name: Any) -> entities.Run:
        run_id = generate_id(RUN_PREFIX)
        values = _to_dict(tags) | ({MLFLOW_RUN_NAME: run_name} if run_name else {})
        attributes = {"start_time": int(start_time), "parent": values.get(MLFLOW_PARENT_RUN_ID)}
        _write_record(run_id, attributes=attributes, tags=values)
        return self.get_run(run_id)

    def get_run(self, run_id: str) -> entities.Run:
        if run_id.startswith(RUN_PREFIX):
            return build_run(self._read_entities().get_entity(run_id))
        run = get_upstream_client().get_run(run_id)
        run.info._artifact_uri = resolve_artifact_uri(run.info.artifact_uri)
        return run

    def update_run_info(self, run_id: str, run_status: int, end_time: int | None, run_name: Any) -> entities.RunInfo:
        attributes = {"status": entities.RunStatus.to_string(run_status), "end_time": end_time}
        _write_record(run_id, attributes=attributes, tags={MLFLOW_RUN_NAME: run_name} if run_name else {})
        return build_run(self._read_entities().get_entity(run_id)).info

    def log_batch(self, run_id: str, metrics: Any, params: Any, tags: Any) -> None:
        pairs = [(str(param.key), str(param.value)) for param in params]
        _write_record(run_id, metrics=list(map(_encode_metric, metrics)), params=pairs, tags=_to_dict(tags))

    def log_batch_async(self, run_id: str, metrics: Any, params: Any, tags: Any) -> RunOperations:
        """Write at once, because the trial's process may end before a queue is flushed."""
        self.log_batch(run_id, metrics, params, tags)
        return RunOperations([])

    def delete_tag(self, run_id: str, key: str) -> None:
        _write_record(run_id, tags={key: None})

    def log_inputs(self, run_id: str, datasets: Any = None, models: Any = None) -> None:
        if datasets:
            _validate_dataset_inputs(datasets)
            _write_record(run_id, datasets=[dataset.to_dictionary() for dataset in datasets])

    def log_outputs(self, run_id: str, models: Any) -> None:
        for model in models:
            if model.model_id.startswith(MODEL_PREFIX):
                _write_record(model.model_id, attributes={"step": int(model.step)})

    def get_metric_history(self, run_id: str, metric_key: str, **_: Any) -> PagedList:
        if not run_id.startswith(RUN_PREFIX):
            return PagedList(get_upstream_client().get_metric_history(run_id, metric_key), None)
        metrics = self._read_entities().get_entity(run_id).metrics
        return PagedList([entities.Metric(**metric) for metric in metrics if metric["key"] == metric_key], None)

    def _search_runs(self, experiment_ids: list[str], filter_string: str, *options: Any) -> tuple[list[Any], Any]:
        """Return the trial's own runs before the workspace's."""
        page = get_upstream_client().search_runs(_find_upstream_ids(experiment_ids), filter_string, *options)
        _, _, order_by, page_token = options
        own_runs = [build_run(run) for run in self._list_entities(RUN_PREFIX) if not page_token]
        own_runs = [
            run for run in SearchUtils.filter(own_runs, filter_string) if run.info.experiment_id in experiment_ids
        ]
        return SearchUtils.sort([*own_runs, *page], order_by), page.token

    def create_logged_model(
        self, name: Any, source_run_id: Any, tags: Any, params: Any, model_type: Any, **_: Any
    ) -> entities.LoggedModel:
        _validate_logged_model_name(name)
        model_id = generate_id(MODEL_PREFIX)
        attributes = {"name": name or "model", "parent": source_run_id, "type": model_type, "status": "PENDING"}
        _write_record(model_id, attributes=attributes | {"start_time": get_current_time_millis()})
        self.log_batch(model_id, [], params or [], tags)
        return self.get_logged_model(model_id)

    def get_logged_model(self, model_id: str, allow_deleted: bool = False) -> entities.LoggedModel:
        if model_id.startswith(MODEL_PREFIX):
            return build_model(self._read_entities().get_entity(model_id))
        model = get_upstream_client().get_logged_model(model_id)
        model.artifact_location = resolve_artifact_uri(model.artifact_location)
        return model

    def finalize_logged_model(self, model_id: str, status: Any) -> entities.LoggedModel:
        _write_record(model_id, attributes={"status": str(status)})
        return self.get_logged_model(model_id)

    def set_logged_model_tags(self, model_id: str, tags: Any) -> None:
        self.log_batch(model_id, [], [], tags)

    def log_logged_model_params(self, model_id: str, params: Any) -> None:
        self.log_batch(model_id, [], params, [])

    def search_logged_models(self, experiment_ids: list[str], filter_string: Any, *options: Any) -> PagedList:
        """The workspace is searched only for the experiment of one of its runs, as in a `runs:/` URI."""
        if get_experiment_id() not in experiment_ids:
            upstream_ids = _find_upstream_ids(experiment_ids)
            return get_upstream_client().search_logged_models(upstream_ids, filter_string, *options)
        models = [build_model(model) for model in reversed(self._list_entities(MODEL_PREFIX))]
        return PagedList(SearchLoggedModelsUtils.filter_logged_models(models, filter_string), None)

    def _ignore_call(self, *args: Any, **kwargs: Any) -> None:
        """A trial cannot change an experiment, or delete a run or a model."""

    set_experiment_tag = delete_experiment_tag = rename_experiment = _ignore_call
    delete_experiment = restore_experiment = delete_run = restore_run = delete_logged_model = _ignore_call
    record_logged_model = link_traces_to_run = _ignore_call
    delete_logged_model_tag = delete_tag

    def _list_entities(self, prefix: str) -> list[Entity]:
        return [entity for entity in self._read_entities().entities.values() if entity.id.startswith(prefix)]

    def _read_entities(self) -> EntityReader:
        """Each thread has its own reader, because a lock could be held during a fork."""
        reader = getattr(self._thread_state, "reader", None)
        if not reader or reader.directory != get_directory():
            reader = self._thread_state.reader = EntityReader(get_directory())
        reader.read_records()
        return reader


def _write_record(entity_id: str, **fields: Any) -> None:
    append_lines(get_directory(), encode_record({"id": entity_id, **fields}))


def _find_upstream_ids(experiment_ids: list[str]) -> list[str]:
    upstream_ids = []
    for experiment_id in map(str, experiment_ids):
        if not experiment_id.startswith(EXPERIMENT_PREFIX):
            upstream_ids.append(experiment_id)
        elif experiment := get_upstream_client().get_experiment_by_name(experiment_id.removeprefix(EXPERIMENT_PREFIX)):
            upstream_ids.append(experiment.experiment_id)
    return upstream_ids


def _to_dict(tags: Any) -> dict[str, str]:
    return {str(tag.key): str(tag.value) for tag in tags or []}


def _encode_metric(metric: entities.Metric) -> dict[str, Any]:
    """Validate now, because an error in the mirror could not be fixed."""
    _validate_metric(sanitize_key(metric.key), metric.value, metric.timestamp, metric.step)
    numbers = {"value": float(metric.value), "timestamp": int(metric.timestamp), "step": int(metric.step)}
    links = {name: getattr(metric, name) for name in ("model_id", "dataset_name", "dataset_digest")}
    return {"key": metric.key, **numbers, **{name: value for name, value in links.items() if value}}
