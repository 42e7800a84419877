"""Links between MLflow's pages, in Markdown descriptions. Text outside searchlab's own sections is never changed."""

import re
from typing import TYPE_CHECKING

from searchlab.formatting import escape_markdown
from searchlab.study.origin import describe_repetition, find_original_trial
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.tracking.run import to_milliseconds
from searchlab.tracking.sweep_runs import PARENT_KEY, SweepRuns, search_sweep_runs
from searchlab.tracking.text import MAX_VALUE_LENGTH
from searchlab.tracking.views import build_trials_fragment

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

DESCRIPTION_TAG = "mlflow.note.content"
ORIGINAL_RUN_TAG = "mlflow.searchlab.original"
"""On a retrained trial's run: the run of the trial that it repeats, or else of that sweep."""


def format_link(text: str, fragment: str) -> str:
    return f"[{escape_markdown(text)}]({fragment})"


def format_run_link(text: str, run: "Run") -> str:
    return format_link(text, f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}")


def replace_section(text: str, key: str, content: str) -> str:
    """Return `text` with `content` between the comments for `key`. A new section precedes any subheading."""
    start = f"<!-- searchlab: {key} -->"
    end = f"<!-- searchlab: end of {key} -->"
    section = f"{start}\n\n{content}\n\n{end}"
    existing = re.search(f"{re.escape(start)}.*?{re.escape(end)}", text, re.DOTALL)
    if existing:
        return text[: existing.start()] + section + text[existing.end() :]
    following = re.search(r"(?m)^(<!-- searchlab: (?!end of ).* -->\n\n)?## ", text)
    if following:
        return f"{text[: following.start()]}{section}\n\n{text[following.start() :]}"
    return f"{text}\n\n{section}" if text else section


def remove_section_comments(text: str) -> str:
    return re.sub(r"<!-- searchlab: .*? -->\n*", "", text)


def write_run_section(client: "MlflowClient", run_id: str, key: str, content: str) -> None:
    """Omit a section that does not fit, because truncation could remove a user's text."""
    description = client.get_run(run_id).data.tags.get(DESCRIPTION_TAG, "")
    updated = replace_section(description, key, content)
    if updated != description and len(updated) <= MAX_VALUE_LENGTH:
        client.set_tag(run_id, DESCRIPTION_TAG, updated, synchronous=True)


def link_retrained_runs(runs: SweepRuns, origin: Sweep) -> None:
    """Link the runs of a confirmation or a refit to the trials of `origin` that they repeat, and back."""
    client = runs.client
    sweep = runs.sweep
    runs_link = format_link(sweep.name, build_trials_fragment(runs.experiment_id))
    backward_text = f"{'Refitted on train and val' if sweep.refit else 'Retrained on new seeds'}: {runs_link}"
    original_runs: dict[Trial | None, Run | None] = {}
    for trial in [None, *sweep.trials]:
        original = find_original_trial(origin, trial) if trial else None
        if original not in original_runs:
            original_runs[original] = found_run = _find_run(client, origin, original)
            if found_run:
                write_run_section(client, found_run.info.run_id, runs.experiment_id, backward_text)
        original_run = original_runs[original]
        if not original_run:
            continue
        label = f"trial {original.number} of sweep {origin.name}" if original else f"sweep {origin.name}"
        text = f"Retrains configurations of {format_run_link(label, original_run)}."
        if trial:
            subject = "Repeats" if original else "Trains the defaults for"
            text = f"{subject} {format_run_link(label, original_run)} ({describe_repetition(sweep, trial)})."
        run = runs.by_key[str(trial.number) if trial else PARENT_KEY]
        run.log_changes({ORIGINAL_RUN_TAG: original_run.info.run_id}, params={}, summary={})
        write_run_section(client, run.run_id, "origin", text)


def _find_run(client: "MlflowClient", sweep: Sweep, trial: Trial | None) -> "Run | None":
    """Return the active run of `trial`, or else the parent run. A copy of the sweep may have reused the number."""
    start_time = to_milliseconds(trial.started if trial else sweep.created)
    runs = search_sweep_runs(client, sweep.id, str(trial.number) if trial else PARENT_KEY)
    return next(
        (run for run in runs if (run.info.start_time, run.info.lifecycle_stage) == (start_time, "active")), None
    )
