"""Plots of the best score against training time, and of the learning curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from searchlab.report.blocks import Blocks, Plot
from searchlab.report.models import select_reported_trial
from searchlab.report.plotting import (
    BLACK,
    BLUE,
    GRAY,
    MAX_MARKERS,
    ORANGE,
    OUTCOME_COLORS,
    Figure,
    Trace,
    create_axis,
    create_figure,
    create_score_axis,
    create_trace,
    format_label,
    subsample_evenly,
    subsample_ranking,
)
from searchlab.study.outcomes import list_outcomes
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

MAX_CURVES = 250
MIN_CURVES = 10
MAX_CURVE_METRICS = 100
MAX_POINTS_PER_CURVE = 200
MAX_OTHER_METRIC_POINTS = 100_000
"""The metrics other than the first objective share this budget, by drawing fewer trials."""
MIN_EPOCHS_FOR_LOG_SCALE = 20
SECONDS_PER_UNIT = {"hours": 3600, "minutes": 60, "seconds": 1}


def build_progress_section(sweep: Sweep) -> Blocks:
    caption = "The best score so far against the total training time of all trials. A dot is one trial's best epoch."
    if len(sweep.trials) > MAX_MARKERS:
        caption += f" At most {MAX_MARKERS} trials are drawn."
    yield Plot(caption, lambda: {"progress": _build_progress_figure(sweep)})
    ranked = [trial for trial in sweep.rank_trials() if trial.history]
    trials = subsample_ranking(ranked, MAX_CURVES)
    logged_names = (name for trial in trials for epoch in trial.history for name in epoch.metrics)
    objective, *others = list(dict.fromkeys([*sweep.space.metric, *logged_names]))[:MAX_CURVE_METRICS]
    points_per_curve = np.mean([min(trial.epochs, MAX_POINTS_PER_CURVE) for trial in trials])
    other_count = max(MIN_CURVES, int(MAX_OTHER_METRIC_POINTS / points_per_curve / max(len(others), 1)))
    trials_by_metric = {objective: trials} | dict.fromkeys(others, trials[:other_count])
    caption = "Learning curves. A dot marks a trial's last epoch."
    if len(trials) < len(ranked):
        caption += f" {len(trials)} of {len(ranked):,} trials are drawn, including the best {MAX_CURVES // 5}."
    if other_count < len(trials):
        caption += f" Metrics other than {objective} show the best {other_count}."
    yield Plot(caption, lambda: _build_curve_figures(sweep, trials_by_metric), "Metric")


def compute_score_history(sweep: Sweep) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for all epochs in order: cumulative seconds, the best score so far, and a trial number.

    The trial number is -1 except at that trial's best epoch. Trials without a value add time but no scores.
    """
    metric = sweep.space.metric[0]
    sign = sweep.space.signs[0]
    epochs = []
    for trial in sweep.trials:
        scored_count = len(trial.finite_history) if trial.values else 0
        for epoch in trial.history:
            score = sign * epoch.metrics.get(metric, np.nan) if epoch.number <= scored_count else np.nan
            epochs.append((epoch.elapsed, epoch.seconds, score, trial.number if epoch is trial.best else -1))
    _, seconds, scores, numbers = np.array(sorted(epochs)).T
    return seconds.cumsum(), sign * np.fmax.accumulate(scores), numbers.astype(int)


def select_time_unit(sweeps: Sequence[Sweep]) -> str:
    seconds = max(sum(trial.seconds for trial in sweep.trials) for sweep in sweeps)
    return next((unit for unit, length in SECONDS_PER_UNIT.items() if seconds >= 2 * length), "seconds")


def create_progress_trace(sweep: Sweep, unit: str, name: str, color: str) -> Trace:
    seconds, running_best, _ = compute_score_history(sweep)
    is_improvement = np.isfinite(running_best) & (np.diff(running_best, prepend=np.nan) != 0)
    steps = subsample_evenly([*np.flatnonzero(is_improvement).tolist(), -1], MAX_MARKERS)
    hover = format_label(name) + "<br>%{y:.4~g}"
    line = {"color": color, "shape": "hv"}
    return create_trace(
        seconds[steps] / SECONDS_PER_UNIT[unit], running_best[steps], hover, name, mode="lines", line=line
    )


def create_curve_trace(trial: Trial, metric: str, hover_title: str, name: str | None = None, **style: Any) -> Trace:
    """`hover_title` must be escaped."""
    epochs = [epoch for epoch in trial.history if math.isfinite(epoch.metrics.get(metric, math.nan))]
    epochs = subsample_evenly(epochs, MAX_POINTS_PER_CURVE)
    x = [epoch.number for epoch in epochs]
    y = [epoch.metrics[metric] for epoch in epochs]
    mode = "lines" if len(epochs) > 1 else "markers"
    return create_trace(x, y, hover_title + "<br>epoch %{x}: %{y:.4~g}", name, mode=mode, **style)


def _build_progress_figure(sweep: Sweep) -> Figure:
    seconds, _, numbers = compute_score_history(sweep)
    unit = select_time_unit([sweep])
    shown = subsample_evenly(np.flatnonzero(numbers >= 0).tolist(), MAX_MARKERS)
    times = seconds / SECONDS_PER_UNIT[unit]
    scores = [sweep.trials[number].values[0] for number in numbers[shown]]
    hover = "trial %{customdata}<br>%{y:.4~g}"
    traces = [
        create_progress_trace(sweep, unit, "best so far", BLUE),
        create_trace(times[shown], scores, hover, customdata=numbers[shown], marker={"color": GRAY}),
    ]
    first = sweep.trials[0]
    if first.state == "completed" and len(sweep.trials) > 1:
        line = {"color": BLACK, "width": 1, "dash": "dash"}
        traces.append(create_trace([0, times[-1]], [first.value] * 2, None, "trial 0", mode="lines", line=line))
    assert sweep.best
    y_axis = create_score_axis(sweep.space.metric[0], [*scores, sweep.best.values[0]], sweep.space.signs[0])
    return create_figure(traces, create_axis(f"training time ({unit})", rangemode="tozero"), y_axis)


def _build_curve_figures(sweep: Sweep, trials_by_metric: Mapping[str, list[Trial]]) -> dict[str, Figure]:
    outcomes = list_outcomes(sweep)
    reported = select_reported_trial(sweep)
    signs = dict(zip(sweep.space.metric, sweep.space.signs, strict=True))
    x_axis = create_axis("epoch", dtick=1) if sweep.max_epochs < 8 else create_axis("epoch")
    if sweep.max_epochs >= MIN_EPOCHS_FOR_LOG_SCALE and not {"stopped", "paused"}.isdisjoint(outcomes.values()):
        x_axis = create_axis("epoch", type="log", dtick="D2", minorloglabels="complete")  # ASHA's rungs are geometric.
    figures = {}
    for metric, trials in trials_by_metric.items():
        traces = []
        for outcome in OUTCOME_COLORS:
            group = [trial for trial in trials if outcomes[trial] == outcome]
            traces += _create_outcome_traces(group, metric, outcome)
        name = f"{reported.label}: {reported.role}"
        style = {"line": {"color": ORANGE, "width": 3}}
        traces.append(create_curve_trace(reported.trial, metric, format_label(name, 80), reported.label, **style))
        values = [y for trace in traces for y in trace["y"]]
        y_axis = create_score_axis(metric, values, signs[metric]) if metric in signs else create_axis(metric)
        figures[metric] = create_figure(traces, x_axis, y_axis, 420)
    return figures


def _create_outcome_traces(trials: list[Trial], metric: str, outcome: str) -> list[Trace]:
    """Return a curve for each trial, and one trace of their endpoints, whose legend entry toggles them all."""
    color = OUTCOME_COLORS[outcome]
    style: dict[str, Any] = {"line": {"color": color, "width": 1}, "opacity": 0.6, "legendgroup": outcome}
    curves = [create_curve_trace(trial, metric, f"trial {trial.number}, {outcome}", **style) for trial in trials]
    curves = [curve for curve in curves if curve["x"]]
    if not curves:
        return []
    x = [curve["x"][-1] for curve in curves]
    y = [curve["y"][-1] for curve in curves]
    return [*curves, create_trace(x, y, None, outcome, marker={"color": color, "size": 6}, legendgroup=outcome)]
