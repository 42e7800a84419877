"""The mapping between parameters and points of the unit cube, with one axis per parameter."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution


class CategoricalAxis:
    """One equal bin per choice. Numeric choices are sorted, and adjacent ones are assumed to be similar."""

    def __init__(self, distribution: CategoricalDistribution) -> None:
        self.is_ordered = all(type(choice) in (int, float) for choice in distribution.choices)
        self._choices: list[Any] = list(distribution.choices)
        if self.is_ordered:
            self._choices.sort()
        self.bin_count = len(self._choices)

    def get_bins(self, coordinates: np.ndarray) -> np.ndarray:
        return np.minimum(coordinates * self.bin_count, self.bin_count - 1).astype(int)

    def quantize_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        return (self.get_bins(coordinates) + 0.5) / self.bin_count

    def encode_value(self, value: Any) -> float:
        return (self._choices.index(value) + 0.5) / self.bin_count

    def decode_coordinate(self, coordinate: np.ndarray) -> Any:
        return self._choices[self.get_bins(coordinate)]


class NumericAxis:
    is_ordered = True

    def __init__(self, distribution: FloatDistribution | IntDistribution) -> None:
        self._distribution = distribution
        half_step = (distribution.step or 0) / 2
        self._start = self._apply_scale(distribution.low - half_step)
        self._width = self._apply_scale(distribution.high + half_step) - self._start

    def _apply_scale(self, value: Any) -> Any:
        return np.log(value) if self._distribution.log else value

    def _compute_values(self, coordinates: np.ndarray) -> np.ndarray:
        distribution = self._distribution
        values = self._start + coordinates * self._width
        if distribution.log:
            values = np.exp(values)
        if distribution.step:
            values = distribution.low + np.rint((values - distribution.low) / distribution.step) * distribution.step
        return np.minimum(np.maximum(values, distribution.low), distribution.high)

    def quantize_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        return self.encode_value(self._compute_values(coordinates)) if self._distribution.step else coordinates

    def encode_value(self, value: Any) -> Any:
        return (self._apply_scale(value) - self._start) / self._width

    def decode_coordinate(self, coordinate: np.ndarray) -> float:
        value = self._compute_values(coordinate)
        return int(value) if isinstance(self._distribution, IntDistribution) else float(value)


class SearchSpaceTransform:
    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.distributions = {name: value for name, value in distributions.items() if not value.single()}
        self.axes = {name: _create_axis(distribution) for name, distribution in self.distributions.items()}
        self._ordered_indices = [index for index, axis in enumerate(self.axes.values()) if axis.is_ordered]
        self._unordered_axes = {
            index: axis
            for index, axis in enumerate(self.axes.values())
            if isinstance(axis, CategoricalAxis) and not axis.is_ordered
        }
        one_hot_indices = [index for index, axis in self._unordered_axes.items() for _ in range(axis.bin_count)]
        self.column_axes = np.array(self._ordered_indices + one_hot_indices, int)
        """The axis index of each column that `embed_points` returns."""

    def encode_params(self, params: Mapping[str, Any]) -> list[float]:
        """Return the point for `params`, with NaN for each missing parameter."""
        return [axis.encode_value(params[name]) if name in params else math.nan for name, axis in self.axes.items()]

    def decode_point(self, point: np.ndarray) -> dict[str, Any]:
        return {name: axis.decode_coordinate(point[index]) for index, (name, axis) in enumerate(self.axes.items())}

    def quantize_points(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest points that encode valid parameter values."""
        columns = [axis.quantize_coordinates(points[:, index]) for index, axis in enumerate(self.axes.values())]
        return np.array(columns).T

    def embed_points(self, points: np.ndarray) -> np.ndarray:
        """Return coordinates in which all pairs of unordered choices are equidistant."""
        return np.hstack([points[:, self._ordered_indices], *(0.5 * block for block in self._encode_one_hot(points))])

    def compute_additive_basis(self, points: np.ndarray) -> np.ndarray:
        """Return features of about unit norm that span sums of single-parameter functions."""
        radial = np.exp(-np.square(4 * points[:, self._ordered_indices, None] - np.arange(5))) / 1.25**0.5
        blocks = [radial.reshape(len(points), 5 * len(self._ordered_indices)), *self._encode_one_hot(points)]
        return np.hstack(blocks) / len(self.axes) ** 0.5

    def _encode_one_hot(self, points: np.ndarray) -> list[np.ndarray]:
        return [
            axis.get_bins(points[:, index, None]) == np.arange(axis.bin_count)
            for index, axis in self._unordered_axes.items()
        ]


def _create_axis(distribution: BaseDistribution) -> CategoricalAxis | NumericAxis:
    if isinstance(distribution, CategoricalDistribution):
        return CategoricalAxis(distribution)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return NumericAxis(distribution)
