"""The log of evaluations on the sweep's test split."""

from datetime import UTC, datetime

from searchlab.formatting import format_count
from searchlab.registry.evaluation_log import EvaluationRecord, list_sweep_evaluations
from searchlab.report.blocks import Blocks, Table
from searchlab.study.sweep import Sweep


def build_evaluations_section(sweep: Sweep) -> Blocks:
    evaluations = list_sweep_evaluations(sweep)
    if not evaluations:
        return
    rows = [
        [
            f"{datetime.fromtimestamp(evaluation.time, UTC):%Y-%m-%d %H:%M}",
            describe_model(evaluation),
            "this one" if evaluation.sweep_id == sweep.id else "another",
            evaluation.data,
            evaluation.headline,
        ]
        for evaluation in reversed(evaluations)
    ]
    caption = f"Every test evaluation, latest first. {summarize_evaluations(sweep)}"
    yield Table("looks", caption, ["time (UTC)", "model", "sweep", "data", "scores"], rows)


def find_latest_evaluation(sweep: Sweep) -> EvaluationRecord | None:
    """Return the latest evaluation of a model of `sweep`."""
    evaluations = reversed(list_sweep_evaluations(sweep))
    return next((evaluation for evaluation in evaluations if evaluation.sweep_id == sweep.id), None)


def summarize_evaluations(sweep: Sweep) -> str:
    evaluations = list_sweep_evaluations(sweep)
    if not evaluations:
        return "Evaluated 0 times in this workspace. Every score here is from validation."
    summary = f"The test split was evaluated {format_count(len(evaluations), 'time')}"
    own_count = sum(evaluation.sweep_id == sweep.id for evaluation in evaluations)
    if own_count < len(evaluations):
        summary += f", {own_count:,} of them with a model of this sweep"
    if len(evaluations) > 1:
        summary += ". A choice made between evaluations makes later test scores optimistic"
    return f"{summary}."


def describe_model(evaluation: EvaluationRecord) -> str:
    details = "; ".join(filter(None, [evaluation.origin, *evaluation.labels]))
    return f"{evaluation.model} ({details})" if details else evaluation.model
