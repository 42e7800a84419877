"""Confidence intervals and paired comparisons over seeds and groups. NaN marks a run that has no score."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from searchlab.models.confirmation import Difference, Estimate

ERROR_RATE = 0.05
RELATIVE_TOLERANCE = 1e-9
"""Smaller differences are treated as rounding errors."""


def estimate_mean(values: np.ndarray, error_rate: float = ERROR_RATE) -> Estimate | None:
    """Return the mean with its Student's t interval, or None if all `values` are NaN."""
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return Estimate(mean=values[0]) if len(values) else None
    return _build_t_interval(values.mean(), values.var(ddof=1) / len(values), len(values) - 1, error_rate)


def estimate_crossed_mean(values: np.ndarray, error_rate: float) -> Estimate | None:
    """Return the mean of `values` [seeds, groups] under a two-way random-effects model.

    The interval uses Satterthwaite's degrees of freedom. Return None if either axis has fewer than two entries.
    """
    values = values[~np.isnan(values).any(axis=1)]
    seed_count, group_count = values.shape
    if seed_count < 2 or group_count < 2:
        return None
    seed_means = values.mean(axis=1)
    group_means = values.mean(axis=0)
    residuals = values - seed_means[:, None] - group_means + values.mean()
    residual_degrees = (seed_count - 1) * (group_count - 1)
    components = np.array([seed_means.var(ddof=1) / seed_count, group_means.var(ddof=1) / group_count])
    # Both components include the residual variance, so subtract it once, but keep the sum at least as large as each.
    residual_variance = min((residuals**2).sum() / residual_degrees / values.size, *components)
    variance = components.sum() - residual_variance
    denominator = (components**2 / [seed_count - 1, group_count - 1]).sum() + residual_variance**2 / residual_degrees
    degrees_of_freedom = max(variance**2 / denominator, min(values.shape) - 1) if denominator else 1
    return _build_t_interval(values.mean(), variance, degrees_of_freedom, error_rate)


def rank_by_mean(values: np.ndarray, sign: int) -> list[int]:
    """Return the row indices of `values` [configurations, seeds]: by fewest NaNs, and then by best mean."""
    nan_counts = np.isnan(values).sum(axis=1)
    return sorted(range(len(values)), key=lambda index: (nan_counts[index], -sign * np.nansum(values[index])))


def compare_pairs(
    labels: Sequence[str],
    values: np.ndarray,
    group_values: np.ndarray | None,
    sign: int,
    *,
    unselected_label: str | None = None,
    searched_count: float = 0,
    family_error_rate: float = ERROR_RATE,
) -> list[Difference]:
    """Compare all pairs of rows in `values` [configurations, seeds] and `group_values` [configurations, seeds, groups].

    The rows must be in the order of `rank_by_mean`. ERROR_RATE is divided among all pairs (Bonferroni), so it holds
    whichever configuration wins. Every configuration except `unselected_label` was selected from `searched_count`
    configurations on the same groups, a bias that new seeds do not remove. In comparisons with `unselected_label`, the
    interval over groups is therefore corrected for every configuration that could have been selected.
    """
    pairs = list(itertools.combinations(range(len(labels)), 2))
    tolerance = RELATIVE_TOLERANCE * np.nanmax(np.abs(values))
    differences = []
    for first, second in pairs:
        error_rate = family_error_rate / len(pairs)
        over_seeds = estimate_mean(values[first] - values[second], error_rate)
        over_groups = None
        if group_values is not None:
            if unselected_label in (labels[first], labels[second]):
                error_rate *= (len(labels) - 1) / max(searched_count, len(labels) - 1)
            over_groups = estimate_crossed_mean(group_values[first] - group_values[second], error_rate)
        # A configuration with a failed run is never better: its mean has survivorship bias.
        detected_over_seeds = _is_significant(over_seeds, sign, tolerance) and not np.isnan(values[first]).any()
        detected_over_groups = group_values is None or _is_significant(over_groups, sign, tolerance)
        differences.append(
            Difference(
                first=labels[first],
                second=labels[second],
                over_seeds=over_seeds,
                over_groups=over_groups,
                detected_over_seeds=detected_over_seeds,
                detected=detected_over_seeds and detected_over_groups,
            )
        )
    return differences


def _is_significant(difference: Estimate | None, sign: int, tolerance: float) -> bool:
    """Return whether the whole interval is better than zero by more than `tolerance`."""
    if not difference or difference.low is None or difference.high is None:
        return False
    return bool(min(sign * difference.low, sign * difference.high) > tolerance)


def _build_t_interval(mean: float, variance: float, degrees_of_freedom: float, error_rate: float) -> Estimate:
    margin = stdtrit(degrees_of_freedom, 1 - error_rate / 2) * math.sqrt(variance)
    return Estimate(mean=mean, low=mean - margin, high=mean + margin)
