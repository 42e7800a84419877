"""Parameter importance, parallel coordinates, and a slice plot for each parameter."""

from collections.abc import Mapping, Sequence

import numpy as np

from searchlab.formatting import format_param
from searchlab.models.confirmation import group_by_configuration
from searchlab.report.blocks import Blocks, Plot, Table
from searchlab.report.cells import Cell
from searchlab.report.importance import Importance, compute_importance, compute_win_rates, encode_values, list_choices
from searchlab.report.plotting import (
    BLACK,
    MAX_MARKERS,
    OUTCOME_COLORS,
    Axis,
    Figure,
    create_axis,
    create_figure,
    create_score_axis,
    create_trace,
    format_label,
    subsample_evenly,
)
from searchlab.report.sections.parallel_coordinates import build_parallel_coordinates
from searchlab.space.schema import Distribution
from searchlab.study.outcomes import list_outcomes
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

MIN_CONFIGURATIONS = 10
MAX_SLICES = 12
MAX_TICKS = 8
STANDING_DEFINITION = (
    "A trial's standing is its win rate: the fraction of the other trials that it outperforms, with each pair compared "
    "at the last epoch that both reached. Stopped trials are thus included, and an early score is never compared with "
    "a final one. A trial that diverged in its first epoch loses to all others. A configuration that learns slowly "
    "has a low standing, even if its final score would have been good."
)


def build_parameters_section(sweep: Sweep) -> Blocks:
    distributions = sweep.space.searched
    win_rates = compute_win_rates(sweep)
    groups = group_by_configuration(win_rates)
    if len(groups) < 2 or not distributions:
        return
    names = list(distributions)
    scores_are_comparable = len({trial.epochs for trial in win_rates}) == 1 and all(trial.values for trial in win_rates)
    if not scores_are_comparable or len(groups) >= MIN_CONFIGURATIONS:
        yield STANDING_DEFINITION
    if len(groups) < MIN_CONFIGURATIONS:
        yield f"Estimating importance requires {MIN_CONFIGURATIONS} configurations, and there are {len(groups)}."
    else:
        mean_win_rates = np.array([np.mean([win_rates[trial] for trial in group]) for group in groups])
        importance = compute_importance(distributions, [group[0].params for group in groups], mean_win_rates)
        names = list(importance.fractions) or names
        yield _build_importance_block(importance, len(groups))
    names = [name for name in names if any(name in trial.params for trial in win_rates)]
    if names:
        yield build_parallel_coordinates(sweep, names[:MAX_SLICES])
        yield _build_slice_plot(sweep, names, win_rates, use_scores=scores_are_comparable)


def _build_importance_block(importance: Importance, configuration_count: int) -> Table | str:
    if not importance.fractions:
        return (
            f"No importance is given: with these {configuration_count:,} configurations, the parameters predict "
            "the standing of a held-out configuration no better than chance."
        )
    caption = (
        "Permutation importance: each parameter's share of the increase in a forest's error when its values are "
        f"shuffled. The forest predicts the standing of {configuration_count:,} configurations with a held-out R² of "
        f"{importance.r_squared:.2f}. This applies to the searched ranges, weighted by where the sampler drew most."
    )
    rows: list[list[Cell]] = [[name, round(100 * fraction)] for name, fraction in importance.fractions.items()]
    return Table("importance", caption, ["parameter", "importance (%)"], rows, has_bars=True)


def _build_slice_plot(sweep: Sweep, names: list[str], win_rates: dict[Trial, float], *, use_scores: bool) -> Plot:
    y_values = {trial: trial.values[0] for trial in win_rates} if use_scores else win_rates
    quantity = "best score" if use_scores else "standing"
    caption = f"Each trial's {quantity} against each parameter. The line joins medians, and gray trials ended early."
    if len(names) > MAX_SLICES:
        caption += f" The first {MAX_SLICES} of {len(names)} parameters are drawn."
        names = names[:MAX_SLICES]
    if len(y_values) > MAX_MARKERS:
        caption += f" At most {MAX_MARKERS} trials are drawn."
    y_axis = create_axis(quantity)
    if use_scores:
        y_axis = create_score_axis(sweep.space.metric[0], list(y_values.values()), sweep.space.signs[0])
    return Plot(caption, lambda: {name: _build_slice(sweep, name, y_values, y_axis) for name in names})


def _build_slice(sweep: Sweep, name: str, y_values: Mapping[Trial, float], y_axis: Axis) -> Figure:
    distribution = sweep.space.searched[name]
    trials = [trial for trial in y_values if name in trial.params]
    x = encode_values(distribution, [trial.params[name] for trial in trials])
    y = np.array([y_values[trial] for trial in trials])
    jittered_x = x + np.random.default_rng(0).uniform(-0.16, 0.16, len(x)) if distribution.choices else x
    shown = subsample_evenly(range(len(trials)), MAX_MARKERS)
    outcomes = list_outcomes(sweep)
    colors = [OUTCOME_COLORS[outcomes[trials[index]]] for index in shown]
    texts = [f"trial {trials[i].number}: {format_label(format_param(trials[i].params[name]))}" for i in shown]
    marker = {"color": colors, "size": 7 if len(shown) < 100 else 4}
    medians = np.array([(np.median(x[indices]), np.median(y[indices])) for indices in _split_into_bins(x)])
    traces = [
        create_trace(jittered_x[shown], y[shown], "%{text}<br>%{y:.4~g}", text=texts, marker=marker),
        create_trace(medians[:, 0], medians[:, 1], None, mode="lines", line={"color": BLACK, "width": 1}),
    ]
    return create_figure(traces, _create_param_axis(name, distribution), y_axis, 240)


def _create_param_axis(name: str, distribution: Distribution) -> Axis:
    if not distribution.choices:
        return create_axis(name, type="log" if distribution.log else "linear", minorloglabels="complete")
    ticks = dict(subsample_evenly(list(enumerate(list_choices(distribution))), MAX_TICKS))
    labels = [format_label(format_param(choice), 14) for choice in ticks.values()]
    return create_axis(name, tickvals=list(ticks), ticktext=labels, range=[-0.5, len(distribution.choices) - 0.5])


def _split_into_bins(x: np.ndarray) -> Sequence[np.ndarray]:
    """Return the indices in each bin: one bin per value if `x` has few distinct values, else quantile bins."""
    values = np.unique(x)
    if len(values) <= min(MAX_TICKS, len(x) / 2):
        return [np.flatnonzero(x == value) for value in values]
    return np.array_split(x.argsort(), min(MAX_TICKS, max(1, len(x) // 6)))
