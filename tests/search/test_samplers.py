import math
import subprocess
import sys

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from searchlab.study.curves import LearningCurves
from searchlab.study.forecast import Forecaster
from searchlab.study.optuna_storage import open_study
from searchlab.study.samplers import SAMPLER_NAMES, create_sampler
from searchlab.study.transform import SearchSpaceTransform
from searchlab.study.trial import Epoch, Trial

UNIT_INTERVAL = FloatDistribution(0, 1)
SQUARE = {"x": UNIT_INTERVAL, "y": UNIT_INTERVAL}
MIXED_SPACE = {
    "x": UNIT_INTERVAL,
    "lr": FloatDistribution(1e-5, 1, log=True),
    "share": FloatDistribution(0.1, 0.7, step=0.2),
    "width": IntDistribution(1, 512, log=True),
    "even": IntDistribution(-4, 8, step=2),
    "kernel": CategoricalDistribution([7, 3, 5]),
    "kind": CategoricalDistribution(["a", None, True]),
    "only": IntDistribution(3, 3),
}


class SampledStudy:
    """A study whose trials have one rung, and a forecaster that follows it, as in a sweep."""

    def __init__(self, name, space, signs=(-1,)):
        self.space = space
        self._metric_signs = dict(zip("ab", signs, strict=False))
        self._forecaster = Forecaster(LearningCurves(SearchSpaceTransform(space), self._metric_signs, (1,), 4))
        self.study = open_study(optuna.storages.InMemoryStorage(), signs)
        self.set_sampler(name)

    def set_sampler(self, name):
        self.study.sampler = create_sampler(name, self._forecaster, seed=0, trials=None, get_cost_exponent=lambda: 0)

    def start_trial(self, space=None):
        trial = self.study.ask(space or self.space)
        self.add_curve(trial.params)
        return trial

    def add_curve(self, params):
        self._forecaster.curves.add_trial(params)

    def stop_trial(self, trial, *values):
        epoch = Epoch(1, dict(zip(self._metric_signs, values, strict=True)), 1.0, 0.0)
        values = values if all(map(math.isfinite, values)) else ()
        self._forecaster.curves.update_trial(Trial(trial.number, {}, 0, 0.0, "stopped", history=[epoch], values=values))
        self.study.tell(trial, state=TrialState.PRUNED)

    def run_trials(self, count, compute_values):
        """Return the params of the new trials."""
        for _ in range(count):
            trial = self.start_trial()
            self.stop_trial(trial, *np.atleast_1d(compute_values(**trial.params)).tolist())
        return [trial.params for trial in self.study.trials[-count:]]


@given(st.floats(0, 1))
def test_every_point_of_the_unit_cube_decodes_to_valid_params(coordinate):
    transform = SearchSpaceTransform(MIXED_SPACE)
    point = np.full(len(transform.axes), coordinate)
    params = transform.decode_point(point)
    optuna.trial.create_trial(params=params, distributions=transform.distributions, value=0)  # checks the ranges
    np.testing.assert_allclose(transform.encode_params(params), transform.quantize_points(point[None])[0], atol=1e-9)


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_sampler_handles_conditional_params_and_every_trial_state(name):
    study = SampledStudy(name, MIXED_SPACE)
    for number in range(16):
        trial = study.start_trial({key: value for key, value in MIXED_SPACE.items() if key != "lr" or number % 2})
        if number % 4:  # The others remain running.
            study.stop_trial(trial, trial.params["x"] if number % 3 else math.nan)
    assert len({str(trial.params) for trial in study.study.trials}) == 16


@pytest.mark.parametrize(("name", "trials"), [("auto", 20), ("tpe", 80), ("gp", 15), ("cmaes", 80)])
@pytest.mark.parametrize("sign", [1, -1])
def test_sampler_learns_from_stopped_trials(name, trials, sign):
    suggestions = SampledStudy(name, SQUARE, [sign]).run_trials(trials, lambda x, y: -sign * (x - 0.85) ** 2)
    assert np.median([abs(params["x"] - 0.85) for params in suggestions[-max(5, trials // 4) :]]) < 0.1


def test_resumed_auto_sampler_uses_the_history_and_avoids_divergence():
    study = SampledStudy("random", SQUARE)
    study.run_trials(150, lambda x, y: math.nan if x > 0.6 else -x)
    study.set_sampler("auto")
    suggestions = [study.start_trial().params for _ in range(6)]
    assert 0.4 < np.median([params["x"] for params in suggestions]) < 0.62
    assert len({str(params) for params in suggestions}) == 6


@pytest.mark.parametrize("value", [0.0, math.nan, 1e300])
def test_auto_sampler_handles_degenerate_values(value):
    study = SampledStudy("auto", {"x": UNIT_INTERVAL})
    study.run_trials(1, lambda x: 0.0)
    values = {params["x"] for params in study.run_trials(13, lambda x: value)}
    assert len(values) == 13
    assert all(0 <= x <= 1 for x in values)


def test_auto_sampler_covers_a_finite_space_without_duplicates():
    study = SampledStudy("auto", {"n": IntDistribution(1, 6), "kind": CategoricalDistribution(["a", "b", "c"])})
    assert len(set(map(str, study.run_trials(18, lambda n, kind: n)))) == 18


def test_auto_sampler_learns_to_avoid_rejected_regions():
    study = SampledStudy("auto", SQUARE)
    rejection_counts = []
    sums = []
    for _ in range(40):
        trial = study.study.ask()
        frozen = study.study.trials[-1]
        rejection_counts.append(0)
        while sum((params := study.study.sampler.sample_relative(study.study, frozen, SQUARE)).values()) > 1:
            rejection_counts[-1] += 1
        sums.append(sum(params.values()))
        study.add_curve(params)
        study.stop_trial(trial, -sums[-1])
    assert np.median(rejection_counts[20:]) <= 2
    assert max(sums) > 0.98


def test_auto_sampler_supports_multiple_objectives():
    suggestions = SampledStudy("auto", SQUARE, [-1, 1]).run_trials(50, lambda x, y: (x + 5 * y, x))
    assert np.median([params["y"] for params in suggestions[-20:]]) < 0.25


def test_samplers_do_not_import_torch_sklearn_or_scipy_stats():
    code = "import sys, searchlab.study.samplers; print({'torch', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
