"""The ablation table and plot of a grid, or of any sweep with several seeds per configuration."""

import math
import statistics
from collections import Counter
from typing import Any

import numpy as np

from searchlab.formatting import format_count
from searchlab.models.confirmation import group_by_configuration
from searchlab.report.blocks import Blocks, Plot, Table
from searchlab.report.cells import Cell, Interval, MeanStd, build_param_cells, format_at_scale, format_params
from searchlab.report.plotting import Figure
from searchlab.report.sections.means import build_means_figure
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.trainable.values import find_choice_index

CONFIDENCE_LEVEL = 0.95
MAX_METRICS = 6
MAX_PLOTTED_ROWS = 24


def is_ablation(sweep: Sweep) -> bool:
    return sweep.space.sampler == "grid" or sweep.space.seeds > 1


def list_varied_params(sweep: Sweep) -> list[str]:
    """Return the names of the searched parameters, and of any others that `start` sets."""
    return list(dict.fromkeys([*sweep.space.searched, *(name for params in sweep.space.start for name in params)]))


def build_configurations_section(sweep: Sweep) -> Blocks:
    if not is_ablation(sweep):
        return
    groups = group_by_configuration(sweep.trials)
    if sweep.space.sampler == "grid":
        groups.sort(key=lambda group: _get_grid_coordinates(sweep, group[0].params))
    else:
        groups.sort(key=lambda group: -statistics.fmean([*map(sweep.get_score, _select_trials(group))] or [-math.inf]))
    metrics = _select_metrics(sweep)
    yield _build_table(sweep, groups, metrics)
    if 1 < len(groups) <= MAX_PLOTTED_ROWS and any(map(_select_trials, groups)):
        caption = "The means and standard deviations above. A gray dot is one seed."
        names = dict.fromkeys([*sweep.space.metric, *metrics])
        yield Plot(caption, lambda: {name: _build_figure(sweep, groups, name) for name in names}, "Metric")


def compute_tukey_hsd(scores: np.ndarray) -> float:
    """Return Tukey's honest significant difference for `scores` [configurations, seeds], with seeds as blocks.

    Among equal configurations, some two means differ by more than this with probability 1 - CONFIDENCE_LEVEL.
    """
    from scipy.stats import studentized_range

    row_count, seed_count = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    degrees_of_freedom = (row_count - 1) * (seed_count - 1)
    quantile = studentized_range.ppf(CONFIDENCE_LEVEL, row_count, degrees_of_freedom)
    return float(quantile * math.hypot(*residuals.flat) / math.sqrt(degrees_of_freedom * seed_count))


def _build_table(sweep: Sweep, groups: list[list[Trial]], metrics: list[str]) -> Table:
    space = sweep.space
    param_names = list_varied_params(sweep)
    columns = [*param_names, *metrics, "seeds"]
    rows = []
    for group in groups:
        scores = [_compute_mean_std(_list_metric_values(group, metric)) for metric in metrics]
        rows.append([*build_param_cells(group[0].params, param_names), *scores, _count_seeds(group)])
    verdicts, conclusion = _compare_with_best(sweep, groups)
    if verdicts:
        columns.append("against the best")
        rows = [[*row, verdicts.get(index)] for index, row in enumerate(rows)]
    subject = "Validation scores" if space.metric[0].startswith("val") else "Scores"
    caption = f"{subject} at each trial's best epoch of {sweep.max_epochs}, selected by {space.metric[0]}."
    if space.seeds > 1:
        caption += " Mean ± sample standard deviation over seeds, not over videos or examples."
    if any(trial.state != "completed" for trial in sweep.trials):
        caption += " Only completed trials are included, and a row in which ASHA stopped a seed has no score."
    return Table("configurations", f"{caption} {conclusion}", columns, rows)


def _compare_with_best(sweep: Sweep, groups: list[list[Trial]]) -> tuple[dict[int, str], str]:
    """Return a verdict for the index of each group that completed every seed, and a conclusion for the caption."""
    if sweep.space.seeds == 1:
        return {}, "With one seed, a difference between rows cannot be distinguished from seed noise."
    indices = [index for index, group in enumerate(groups) if len(_select_trials(group)) == sweep.space.seeds]
    if len(indices) < 2:
        return {}, "Fewer than two rows completed every seed, so none are compared."
    scores = np.array([[sweep.get_score(trial) for trial in groups[index]] for index in indices])
    means = scores.mean(1)
    gaps = means.max() - means
    threshold = compute_tukey_hsd(scores)
    verdicts = np.select([gaps == 0, gaps > threshold], ["best mean", "worse"], "within noise").tolist()
    conclusion = (
        f"Two rows differ beyond seed noise if their mean {sweep.space.metric[0]} is more than "
        f"{format_at_scale(threshold, means.max())} apart "
        f"(Tukey's test over all pairs at {CONFIDENCE_LEVEL:.0%}, paired by seed). "
    )
    if "worse" in verdicts:
        conclusion += f"The best mean is that far from {format_count(verdicts.count('worse'), 'row')} of {len(gaps)}."
    else:
        conclusion += "No two rows are that far apart."
    return dict(zip(indices, verdicts, strict=True)), conclusion


def _build_figure(sweep: Sweep, groups: list[list[Trial]], metric: str) -> Figure:
    labels = [format_params(group[0].params, list_varied_params(sweep)) for group in groups]
    values = [_list_metric_values(group, metric) for group in groups]
    means = [
        Interval(score.mean, score.mean - (score.sd or 0), score.mean + (score.sd or 0)) if score else None
        for score in map(_compute_mean_std, values)
    ]
    return build_means_figure(metric, labels, means, values)


def _get_grid_coordinates(sweep: Sweep, params: dict[str, Any]) -> list[float]:
    """Return a sort key that follows the order of the values in the space file. Inactive parameters sort first."""
    coordinates = []
    for name, distribution in sweep.space.searched.items():
        if name in params and distribution.choices:
            coordinates.append(float(find_choice_index(distribution.choices, params[name])))
        else:
            coordinates.append(params.get(name, -math.inf))
    return coordinates


def _select_metrics(sweep: Sweep) -> list[str]:
    """Return the objectives and the first other metrics with the same prefix, such as `val/`, in reported order."""
    assert sweep.best and sweep.best.best
    names = list(sweep.best.best.metrics)
    objectives = sweep.space.metric
    prefix = objectives[0].rpartition("/")[0]
    others = [name for name in names if name.rpartition("/")[0] == prefix and name not in objectives]
    selected = {*objectives, *others[: max(0, MAX_METRICS - len(objectives))]}
    return [name for name in names if name in selected]


def _select_trials(group: list[Trial]) -> list[Trial]:
    """Return the completed trials, or none if ASHA stopped a seed: the remaining seeds have an optimistic bias."""
    if any(trial.state == "stopped" and not trial.out_of_time for trial in group):
        return []
    return [trial for trial in group if trial.state == "completed"]


def _list_metric_values(group: list[Trial], metric: str) -> list[float]:
    return [trial.metrics.get(metric, math.nan) for trial in _select_trials(group)]


def _compute_mean_std(values: list[float]) -> MeanStd | None:
    if not values or not all(map(math.isfinite, values)):
        return None
    return MeanStd(statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None)


def _count_seeds(group: list[Trial]) -> Cell:
    """Return the number of completed trials, followed by the counts of any other states."""
    counts = Counter("unfinished" if trial.state == "running" else trial.state for trial in group)
    completed_count = counts.pop("completed", 0)
    other_counts = ", ".join(f"{count} {state}" for state, count in counts.items())
    return f"{completed_count} ({other_counts})" if other_counts else completed_count
