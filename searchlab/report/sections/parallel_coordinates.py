"""Parallel coordinates, as lines. plotly's `parcoords` needs WebGL, and cannot name a line on hover."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from searchlab.formatting import format_number, format_param
from searchlab.report.blocks import Plot
from searchlab.report.importance import encode_values
from searchlab.report.plotting import (
    ORANGE,
    Figure,
    create_figure,
    create_row_axis,
    create_trace,
    format_label,
    subsample_ranking,
)
from searchlab.space.schema import Distribution
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

MAX_LINES = 150


def build_parallel_coordinates(sweep: Sweep, names: Sequence[str]) -> Plot:
    ranked = sweep.rank_trials(trial for trial in sweep.trials if trial.values)
    trials = subsample_ranking(ranked, MAX_LINES)
    caption = f"Parallel coordinates: a line is a trial, and darker is better. Trial {trials[0].number} is orange."
    if len(trials) < len(ranked):
        caption += f" {len(trials)} of {len(ranked):,} trials are drawn, including the best {MAX_LINES // 5}."
    return Plot(caption, lambda: {"parallel": _build_figure(sweep, names, trials)})


def _build_figure(sweep: Sweep, names: Sequence[str], trials: list[Trial]) -> Figure:
    """The axes are horizontal, so that any number of them fits a narrow screen."""
    scores = np.array([trial.value for trial in trials], float)
    rows = [(_scale_to_unit(scores), list(map(format_number, scores)))]
    rows += [_encode_param(name, sweep.space.searched[name], trials) for name in names]
    titles = [sweep.space.metric[0], *names]
    traces = []
    for rank, trial in reversed(list(enumerate(trials))):
        opacity = 0.12 + 0.75 * (1 - rank / len(trials)) ** 3
        color = f"rgba(0, 114, 178, {opacity:.2f})" if rank else ORANGE
        texts = [f"{format_label(title)}: {labels[rank]}" for title, (_, labels) in zip(titles, rows, strict=True)]
        x = [positions[rank] for positions, _ in rows]
        line = {"color": color, "width": 1.3 if rank else 3}
        style: dict[str, Any] = {"mode": "lines+markers", "line": line, "marker": {"size": 4}}
        hover = f"trial {trial.number}<br>%{{text}}"
        traces.append(create_trace(x, list(range(len(rows))), hover, text=texts, connectgaps=True, **style))
    annotations = [label for index, row in enumerate(rows) for label in _create_end_labels(index, *row)]
    y_axis = create_row_axis(titles, 16) | {"gridcolor": "#a0a7ae", "showline": False}
    x_axis = {"visible": False, "range": [-0.03, 1.03]}
    return create_figure(traces, x_axis, y_axis, 60 + 48 * len(rows), annotations=annotations)


def _encode_param(name: str, distribution: Distribution, trials: list[Trial]) -> tuple[np.ndarray, list[str]]:
    """Return each trial's position, which is NaN where the parameter is inactive, and its label."""
    is_active = np.array([name in trial.params for trial in trials])
    values = np.full(len(trials), np.nan)
    values[is_active] = encode_values(distribution, [trial.params[name] for trial in trials if name in trial.params])
    labels = [format_label(format_param(trial.params.get(name)), 16) for trial in trials]
    return _scale_to_unit(np.log(values) if distribution.log else values), labels


def _scale_to_unit(values: np.ndarray) -> np.ndarray:
    low = np.fmin.reduce(values)
    span = np.fmax.reduce(values) - low
    return (values - low) / span if span else values * 0 + 0.5


def _create_end_labels(row_index: int, positions: np.ndarray, labels: list[str]) -> list[dict[str, Any]]:
    """Label the lowest and the highest value of one axis."""
    if np.isnan(positions).all():
        return []
    anchors = {int(np.nanargmin(positions)): "left", int(np.nanargmax(positions)): "right"}
    style = {"showarrow": False, "yanchor": "bottom", "bgcolor": "rgba(255, 255, 255, 0.8)", "font": {"size": 11}}
    return [
        {"x": positions[index], "y": row_index, "text": labels[index], "xanchor": anchor, "yshift": 3, **style}
        for index, anchor in anchors.items()
    ]
