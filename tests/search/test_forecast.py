import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution

from searchlab.study.curves import LearningCurves
from searchlab.study.forecast import Forecaster
from searchlab.study.transform import SearchSpaceTransform
from searchlab.study.trial import Epoch, Trial

EPOCHS = 8


def create_forecaster():
    transform = SearchSpaceTransform({"x": FloatDistribution(0, 1)})
    return Forecaster(LearningCurves(transform, {"loss": -1}, (2, 4), EPOCHS))


def add_trial(forecaster, x, losses, state=None):
    """A loss of None is an epoch without validation."""
    trial = Trial(len(forecaster.curves.rows), {"x": x}, 0, 0.0)
    trial.state = state or ("completed" if len(losses) == EPOCHS else "running")
    trial.history = [
        Epoch(index + 1, {} if loss is None else {"loss": loss}, 1, 0) for index, loss in enumerate(losses)
    ]
    trial.values = () if state == "failed" or not losses else (0.0,)
    forecaster.curves.add_trial(trial.params)
    forecaster.curves.update_trial(trial)


@pytest.mark.parametrize(
    ("losses", "state", "expected_losses", "expected_level"),
    [
        ([5, 4, 9, 3, 1], None, [5, 4, 3, 1], 2),
        ([None, None, 7], None, [7, 7, 7, 7], 2),  # The next score comes after epoch 4.
        ([5, 4, math.nan], "diverged", [5, 4, 4, 4], 3),
        ([5], "stopped", [5, 5, 5, 5], 0),
    ],
)
def test_curve_has_the_best_loss_up_to_each_milestone(losses, state, expected_losses, expected_level):
    forecaster = create_forecaster()
    add_trial(forecaster, 0.5, losses, state)
    row = forecaster.curves.rows[0]
    assert (row["losses"][0].tolist(), row["level"]) == (expected_losses, expected_level)


def test_forecast_follows_the_neighbours_of_trials_with_equal_curves():
    forecaster = create_forecaster()
    for x in np.linspace(0, 0.6, 8):
        add_trial(forecaster, x, [2 + x % 0.2] * 7 + [1 - x])
    for x in (0.1, 0.5, 1.0):
        add_trial(forecaster, x, [2.1, 2.1])
    forecasts = forecaster.get_forecasts()
    assert forecasts.means[-2] < forecasts.means[-3]
    assert forecasts.variances[-1] > forecasts.variances[-2] > forecasts.variances[0] == 0
    assert forecasts.discordances[1] > 0.5


def test_steep_curve_has_a_better_forecast_than_a_slightly_better_flat_one():
    forecaster = create_forecaster()
    for losses in ([1.0, 1.0], [2.0, 1.01], [0.9, 0.9], [3.0, 3.0]):
        add_trial(forecaster, 0.5, losses)
    means = forecaster.get_forecasts().means
    assert means[1] < means[0]


@given(st.lists(st.lists(st.floats(-1e30, 1e30), max_size=EPOCHS), max_size=8))
def test_forecasts_are_finite_and_a_failed_trial_is_the_worst(curves):
    forecaster = create_forecaster()
    add_trial(forecaster, 0.0, [1.0], "failed")
    for losses in [[1.0, 1.0], *curves]:
        add_trial(forecaster, 0.5, losses)
        failed_target, *targets = forecaster.get_sampler_targets()[:, 0]
    assert np.isfinite(targets[1:]).tolist() == [len(losses) >= 2 for losses in curves]
    assert failed_target > np.nanmax(targets)
