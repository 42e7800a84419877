"""The leaderboard and the Pareto front."""

from collections.abc import Sequence

from searchlab.formatting import format_count
from searchlab.report.blocks import Blocks, Plot, Table
from searchlab.report.cells import Cell, build_param_cells
from searchlab.report.plotting import (
    BLUE,
    GRAY,
    MAX_MARKERS,
    Figure,
    create_axis,
    create_figure,
    create_trace,
    subsample_evenly,
)
from searchlab.report.sections.configurations import list_varied_params
from searchlab.study.outcomes import list_outcomes
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

MAX_LEADERBOARD_ROWS = 10
MAX_PARETO_ROWS = 20


def build_leaderboard_section(sweep: Sweep) -> Blocks:
    caption = "Trials, best first, each at its best epoch. The top scores are optimistic, because they were selected."
    if sweep.fold_count:
        caption += f" Each is the mean of {sweep.fold_count} folds."
    if any(trial.state == "stopped" or trial.is_paused for trial in sweep.trials):
        caption += " A stopped or paused trial's score is from fewer epochs."
    yield _build_trial_table(sweep, "leaderboard", caption, sweep.rank_trials(), MAX_LEADERBOARD_ROWS)


def build_pareto_section(sweep: Sweep) -> Blocks:
    front = sweep.pareto if len(sweep.space.metric) > 1 else []
    if not front:
        return
    trials = [trial for trial in sweep.trials if trial.succeeded]
    caption = f"{len(front):,} of {format_count(len(trials), 'finished trial')} are on the front."
    yield Plot(caption, lambda: _build_pareto_figures(sweep, trials, front))
    caption = f"The non-dominated trials, each at the epoch of its best {sweep.space.metric[0]}."
    yield _build_trial_table(sweep, "pareto", caption, front, MAX_PARETO_ROWS)


def _build_trial_table(sweep: Sweep, name: str, caption: str, trials: Sequence[Trial], max_rows: int) -> Table:
    outcomes = list_outcomes(sweep)
    objectives = sweep.space.metric
    param_names = list_varied_params(sweep)
    seed_columns = ["seed"] if sweep.space.seeds > 1 else []
    rows: list[list[Cell]] = [
        [
            trial.number,
            outcomes[trial],
            *(trial.values or [None] * len(objectives)),
            trial.best.number if trial.best else None,
            trial.epochs,
            *([trial.seed] if seed_columns else []),
            *build_param_cells(trial.params, param_names),
        ]
        for trial in trials
    ]
    columns = ["trial", "outcome", *objectives, "best epoch", "epochs", *seed_columns, *param_names]
    return Table(name, caption, columns, rows, max_rows)


def _build_pareto_figures(sweep: Sweep, all_trials: list[Trial], front: list[Trial]) -> dict[str, Figure]:
    """Plot the first objective against each of the others."""
    titles = [f"{name} ({mode})" for name, mode in zip(sweep.space.metric, sweep.space.mode, strict=True)]
    dominated = [trial for trial in all_trials if trial not in front]
    figures = {}
    for index, title in enumerate(titles[1:], 1):
        traces = []
        for group, color, name in ((dominated, GRAY, "dominated"), (front, BLUE, "on the front")):
            trials = subsample_evenly(group, MAX_MARKERS)
            x = [trial.values[index] for trial in trials]
            y = [trial.value for trial in trials]
            numbers = [trial.number for trial in trials]
            hover = "trial %{customdata}<br>%{x:.4~g}, %{y:.4~g}"
            traces.append(create_trace(x, y, hover, name, customdata=numbers, marker={"color": color, "size": 8}))
        figures[title] = create_figure(traces, create_axis(title), create_axis(titles[0]), 380)
    return figures
