"""What MLflow's UI shows about a model version after its registration: test scores, and links to and from its runs.

Every step can be repeated, so `sync` completes what an outage or an earlier release left out.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import quote

from searchlab.errors import UserError
from searchlab.formatting import escape_markdown, format_labels
from searchlab.registry import model_card
from searchlab.registry.client import RegisteredModel, Registry, open_registry
from searchlab.registry.evaluation_log import EvaluationRecord, read_evaluations
from searchlab.registry.package import CARD_FILE
from searchlab.registry.seed_scores import list_summary_scores
from searchlab.study.sweep import Sweep
from searchlab.tracking import links
from searchlab.tracking.client import iterate_pages, open_artifact_repository, redact_uri
from searchlab.tracking.run import MirroredRun
from searchlab.tracking.text import MAX_VALUE_LENGTH, sanitize_key, sanitize_value
from searchlab.tracking.views import MODEL_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

MAX_SEED_SCORES = 4
PARENT_RUN_TAG = "mlflow.parentRunId"


def annotate_models(references: Iterable[str], sweep_name: str, note: Callable[[str], None]) -> None:
    """The promotion or the evaluation is already stored, so a failure is passed to `note` and not raised."""
    evaluations = None
    for reference in dict.fromkeys(references):
        try:
            evaluations = evaluations or read_evaluations()
            with open_registry() as registry, contextlib.suppress(UserError):  # a deleted or corrupt version
                _annotate_version(registry, registry.fetch_model(reference), evaluations)
        except Exception as error:  # each of MLflow's stores has its own exception types
            reason = redact_uri(str(error)).splitlines()[0]
            note(
                f"MLflow lacks links or test scores of {reference} ({reason}). `searchlab sync {sweep_name}` adds them."
            )
            return


def annotate_sweep_models(client: "MlflowClient", sweep: Sweep) -> None:
    registry = Registry(client)
    evaluations = read_evaluations()
    for version in iterate_pages(client.search_model_versions, "tags.code_version LIKE '%'"):
        if version.tags.get("sweep") == sweep.name:
            with contextlib.suppress(UserError):  # a corrupt version
                model = registry.fetch_model(f"{version.name}/{version.version}")
                if model.manifest.sweep_id == sweep.id:
                    _annotate_version(registry, model, evaluations)


def _annotate_version(registry: Registry, model: RegisteredModel, evaluations: Sequence[EvaluationRecord]) -> None:
    client = registry.client
    tags = dict(model.tags)
    metrics: dict[str, float] = {}
    latest_by_data = {record.data: record for record in evaluations if is_evaluation_of(record, model)}
    for data, record in latest_by_data.items():
        count = sum(other.shares_groups(record.groups, record.classes) for other in evaluations)
        count_key = sanitize_key(model_card.COUNT_TAG_PREFIX + data)
        count = max(count, int(tags.get(count_key, 0)))  # another workspace may have counted more
        tags |= _build_score_tags(record) | {count_key: str(count)}
        scores = {name: value / record.scale for name, value in list_summary_scores(record.scores).items()}
        scores["evaluations"] = count
        metrics |= {sanitize_key(f"test/{data}/{name}"): value for name, value in scores.items()}
    for key, value in tags.items() - model.tags.items():
        client.set_model_version_tag(model.name, str(model.version), key, value)
    version = client.get_model_version(model.name, str(model.version))
    origin = _annotate_runs(client, model, version.run_id, tags, metrics)
    description = model_card.add_test_scores(version.description or "", tags)
    if origin:
        description = links.replace_section(description, "origin", origin)
    is_overflow_in_card = description[MAX_VALUE_LENGTH:] in model.read_card()  # otherwise it is a user's text
    if description != version.description and is_overflow_in_card:
        client.update_model_version(model.name, str(model.version), sanitize_value(description))
    if latest_by_data:
        _update_card_file(client, version, tags)


def is_evaluation_of(record: EvaluationRecord, model: RegisteredModel) -> bool:
    """Two registries can give one version number to different models. Format 1 did not record `origin`."""
    if (record.model, record.sweep_id) != (str(model), model.manifest.sweep_id):
        return False
    return record.origin == model.manifest.describe_origin() if record.origin else record.time >= model.created


def _build_score_tags(record: EvaluationRecord) -> dict[str, str]:
    tags = {model_card.SCORE_TAG_PREFIX: record.headline + format_labels(record.labels)}
    if record.seeds:
        scores = [
            f"{name} {score.mean / record.scale:.4g} ± {score.std / record.scale:.2g}"
            for name, score in record.seeds.scores.items()
        ]
        text = f"Its configuration on {len(record.seeds.seeds)} confirmed seeds: {', '.join(scores[:MAX_SEED_SCORES])}"
        tags[model_card.SEEDS_TAG_PREFIX] = text
    return {sanitize_key(prefix + record.data): sanitize_value(value) for prefix, value in tags.items()}


def _annotate_runs(
    client: "MlflowClient", model: RegisteredModel, run_id: str, tags: Mapping[str, str], metrics: Mapping[str, float]
) -> str | None:
    """Link the run that has the weights, its trial and its sweep to `model`. Return the Markdown that links back."""
    source = _find_active_run(client, run_id)
    if not source:
        return None
    original = _find_active_run(client, source.data.tags.get(links.ORIGINAL_RUN_TAG))
    trial_run = original or source
    sweep_run = _find_active_run(client, trial_run.data.tags.get(PARENT_RUN_TAG))
    model_link = links.format_link(str(model), f"#/models/{quote(model.name)}/versions/{model.version}")
    lines = [f"Model {model_link} is from {escape_markdown(model.manifest.describe_origin())}."]
    lines += map(escape_markdown, model_card.describe_test_scores(tags))
    for run in filter(None, [source, original, sweep_run]):
        model_names = dict.fromkeys([*filter(None, run.data.tags.get(MODEL_TAG, "").split(", ")), str(model)])
        mirrored_run = MirroredRun(client, run.info.run_id, tags=run.data.tags, metrics=run.data.metrics)
        mirrored_run.log_changes({MODEL_TAG: ", ".join(model_names)}, {}, metrics if run is source else {})
        links.write_run_section(client, run.info.run_id, f"model {model}", " ".join(lines))
    weights_link = links.format_run_link(source.info.run_name, source)
    if not original:
        return f"Its trial in MLflow: {weights_link}."
    original_link = links.format_run_link(original.info.run_name, original)
    return f"Its {'trial' if sweep_run else 'sweep'} in MLflow: {original_link}. Its weights are from {weights_link}."


def _find_active_run(client: "MlflowClient", run_id: str | None) -> "Run | None":
    from mlflow.exceptions import MlflowException

    try:
        run = client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run if run and run.info.lifecycle_stage == "active" else None


def _update_card_file(client: "MlflowClient", version: "ModelVersion", tags: Mapping[str, str]) -> None:
    repository = open_artifact_repository(client, version.source)
    if CARD_FILE not in {file.path for file in repository.list_artifacts()}:  # format 1, after `mlflow gc`
        return
    with TemporaryDirectory() as directory:
        path = Path(repository.download_artifacts(CARD_FILE, directory))
        card = path.read_text(encoding="utf-8")
        updated_card = model_card.add_test_scores(card, tags)
        if updated_card != card:
            path.write_text(updated_card, encoding="utf-8")
            repository.log_artifact(str(path))
