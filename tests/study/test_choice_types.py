"""1, 1.0, true and "1" are four values."""

import json

import pytest
from inline import run_inline

from searchlab import UserError, check_space
from searchlab.study.journal import JOURNAL_FILE, read_logs
from searchlab.trainable.values import are_values_equal

TRAINABLE = """
from dataclasses import dataclass
from typing import Literal

class Net:
    @dataclass(frozen=True)
    class Config:
        features: int | float | bool | str | list = 1
        literal: Literal[True, "auto"] | int = 0
        x: float = 0.0

    def __init__(self, config, context):
        self.config = config

    def step(self):
        return {"score": 10 * isinstance(self.config.features, float) + self.config.x}
"""
CHOICES = [1, 1.0, True, "1"]


@pytest.fixture
def make_space(tmp_path):
    (tmp_path / "typed_net.py").write_text(TRAINABLE)
    space = {"trainable": f"{tmp_path}/typed_net.py:Net", "metric": "score", "mode": "max", "epochs": 1}
    return lambda choices=CHOICES, **changes: space | {"params": {"features": {"choices": choices}}} | changes


def list_reprs(trials, name="features"):
    return [repr(trial.params[name]) for trial in trials]


@pytest.mark.parametrize("choices", [CHOICES, [1, [1], [1.0], [True], "[1]"]])
def test_grid_runs_each_value(make_space, choices):
    assert list_reprs(run_inline(make_space(choices, sampler="grid")).trials) == list(map(repr, choices))


def test_float_wins_and_study_copy_has_the_values_that_ran(make_space):
    sweep = run_inline(make_space(sampler="grid"))
    assert list_reprs([sweep.best]) == ["1.0"]
    assert list_reprs(sweep.study().trials) == ["1", "1.0", "True", "'1'"]


@pytest.mark.parametrize("param", [{"choices": [1.0, 0.5]}, {"low": 0.5, "high": 1.0}])
def test_integer_default_is_outside_a_space_of_floats(make_space, param):
    plan = check_space(make_space(params={"features": param}))
    assert type(plan.search_space.initial_params[0]["features"]) is float
    assert "The space excludes Net's default for features" in plan.warnings[-1]


def test_start_keeps_its_type(make_space):
    plan = check_space(make_space(start=[{"features": True}, {"features": 1.0}]))
    assert repr([params["features"] for params in plan.search_space.initial_params]) == "[1, True, 1.0]"
    with pytest.raises(UserError, match=r"start\.0\.features: 1 is not among .* Its type counts"):
        check_space(make_space([0.5, 1.0], start=[{"features": 1}]))


def test_condition_holds_for_one_type(make_space):
    params = {"features": {"choices": CHOICES}, "x": {"choices": [0.5], "when": {"features": 1.0}}}
    grid = check_space(make_space(params=params)).search_space.iter_grid()
    assert ["x" in params for params in grid] == [False, True, False, False]


def test_constraint_excludes_one_type(make_space):
    grid = check_space(make_space(constraints=["features != 1"])).search_space.iter_grid()
    assert repr([params["features"] for params in grid]) == "[1.0, True, '1']"


def test_literal_does_not_convert_an_equal_value(make_space):
    plan = check_space(make_space(params={"literal": {"choices": [1, True]}}))
    assert repr(plan.space.searched["literal"].choices) == "[1, True]"


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_sampler_treats_equal_choices_like_unequal_ones(make_space, sampler):
    def list_choice_indices(choices, name):
        space = make_space(params={"features": {"choices": choices}, "x": {"low": 0, "high": 1}}, sampler=sampler)
        run_inline(space | {"trials": 11}, name, workers=1)
        trials = run_inline(space | {"trials": 16}, name, workers=1).trials
        return [list(map(repr, choices)).index(value) for value in list_reprs(trials)]

    assert list_choice_indices(CHOICES, "equal") == list_choice_indices([1, 2.0, "c", "d"], "unequal")


def test_sweep_whose_journal_merged_the_choices_opens_and_resumes(make_space):
    sweep = run_inline(make_space([0.5, 1, 1.0, True], sampler="grid", trials=3))
    logs, _ = read_logs(sweep.path / JOURNAL_FILE)
    distribution = json.dumps({"name": "CategoricalDistribution", "attributes": {"choices": [0.5, 1, 1.0, True]}})
    for log in logs:
        if "param_name" in log:  # as format 1 stored it
            log.update(distribution=distribution, param_value_internal=min(log["param_value_internal"], 1))
        log.pop("batch_crc32", None)
    (sweep.path / JOURNAL_FILE).write_text("".join(f"{json.dumps(log)}\n" for log in logs))
    sweep = run_inline(make_space([0.5, 1, 1.0, True], sampler="grid", trials=4))
    assert list_reprs(sweep.study().trials) == ["1", "0.5", "1.0", "True"]


def test_values_are_compared_by_type_at_any_depth():
    assert are_values_equal({"a": [1, {"b": 1.0}], "c": None}, {"c": None, "a": [1, {"b": 1.0}]})
    assert not are_values_equal({"a": [1, {"b": 1.0}]}, {"a": [1, {"b": 1}]})
    assert not are_values_equal({"a": [1]}, {"a": [True]})
