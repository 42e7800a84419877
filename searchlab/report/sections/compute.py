"""Trials, epochs and training time by outcome."""

from collections import defaultdict

from searchlab.formatting import format_duration
from searchlab.report.blocks import Blocks, Table
from searchlab.report.cells import Cell
from searchlab.study.outcomes import list_outcomes
from searchlab.study.sweep import Sweep


def build_compute_section(sweep: Sweep) -> Blocks:
    trials_by_outcome = defaultdict(list)
    for trial, outcome in list_outcomes(sweep).items():
        trials_by_outcome[outcome].append(trial)
    rows: list[list[Cell]] = [
        [outcome, len(trials), sum(trial.epochs for trial in trials), float(sum(trial.seconds for trial in trials))]
        for outcome, trials in [*sorted(trials_by_outcome.items()), ("all", sweep.trials)]
    ]
    caption = f"Seconds include training and validation. The sweep's wall time was {format_duration(sweep.elapsed)}."
    if sweep.resources:
        caption += " A trial had {cpu:g} CPU and {gpu:g} GPU, and {slots:g} ran at once.".format_map(sweep.resources)
    saved_epochs = sum(sweep.max_epochs - trial.epochs for trial in trials_by_outcome["stopped"])
    if saved_epochs:
        total_epochs = len(sweep.trials) * sweep.max_epochs
        caption += f" Early stopping saved {saved_epochs:,} of {total_epochs:,} epochs"
        caption += f" ({saved_epochs / total_epochs:.0%})."
    yield Table("compute", caption, ["outcome", "trials", "epochs", "seconds"], rows)
