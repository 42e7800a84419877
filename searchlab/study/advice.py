"""Advice to widen a range or to raise `epochs`. `status` prints it, so this module imports no NumPy."""

import itertools
import json
import math
import shlex
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from searchlab.formatting import format_param
from searchlab.space.schema import DEFAULT_TRIALS, Distribution
from searchlab.study.trial import Trial
from searchlab.workspace import get_sweep_argument

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

TOP_COUNT = 3
"""The best configuration, and most of this many, must be at the bound or still improving."""
BOUND_MARGIN = 0.1
"""A value is at a bound if it is within this fraction of the range."""
MAX_REGRESSION_ROWS = 200
MIN_DEGREES_OF_FREEDOM = 5
MIN_T_STATISTIC = 3.0
MIN_EPOCHS = 4
MIN_LATE_GAIN = 0.02
"""The gain between a learning curve's last two quarters, as a fraction of its total gain."""


@dataclass(frozen=True)
class Advice:
    reasons: list[str]
    command: str
    """Continues the sweep with every advised change."""


def build_advice(sweep: "Sweep") -> Advice | None:
    """Return None for a sweep that is unfinished, has several objectives, or has reached its `target`."""
    if not sweep.finished or sweep.origin or len(sweep.space.metric) > 1:
        return None
    best_by_configuration: dict[str, Trial] = {}
    for trial in sweep.rank_trials(trial for trial in sweep.trials if trial.values):
        best_by_configuration.setdefault(repr(trial.params), trial)
    trials = list(best_by_configuration.values())
    target = sweep.space.target
    if not trials or (target is not None and sweep.get_score(trials[0]) >= target * sweep.space.signs[0]):
        return None
    reasons = []
    options = []
    for name, side, value in _iter_limiting_bounds(sweep, trials):
        param = sweep.space.searched[name]
        reasons.append(_describe_bound(name, param, side))
        key, setting = ("choices", sorted([*param.choices, value])) if param.choices else (side, value)
        options += ["--set", f"params.{name}.{key}={json.dumps(setting)}"]
    if options:
        options += _list_budget_options(sweep)
    if _is_true_of_best([_is_improving(sweep, trial) for trial in trials[:TOP_COUNT]]):
        reasons.append(f"The best trials were still improving at epoch {sweep.max_epochs}, the last.")
        options += ["--set", f"epochs={2 * sweep.max_epochs}"]
    if not options:
        return None
    if sweep.space.time:
        options += ["--time", f"{math.ceil(2 * max(sweep.space.time, sweep.elapsed))}s"]
    return Advice(reasons, shlex.join(["searchlab", "resume", get_sweep_argument(sweep.path), *options]))


def _list_budget_options(sweep: "Sweep") -> list[str]:
    """A wider range is searched only by new trials."""
    if not sweep.space.trial_budget:
        return []
    trial_count = len(sweep.trials)
    added_count = min(max(trial_count // 2, 1), DEFAULT_TRIALS * sweep.space.seeds)
    return ["--trials", str(max(sweep.space.trial_budget, trial_count + added_count))]


def _describe_bound(name: str, param: Distribution, side: str) -> str:
    low, high = _get_limits(param)
    end, bound = ("upper", high) if side == "high" else ("lower", low)
    return f"The best trials have {name} at its {end} bound, {format_param(bound)}."


def _is_true_of_best(flags: Sequence[bool]) -> bool:
    return bool(flags) and flags[0] and sum(flags) > len(flags) / 2


def _iter_limiting_bounds(sweep: "Sweep", trials: list[Trial]) -> Iterator[tuple[str, str, float]]:
    """Yield a parameter, `low` or `high`, and the wider bound. `trials` are best first."""
    for name, wider_bounds in sweep.wider_bounds.items():
        param = sweep.space.searched[name]
        active = [trial for trial in trials if name in trial.params]
        if name not in trials[0].params:
            continue
        for side, value in wider_bounds.items():
            end = float(side == "high")
            distances = [abs(_normalize_value(param, trial.params[name]) - end) for trial in active[:TOP_COUNT]]
            if _is_true_of_best([distance <= BOUND_MARGIN for distance in distances]):
                t_statistic = _compute_t_statistic(sweep, active[:MAX_REGRESSION_ROWS], name)
                if (t_statistic if end else -t_statistic) > MIN_T_STATISTIC:
                    yield name, side, value


def _get_limits(param: Distribution) -> tuple[Any, Any]:
    return (min(param.choices), max(param.choices)) if param.choices else (param.low, param.high)


def _normalize_value(param: Distribution, value: Any) -> float:
    """Map the range, or the sorted numeric choices, to [0, 1]. In format 1, a `start` value may be outside them."""
    if not isinstance(value, int | float):
        return 0.5
    if param.choices:
        return sum(choice < value for choice in param.choices) / (len(param.choices) - 1)
    low, high = _get_limits(param)
    value = min(max(value, low), high)
    return math.log(value / low) / math.log(high / low) if param.log else (value - low) / (high - low)


def _compute_t_statistic(sweep: "Sweep", trials: list[Trial], name: str) -> float:
    """Return that of parameter `name` in a linear regression of the trials' ranks on all parameters.

    The sampler copies the best trials' values, so even a parameter with no effect correlates with the score.
    """
    basis: list[list[float]] = []
    for column in [[1.0] * len(trials), *_iter_covariates(sweep, trials, name)]:
        residual = _remove_projections(column, basis)
        norm = math.hypot(*residual)
        if norm > 1e-6:
            basis.append([value / norm for value in residual])
    scores = sorted(map(sweep.get_score, trials))
    ranks = [float(bisect_left(scores, score) + bisect_right(scores, score)) for score in map(sweep.get_score, trials)]
    x = _remove_projections([_normalize_value(sweep.space.searched[name], t.params[name]) for t in trials], basis)
    y = _remove_projections(ranks, basis)
    degrees_of_freedom = len(trials) - len(basis) - 1
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or min(math.hypot(*x), math.hypot(*y)) < 1e-6:
        return 0.0
    correlation = math.sumprod(x, y) / math.hypot(*x) / math.hypot(*y)
    return correlation * math.sqrt(degrees_of_freedom / max(1 - correlation**2, 1e-12))


def _iter_covariates(sweep: "Sweep", trials: list[Trial], excluded_name: str) -> Iterator[list[float]]:
    """Yield an indicator for each choice, and a linear and a quadratic term for each range."""
    for name, param in sweep.space.searched.items():
        values = [trial.params.get(name) for trial in trials]
        if name == excluded_name:
            continue
        if param.choices:
            yield from ([float(value == choice) for value in values] for choice in param.choices)
            continue
        positions = [_normalize_value(param, value) for value in values]
        yield positions
        yield [position**2 for position in positions]


def _remove_projections(vector: list[float], basis: list[list[float]]) -> list[float]:
    """`basis` must be orthonormal."""
    for unit in basis:
        length = math.sumprod(vector, unit)
        vector = [value - length * component for value, component in zip(vector, unit, strict=True)]
    return vector


def _is_improving(sweep: "Sweep", trial: Trial) -> bool:
    """Return whether the last quarter of `epochs` beats the quarter before it by more than the curve's noise."""
    if trial.state != "completed" or trial.epochs != sweep.space.epochs or not trial.best:
        return False
    values = (sweep.space.signs[0] * epoch.metrics.get(sweep.space.metric[0], math.nan) for epoch in trial.history)
    scores = list(filter(math.isfinite, values))
    if len(scores) < MIN_EPOCHS or trial.best.number <= 0.75 * trial.epochs:
        return False
    window = len(scores) // 4
    gain = statistics.fmean(scores[-window:]) - statistics.fmean(scores[-2 * window : -window])
    tail = scores[-max(2 * window, 3) :]
    noise = statistics.stdev(later - earlier for earlier, later in itertools.pairwise(tail)) / math.sqrt(window)
    return gain > max(MIN_T_STATISTIC * noise, MIN_LATE_GAIN * (max(scores) - scores[0]))
