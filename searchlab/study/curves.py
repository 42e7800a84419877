"""A sweep's learning curves as arrays. The cost of an update does not grow with the number of trials."""

import copy
import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from searchlab.study.transform import SearchSpaceTransform
from searchlab.study.trial import Trial

INITIAL_CAPACITY = 64
MIN_EPOCH_SECONDS = 0.01
"""A shorter epoch counts as this long, because starting its trial costs more."""


class LearningCurves:
    """Values are losses, whatever the objective's direction. A trial's level is the index of its last milestone."""

    def __init__(
        self, transform: SearchSpaceTransform, signs: Mapping[str, int], rungs: Sequence[int], epochs: int
    ) -> None:
        """`signs` is by metric name, and makes higher better."""
        self.transform = transform
        self.milestones = (max(1, (rungs[0] if rungs else epochs) // 2), *rungs, epochs)
        """The first one only gives the slope at the first rung. Until that rung, a trial's level is 0."""
        self.final_level = len(rungs) + 1
        self.objective_count = len(signs)
        self.update_count = 0
        self._signs = signs
        self._trial_count = 0
        axis_count = len(transform.axes)
        fields = [
            ("point", float, (axis_count,)),  # An inactive parameter has a random value, which tells a model nothing.
            ("is_active", bool, (axis_count,)),
            ("losses", float, (len(signs), len(self.milestones))),  # Those of the best epoch up to each milestone.
            ("level", int),
            ("is_invalid", bool),  # Whether the trial ended without a value.
            ("is_running", bool),
            ("epoch_seconds", float),
        ]
        self._rows = np.zeros(INITIAL_CAPACITY, np.dtype(fields, align=True))

    @property
    def rows(self) -> np.ndarray:
        """A structured array, indexed by trial number."""
        return self._rows[: self._trial_count]

    def count_epochs(self) -> int:
        """Return the sum of the last rungs or final epochs of all trials."""
        return int(np.array([0, *self.milestones[1:]])[self.rows["level"]].sum())

    def add_trial(self, params: Mapping[str, Any]) -> None:
        """`params` are the next trial's, as Optuna represents them."""
        if self._trial_count == len(self._rows):
            self._rows = np.append(self._rows, np.zeros_like(self._rows))
        row = self._rows[self._trial_count]
        point = np.array(self.transform.encode_params(params))
        row["is_active"] = ~np.isnan(point)
        if not row["is_active"].all():
            point = np.where(row["is_active"], point, np.random.default_rng(self._trial_count).random(len(point)))
        row["point"] = point
        row["is_running"] = True
        self._trial_count += 1
        self.update_count += 1

    def update_trial(self, trial: Trial) -> None:
        row = self._rows[trial.number]
        row["is_running"] = trial.state == "running"
        row["is_invalid"] = trial.state != "running" and not trial.values
        row["level"] = 0
        if trial.values:
            row["losses"], row["level"] = self._compute_losses(trial)
            row["epoch_seconds"] = max(trial.seconds / trial.epochs, MIN_EPOCH_SECONDS)
        self.update_count += 1

    def copy_curves(self) -> Self:
        curves = copy.copy(self)
        curves._rows = self._rows.copy()
        return curves

    def _compute_losses(self, trial: Trial) -> tuple[np.ndarray, int]:
        """Return the losses and the level of a trial that has a value. A curve for fewer `epochs` is stretched."""
        stretch = self.milestones[-1] / (trial.outdated_epochs or self.milestones[-1])
        losses = np.empty((len(self._signs), len(self.milestones)))
        best_loss = math.inf
        previous_number = last_number = 0.0
        for epoch in trial.history:
            values = [-sign * epoch.metrics.get(name, math.nan) for name, sign in self._signs.items()]
            if not all(map(math.isfinite, values)):
                continue
            previous_number = last_number
            last_number = stretch * epoch.number
            if values[0] < best_loss:
                best_loss = values[0]
                level = bisect_left(self.milestones, last_number, hi=self.final_level) if previous_number else 0
                losses.T[level:] = values
        if trial.state in ("completed", "diverged"):  # Further epochs would not change its value.
            return losses, self.final_level
        next_number = 2 * last_number - previous_number  # As in `find_rung`.
        return losses, max(0, bisect_right(self.milestones, next_number - 1, hi=self.final_level) - 1)
