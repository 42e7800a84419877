"""The model card, in Markdown."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from searchlab.formatting import escape_markdown, format_count
from searchlab.registry.manifest import ModelManifest
from searchlab.tasks import get_task
from searchlab.tracking.links import replace_section

LABEL_WARNINGS = {
    "synthetic data": "**Synthetic data.** These scores say nothing about real data.",
    "offline": "**Offline.** An output depends on later inputs, so these scores are not comparable with online ones.",
}
VALIDATION_NOTE = 'The section "Scores" is from validation data.'
FORMAT_1_NOTE = re.compile(r"(?m)^- No score here is from test data\..*$")
SCORE_TAG_PREFIX = "test_score/"
COUNT_TAG_PREFIX = "test_evaluations/"
SEEDS_TAG_PREFIX = "test_seeds/"
"""A version's tags. Each prefix is followed by a dataset's name."""
NO_DATASET = "No dataset of the store: the trainable loads its own data."


def render_model_card(name: str, manifest: ModelManifest) -> str:
    summary = (
        f"{manifest.source.module}:{manifest.source.attribute}, from {manifest.describe_origin()}: "
        f"seed {manifest.seed}, epoch {manifest.epoch}. Code version {manifest.code_version}."
    )
    blocks = [f"# {escape_markdown(name)}", escape_markdown(summary)]
    blocks += [LABEL_WARNINGS[label] for label in manifest.labels]
    sections: dict[str, Iterable[str]] = {
        "Scores": _describe_scores(manifest),
        "Checks": [f"{check.name}, {check.outcome}: {check.detail}" for check in manifest.checks],
        "Data": get_task(manifest.task).describe_data(manifest.data) if manifest.data else [NO_DATASET],
        "Params": [f"{key}: {json.dumps(value)}" for key, value in manifest.params.items()],
    }
    for title, items in sections.items():
        blocks += _render_section(title, map(escape_markdown, items))
    blocks += _render_section("Limits", _describe_limits(manifest))
    return "\n\n".join(blocks) + "\n"


def add_test_scores(card: str, tags: Mapping[str, str]) -> str:
    """Return `card` with the test scores in a version's `tags`. Its other text, which users may edit, is kept."""
    items = list(describe_test_scores(tags, include_seeds=True))
    if not items:
        return card
    section = "\n\n".join(_render_section("Test scores", map(escape_markdown, items)))
    return replace_section(FORMAT_1_NOTE.sub(f"- {VALIDATION_NOTE}", card), "test scores", section)


def describe_test_scores(tags: Mapping[str, str], *, include_seeds: bool = False) -> Iterator[str]:
    for data in sorted(key.removeprefix(SCORE_TAG_PREFIX) for key in tags if key.startswith(SCORE_TAG_PREFIX)):
        count = format_count(int(tags.get(COUNT_TAG_PREFIX + data, 1)), "evaluation")
        yield f"Test score on {data}: {tags[SCORE_TAG_PREFIX + data]}. That test data has had {count}, by any model."
        if include_seeds and SEEDS_TAG_PREFIX + data in tags:
            yield f"{tags[SEEDS_TAG_PREFIX + data]}."


def _describe_scores(manifest: ModelManifest) -> Iterator[str]:
    estimate = manifest.estimate
    if estimate and estimate.method != "best_epoch":
        yield f"Estimate for new data: {estimate}: {estimate.description}."
    scope = f", the mean of {manifest.folds} folds" if manifest.folds else ""
    score = f"{manifest.metric} {manifest.value:.4g}{scope}"
    yield f"{score}. This score selected the epoch and the trial, so it is optimistic."
    if manifest.method:
        yield f"These are the scores of the sweep's models. The {manifest.method} has trained on their validation data."
    if manifest.stopped_at:
        of_maximum = f" of {manifest.epochs}" if manifest.epochs else ""
        yield f"Its trial was stopped after {manifest.stopped_at}{of_maximum} epochs."
    confirmed = manifest.confirmed
    if confirmed:
        interval = f", 95% interval {confirmed['low']:.4g} to {confirmed['high']:.4g}" if "low" in confirmed else ""
        yield f"Its configuration on {confirmed['seeds']} fresh seeds: mean {confirmed['mean']:.4g}{interval}."
        yield confirmed["verdict"]
    else:
        yield "Not confirmed on fresh seeds."
    other_metrics = [f"{key} {value:.4g}" for key, value in manifest.metrics.items() if key != manifest.metric]
    if other_metrics:
        yield f"At the same epoch: {', '.join(other_metrics)}."


def _describe_limits(manifest: ModelManifest) -> Iterator[str]:
    yield VALIDATION_NOTE
    if not manifest.exported:
        yield "This is a checkpoint: `searchlab.load_registered` restores the trainable. MLflow cannot serve it."


def _render_section(title: str, items: Iterable[str]) -> list[str]:
    bullets = "\n".join(f"- {item}" for item in items)
    return [f"## {title}", bullets] if bullets else []
