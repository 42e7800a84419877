import itertools

import pytest
import toy
from inline import run_inline

SAMPLERS = ["auto", "tpe", "random", "qmc", "gp", "cmaes", "grid"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_finite_space_runs_each_configuration_once(sampler):
    params = {
        "n": {"low": 1, "high": 3, "when": {"deep": True}},
        "deep": {"choices": [True, False]},
        "x": {"low": 0.1, "high": 0.35, "step": 0.1},
        "widths": {"choices": [[8, 4], [2]]},
    }
    sweep = run_inline(toy.make_space(sampler=sampler, trials=99, epochs=2, params=params, constraints=["n != 2"]))
    configurations = [(trial.params.get("n"), trial.params["x"], trial.params["widths"]) for trial in sweep.trials]
    expected = itertools.product([1, 3, None], [0.1, 0.2, 0.3], [[8, 4], [2]])
    assert sorted(configurations, key=str) == sorted(expected, key=str)
    assert all(("n" in trial.params) == trial.params["deep"] for trial in sweep.trials)
    assert (sweep.state, sweep.planned_trials) == ("finished", 18)


@pytest.mark.parametrize("sampler", SAMPLERS[:-1])
def test_suggestions_satisfy_constraints_and_are_unique_after_resume(sampler):
    params = {"x": {"low": -3, "high": 3}, "lambda": {"low": 0.1, "high": 10, "log": True}}
    space = toy.make_space(sampler=sampler, params=params, constraints=["x * lambda < 1"], epochs=3)
    run_inline(space | {"trials": 6})
    points = [(trial.params["x"], trial.params["lambda"]) for trial in run_inline(space | {"trials": 14}).trials]
    assert len(set(points)) == 14
    assert all(x * weight < 1 for x, weight in points)


def test_defaults_and_start_configurations_run_first_on_every_seed():
    sweep = run_inline(toy.make_space(start=[{"x": 2}, {"x": 0}, {"kind": "c"}], seeds=2, seed=10, epochs=1))
    configurations = [(trial.params["x"], trial.params.get("kind"), trial.seed) for trial in sweep.trials]
    expected = [(0, None, 10), (0, None, 11), (2, None, 10), (2, None, 11), (0, "c", 10), (0, "c", 11)]
    assert configurations[:6] == expected
    assert configurations[6][0] == configurations[7][0] not in (0, 2)


def test_space_without_searched_params_runs_one_trial():
    assert len(run_inline(toy.make_space(params={})).trials) == 1


def test_seed_determines_suggestions():
    first, repeated, other = (
        [trial.params for trial in run_inline(toy.make_space(seed=seed), name).trials]
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert first == repeated != other
