"""The errors of trials and assessments, grouped by their last line."""

from collections import defaultdict

from searchlab.formatting import format_count
from searchlab.report.blocks import Blocks, Collapsible, Preformatted
from searchlab.report.plotting import truncate_label
from searchlab.study.sweep import Sweep

MAX_ERRORS = 10
MAX_ERROR_CHARACTERS = 3000


def build_errors_section(sweep: Sweep) -> Blocks:
    groups = defaultdict(list)
    for trial in sweep.trials:
        error = (trial.error or (trial.assessed and trial.assessed.error) or "").strip()
        if error:
            groups[error.splitlines()[-1]].append((trial, error))
    for last_line, group in sorted(groups.items(), key=lambda item: -len(item[1]))[:MAX_ERRORS]:
        trial, error = group[0]
        others = f" and {format_count(len(group) - 1, 'other')}" if len(group) > 1 else ""
        summary = f"Trial {trial.number}{others}: {truncate_label(last_line, 160)}"
        yield Collapsible(summary, [Preformatted(error[-MAX_ERROR_CHARACTERS:])])
    if len(groups) > MAX_ERRORS:
        omitted = format_count(len(groups) - MAX_ERRORS, "other error")
        yield f"`searchlab status {sweep.name} --all` shows the {omitted}."
