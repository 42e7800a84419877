"""Trial states, values, pausing and assessment, through the driver loop."""

import json
import math

import pytest
import toy
from inline import run_inline
from optuna.trial import TrialState

from searchlab import Failure, UserError


def list_checkpoint_keys(sweep):
    return sweep.local_storage.list_keys()


@pytest.mark.parametrize("mode", ["min", "max"])
def test_value_and_checkpoint_come_from_the_best_epoch(mode):
    sweep = run_inline(toy.make_space(mode=mode, trials=12, asha=False))
    select_best = min if mode == "min" else max
    for trial in sweep.trials:
        assert trial.value == select_best(epoch.metrics["loss"] for epoch in trial.history)
    assert sweep.best.value == select_best(trial.value for trial in sweep.trials)
    assert sweep.load_best().epoch == sweep.best.best.number == (6 if mode == "min" else 1)
    assert list_checkpoint_keys(sweep) == toy.list_kept_keys(sweep.rank_trials()[:3])


def test_stopped_trials_are_pruned_in_the_optuna_study():
    sweep = run_inline(toy.make_space(trials=30, asha={"grace": 1, "reduction": 3}))
    stopped = [trial for trial in sweep.trials if trial.state == "stopped"]
    assert len(stopped) >= 10
    assert sweep.best.state == "completed"
    study = sweep.study()
    pruned = study.get_trials(states=[TrialState.PRUNED])
    assert [trial.number for trial in pruned] == [trial.number for trial in stopped]
    assert (study.best_value, study.best_params) == (sweep.best.value, sweep.best.params)


def test_asha_never_stops_the_defaults():
    start = [{"x": 1}, {"x": 1.1}, {"x": 0.01}]
    sweep = run_inline(toy.make_space(trials=4, start=start, asha={"grace": 1, "reduction": 4}), workers=4)
    defaults = sweep.trials[0]
    better = sweep.trials[3]
    assert better.history[0].metrics["loss"] < defaults.history[0].metrics["loss"]
    assert (defaults.state, better.state) == ("completed", "stopped")


@pytest.mark.parametrize(
    ("fault", "state", "expected_error"),
    [
        ("nan", "diverged", "loss was nan at epoch 1"),
        ("inf", "diverged", "loss was -inf"),
        ("raise", "failed", "in _inject_fault"),
        ("exit", "failed", "SystemExit: 3"),
        ("null", "failed", "'loss': None"),
        ("text", "failed", "'loss': '0.1'"),
        ("vector", "failed", "'loss': array"),
        ("number", "failed", "must return a dict"),
        ("memory", "failed", "Failed after 4 attempts"),
    ],
)
def test_faulty_trial_is_isolated_and_is_not_a_finalist(fault, state, expected_error):
    start = [{"x": 1, "fault": fault}]  # the best x, so it would win by its first two epochs
    sweep = run_inline(
        toy.make_space(trials=4, asha=False, start=start, params={"x": {"choices": [-2, -1, 0, 1]}}, seed=1)
    )
    faulty_trial = sweep.trials[1]
    assert (faulty_trial.state, faulty_trial.value) == (state, None)
    assert expected_error in faulty_trial.error
    assert [trial.state for trial in sweep.trials].count("completed") == 3
    assert faulty_trial not in sweep.finalists
    assert not any(key.startswith("trial1-") for key in list_checkpoint_keys(sweep))
    assert sweep.study().trials[1].state == (TrialState.PRUNED if state == "diverged" else TrialState.FAIL)
    json.dumps(sweep.to_json(), allow_nan=False)


def test_nan_in_a_non_objective_metric_is_not_divergence():
    sweep = run_inline(toy.make_space(trials=1, epochs=3, params={"fault": "side-nan"}))
    assert sweep.to_json()["best"]["metrics"]["size"] is None
    assert math.isnan(sweep.best.metrics["size"])


def test_out_of_memory_is_retried_without_using_budget(tmp_path):
    sweep = run_inline(toy.make_space(trials=1, params={"fault": "memory-once", "log_directory": str(tmp_path)}))
    assert [(trial.state, [epoch.number for epoch in trial.history]) for trial in sweep.trials] == [
        ("completed", list(range(1, 10)))
    ]


def test_unreported_objective_stops_the_sweep():
    with pytest.raises(UserError, match=r"step reports loss, size, threads, but not 'los'\. Did you mean 'loss'"):
        run_inline(toy.make_space(metric="los"))
    assert run_inline(toy.make_space()).state == "finished"  # the corrected space can reuse the name


@pytest.mark.parametrize("fault", ["broken", "raise"])
def test_sweep_stops_when_its_first_trials_all_fail(fault):
    space = toy.make_space(trials=50, asha=False, params={"x": {"low": 0, "high": 1}, "fault": fault})
    with pytest.raises(Failure, match=r"(?s)The first 5 trials all failed.*the toy broke"):
        run_inline(space, workers=1)


def test_time_budget_ends_the_sweep_and_a_larger_one_extends_it():
    space = toy.make_space(trials=None, params={"x": {"low": 0, "high": 1}})
    first = run_inline(space | {"time": 0.3})
    assert first.state == "finished"
    assert all(trial.succeeded for trial in first.trials)
    assert len(run_inline(space | {"time": 0.3}).trials) == len(first.trials)
    assert len(run_inline(space | {"time": first.elapsed + 1}).trials) > len(first.trials)


def test_time_budget_warning_names_the_baseline():
    assert run_inline(toy.make_space(), "unlimited").time_budget_warning is None
    sweep = run_inline(toy.make_space(time=0.5, params={"x": {"low": 0, "high": 1}}))
    assert "cut short trials 0, 1," in sweep.time_budget_warning
    assert "Trial 0 is the baseline" in sweep.time_budget_warning


def test_second_objective_breaks_ties_and_equal_trials_share_the_front():
    space = toy.make_space(asha=False, metric=["loss", "size"], mode=["min", "min"], finalists=1, sampler="grid")
    sweep = run_inline(space | {"params": {"x": {"choices": [2, 0]}, "n": {"choices": [4, 5]}}, "start": [{"x": 2}]})
    assert [trial.params["x"] for trial in sweep.rank_trials()] == [0, 0, 2, 2]
    assert [trial.params["x"] for trial in sweep.pareto] == [0, 0]
    assert all(sweep.fetch_checkpoint(trial).is_dir() for trial in sweep.pareto)


def test_finalists_are_assessed_once_and_again_when_the_settings_change():
    space = toy.make_space(trainable=f"{toy.__file__}:Assessing", finalists=2, asha=False)
    sweep = run_inline(space)
    assert [trial.metrics.get("assessed") for trial in sweep.rank_trials()[:3]] == [18, 18, None]
    assert (sweep.fetch_checkpoint(sweep.best) / "extra").read_text() == "kept"
    assert (sweep.fetch_directory(sweep.best.assessed.artifacts) / "figure.txt").exists()
    assert list_checkpoint_keys(run_inline(space)) == list_checkpoint_keys(sweep)
    failed = run_inline(space | {"assess": {"factor": 0}})
    assert "ZeroDivisionError" in failed.to_json()["best"]["error"]
    assert failed.load_best().epoch == 6
    assert run_inline(space | {"assess": {"factor": 3}}).best.metrics["assessed"] == 12


def test_several_objectives_keep_their_pareto_front():
    space = toy.make_space(metric=["loss", "size"], mode=["min", "min"], finalists=1, sampler="grid")
    sweep = run_inline(space | {"params": {"x": {"choices": [-2, -1, 0, 1, 2]}}})
    assert [trial.params["x"] for trial in sweep.pareto] == [1, 0, -1]
    assert all(sweep.fetch_checkpoint(trial).is_dir() for trial in sweep.pareto)
    assert {trial.number for trial in sweep.study().best_trials} == set(sweep.to_json()["pareto"])


def test_class_may_omit_the_objective_from_an_epoch():
    (trial,) = run_inline(toy.make_space(trials=1, params={"fault": "missing"})).trials
    assert (trial.state, trial.history[2].metrics, trial.best.number) == ("completed", {"other": 1}, 6)
