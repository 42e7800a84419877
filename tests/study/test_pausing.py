"""Pausing with real checkpoints, and requests about single trials, through the driver loop."""

import math
from collections import Counter

import pytest
import toy
from inline import run_inline

from searchlab.execution import trial_runner
from searchlab.execution.dispatcher import TaskDispatcher
from searchlab.study import coordinator
from searchlab.study.checkpoints import get_referenced_keys


@pytest.fixture(autouse=True)
def report_only_at_rungs(monkeypatch):
    """As for epochs that are much shorter than REPORT_INTERVAL_SECONDS."""
    monkeypatch.setattr(trial_runner, "REPORT_INTERVAL_SECONDS", math.inf)


@pytest.fixture
def space(tmp_path):
    params = {"x": {"low": -3, "high": 3}, "log_directory": str(tmp_path), "checkpoint_bytes": 1000}
    return toy.make_space(trials=16, epochs=12, params=params)


def count_steps(trial, directory):
    return len((directory / f"steps-{trial.params['x']}").read_text().splitlines())


def call_before_each_event(monkeypatch, callback):
    process_event = TaskDispatcher.process_event

    def call_and_process(dispatcher):
        callback(dispatcher._coordinator, dispatcher)
        process_event(dispatcher)

    monkeypatch.setattr(TaskDispatcher, "process_event", call_and_process)


@pytest.mark.parametrize("changes", [{}, {"time": "1h"}, {"metric": ["loss", "size"], "mode": ["min", "min"]}])
def test_paused_trials_survive_a_crash_and_continue_from_their_checkpoints(space, tmp_path, changes):
    crashed = run_inline(space | {"start": [{"x": x} for x in (1, 2, 2.2, 2.4)]} | changes, crash_after=12)
    paused = [trial for trial in crashed.trials if trial.is_paused]
    assert {(trial.state, trial.resume.epoch - trial.epochs) for trial in paused} == {("running", 0)}
    sweep = run_inline(space | {"start": crashed.space.start} | changes)
    assert {trial.state for trial in sweep.trials} == {"completed", "stopped"}
    assert any(sweep.trials[trial.number].epochs > trial.epochs for trial in paused)
    assert all(count_steps(trial, tmp_path) == sweep.trials[trial.number].epochs for trial in paused)
    assert set(sweep.local_storage.list_keys()) == get_referenced_keys(sweep)


@pytest.mark.parametrize("limit_bytes", [0, 500_000])
def test_paused_checkpoints_stay_within_their_limit_and_evicted_trials_restart(
    space, tmp_path, monkeypatch, limit_bytes
):
    space["params"]["checkpoint_bytes"] = 100_000
    paused_counts = []
    call_before_each_event(
        monkeypatch, lambda driver, _: paused_counts.append(sum(trial.is_paused for trial in driver.sweep.trials))
    )
    sweep = run_inline(space | {"paused_storage": limit_bytes})
    assert bool(limit_bytes) <= max(paused_counts) <= limit_bytes / 100_000
    assert limit_bytes or any(count_steps(trial, tmp_path) > trial.epochs for trial in sweep.trials)
    assert sweep.best.state == "completed"
    assert all(sweep.load_trial(trial).epoch == trial.best.number for trial in sweep.finalists)


def test_repeatable_sweep_has_the_same_trials_after_crashes(space):
    def describe_trials(sweep):
        return [(trial.params, trial.state, trial.epochs) for trial in sweep.trials]

    space |= {"repeatable": True, "trials": 12}
    expected = describe_trials(run_inline(space, "expected", workers=1))
    while not (sweep := run_inline(space, workers=3, crash_after=11)).finished:
        pass
    assert describe_trials(sweep) == expected


def test_stopped_trials_keep_their_scores_and_enqueued_params_exceed_the_budget(space, monkeypatch):
    stopped_epochs = {}

    def send_requests(driver, _):
        trials = driver.sweep.trials
        paused_trial = next((trial for trial in trials if trial.is_paused), None)
        if paused_trial and not stopped_epochs:
            for trial in (trials[0], paused_trial):
                stopped_epochs[trial.number] = trial.epochs
                driver.stop_trial(trial.number)
        if len(trials) == space["trials"] and not driver.sweep.enqueued_params:
            driver.enqueue_params(space["params"] | {"x": 1.0})

    call_before_each_event(monkeypatch, send_requests)
    sweep = run_inline(space | {"epochs": 40}, workers=3)
    for number, epochs in stopped_epochs.items():
        assert (sweep.trials[number].state, sweep.trials[number].epochs) == ("stopped", epochs)
        assert sweep.trials[number].values
    assert (len(stopped_epochs), len(sweep.trials), sweep.best.number) == (2, 17, 16)


def test_worker_of_a_stopped_trial_is_killed_if_it_does_not_report(space, tmp_path, monkeypatch):
    def stop_first_trial(driver, _):
        if driver.sweep.trials:
            driver.stop_trial(0)

    monkeypatch.setattr(coordinator, "STOP_TIMEOUT_SECONDS", -1)
    call_before_each_event(monkeypatch, stop_first_trial)
    trial = run_inline(space | {"trials": 2}).trials[0]
    assert (trial.state, trial.epochs, count_steps(trial, tmp_path)) == ("stopped", 2, 2)


def test_evicted_task_loses_no_epoch(space, tmp_path, monkeypatch):
    task_counts = Counter()
    handle_start = TaskDispatcher.handle_start

    def start_and_evict(dispatcher, number):
        task_counts[number] += 1
        handle_start(dispatcher, number)
        dispatcher.evict_task(number)

    monkeypatch.setattr(TaskDispatcher, "handle_start", start_and_evict)
    trial = run_inline(space | {"trials": 1}).trials[0]
    assert task_counts[0] > 2
    assert (trial.state, count_steps(trial, tmp_path)) == ("completed", 12)
