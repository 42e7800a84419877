"""The sweep's registered models, each with its own validation and test scores."""

from searchlab.registry.annotations import is_evaluation_of
from searchlab.registry.client import RegisteredModel
from searchlab.registry.evaluation_log import list_sweep_evaluations
from searchlab.report.blocks import Blocks, Table
from searchlab.report.cells import Cell, build_param_cells, format_cell, format_params
from searchlab.report.models import read_sweep_models
from searchlab.report.sections.configurations import list_varied_params
from searchlab.study.sweep import Sweep


def summarize_champions(sweep: Sweep) -> str | None:
    models = read_sweep_models(sweep)
    if models.error:
        return f"Unknown, because the registry cannot be read. {models.error}"
    if models.versions and not models.champions:
        return f"None from this sweep: {models.versions[0]} has been replaced."
    return " ".join(_describe_champion(sweep, champion) for champion in models.champions) or None


def build_models_section(sweep: Sweep) -> Blocks:
    models = read_sweep_models(sweep)
    if not models.versions:
        return
    names = list_varied_params(sweep)
    rows: list[list[Cell]] = [
        [
            f"{model} (champion)" if model in models.champions else str(model),
            model.manifest.describe_origin(),
            model.manifest.seed,
            model.manifest.value,
            summarize_test_scores(sweep, model),
            *build_param_cells(model.manifest.params, names),
        ]
        for model in models.versions
    ]
    caption = "The models that were promoted from this sweep, newest first, with the latest test score of each."
    if any(model.manifest.method for model in models.versions):
        caption += " For an ensemble or a refit, the validation score is its trial's."
    yield Table("models", caption, ["model", "origin", "seed", sweep.space.metric[0], "test", *names], rows)


def summarize_test_scores(sweep: Sweep, model: RegisteredModel) -> str | None:
    """Return the model's latest scores on each dataset, or None if it has not been evaluated."""
    latest = {
        evaluation.data: f"{evaluation.headline} on {evaluation.data}"
        for evaluation in list_sweep_evaluations(sweep)
        if is_evaluation_of(evaluation, model)
    }
    return "; ".join(latest.values()) or None


def _describe_champion(sweep: Sweep, model: RegisteredModel) -> str:
    manifest = model.manifest
    test_scores = summarize_test_scores(sweep, model)
    params = format_params(manifest.params, list_varied_params(sweep))
    owner = "That trial's" if manifest.method else "Its"
    sentences = [
        f"{model} is {manifest.describe_origin()}.",
        f"{owner} validation {manifest.metric} is {format_cell(manifest.value)}.",
    ]
    if test_scores:
        sentences.append(f"The model's test score is {test_scores}.")
    if sweep.best and manifest.params != sweep.best.params:
        sentences.append(f"It is not the sweep's best trial: it has {params or 'the defaults'}.")
    return " ".join(sentences)
