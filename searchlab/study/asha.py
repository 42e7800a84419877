"""The rules of asynchronous successive halving (ASHA): which trials have earned the epochs to their next rung."""

import numpy as np

from searchlab.study.curves import LearningCurves
from searchlab.study.forecast import Forecaster

KEEP_FRACTION = 0.3
"""The fraction of all trials that continues past the first rung, if early ranks are reliable."""
KEEP_DECAY_EXPONENT = 1.25
DISCORDANT_QUOTA = 3.0
"""Times the square root of the trial count: how many continue past a rung whose order is unrelated to the final one."""
DISCORDANT_TURNOVER = 1.5
"""Newer trials displace older ones from that quota, so it applies only until this many times as many have passed."""
DISCORDANCE_SPREAD = 0.7
"""Each rung gets this fraction of the highest discordance. Its own is too low, as the trials that it paused hide it."""
SMALL_SWEEP_TRIALS = 32
"""In a sweep of fewer trials the discordant quota covers nearly all, so it also requires `can_reach_best`."""


def compute_priorities(
    forecaster: Forecaster, cost_exponent: float, planned_trials: int | None, first_number: int = 0
) -> np.ndarray:
    """Return each trial's quota divided by its forecast's rank. A trial continues if that is at least 1.

    A trial whose epochs take c times the median time has a priority that is c ** `cost_exponent` times lower.
    Trials before `first_number` are not counted or ranked.
    """
    curves = forecaster.curves
    forecasts = forecaster.get_forecasts()
    priorities = np.full(len(curves.rows), np.inf)
    numbers = first_number + np.flatnonzero(curves.rows["level"][first_number:])
    if not len(numbers):
        return priorities
    levels = curves.rows["level"][numbers]
    milestones = np.array(curves.milestones)
    quotas = KEEP_FRACTION * len(numbers) * (milestones[1] / milestones) ** KEEP_DECAY_EXPONENT
    discordances = np.maximum(forecasts.discordances, DISCORDANCE_SPREAD * forecasts.discordances[1:].max())
    discordant_quotas = DISCORDANT_QUOTA * len(numbers) ** 0.5 * discordances
    passed_counts = len(numbers) - np.bincount(levels, minlength=len(milestones)).cumsum()
    has_discordant_quota = (passed_counts < DISCORDANT_TURNOVER * discordant_quotas)[levels]
    if planned_trials and planned_trials < SMALL_SWEEP_TRIALS:
        has_discordant_quota &= can_reach_best(curves.rows["losses"][numbers], levels, forecasts.discordances)
    ranks = rank_rows(forecasts.means[numbers])
    priorities[numbers] = np.maximum(quotas[levels], discordant_quotas[levels] * has_discordant_quota) / (ranks + 1)
    if cost_exponent:
        seconds = curves.rows["epoch_seconds"][numbers]
        priorities[numbers] /= (seconds / np.median(seconds)) ** cost_exponent
    best_losses = curves.rows["losses"][numbers, 0, -1]
    priorities[numbers[(ranks == 0) | (best_losses == best_losses.min())]] = np.inf
    return priorities


def can_reach_best(losses: np.ndarray, levels: np.ndarray, discordances: np.ndarray) -> np.ndarray:
    """Return whether each trial would be on the Pareto front, given the largest gain that any made after its rung.

    `losses` is [trials, objectives, milestones]. Only completed trials have a known gain. At a discordant rung it is
    up to doubled, because the slowest starter then gains more than any of them.
    """
    completed_losses = losses[levels == losses.shape[2] - 1]
    max_gains = (completed_losses - completed_losses[..., -1:]).max(axis=0, initial=0)
    best_losses = losses[..., -1]
    optimistic_losses = best_losses - (max_gains * (1 + discordances)).T[levels]
    return ~(best_losses < optimistic_losses[:, None]).all(axis=2).any(axis=1)


def list_poor_trials(forecaster: Forecaster, numbers: np.ndarray) -> np.ndarray:
    """Return those of `numbers` whose first forecast is in the worse half of them, the most uncertain first."""
    forecasts = forecaster.get_forecasts()
    means = forecasts.means[numbers, 0]
    numbers = numbers[means >= np.median(means)]
    return numbers[np.argsort(-forecasts.variances[numbers, 0], kind="stable")]


def is_in_top_fraction(curves: LearningCurves, number: int, reduction: int) -> bool:
    """The rule for an explicit `reduction`: rank trial `number` by its loss at its rung, without forecasts.

    A trial that has not reached that rung is ranked by its best loss so far, and one without a value ranks last.
    """
    rows = curves.rows
    level = rows["level"][number]
    has_value = rows["level"] > 0
    rank = rank_rows(rows["losses"][has_value, :, level])[np.count_nonzero(has_value[:number])]
    return bool(rank < max(1, np.count_nonzero(has_value | rows["is_invalid"]) / reduction**level))


def rank_rows(losses: np.ndarray) -> np.ndarray:
    """Return the number of better rows of [trials, objectives]. With several objectives, fewer rows dominate those."""
    keys = losses[:, 0]
    if losses.shape[1] > 1:
        is_no_worse = np.ones((len(losses), len(losses)), bool)
        for column in np.ascontiguousarray(losses.T, np.float32):
            is_no_worse &= column <= column[:, None]
        _, groups, tie_counts = np.unique(losses.astype(np.float32), return_inverse=True, return_counts=True, axis=0)
        keys = np.count_nonzero(is_no_worse, axis=1) - tie_counts[groups]
    return np.sort(keys).searchsorted(keys)
