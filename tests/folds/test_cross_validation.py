"""Sweeps with folds, their estimate, and their refit."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from inline import SimulatedCrash, run_inline, use_inline_executor

from searchlab import UserError, resume_sweep
from searchlab.cli.sweep import show_status
from searchlab.execution import trial_runner
from searchlab.selection.refit import refit
from searchlab.study.estimate import estimate_score
from searchlab.study.trial import Epoch, Trial

WALKER = f"{Path(__file__).with_name('fold_trainables.py')}:Walker"


def make_space(**changes):
    return toy.make_space(**{"trainable": WALKER, "folds": 3, "trials": 1, "epochs": 8} | changes)


def get_histories(sweep):
    return [[epoch.metrics for epoch in trial.history] for trial in sweep.trials]


def make_trial(number, rows):
    """`rows` has each epoch's scores by fold."""
    history = [
        Epoch(index + 1, {"score": np.mean(row)} | {f"fold_{fold}/score": float(x) for fold, x in enumerate(row)}, 0, 0)
        for index, row in enumerate(rows)
    ]
    return Trial(number, {}, 0, 0, history=history, best=max(history, key=lambda epoch: epoch.metrics["score"]))


@pytest.fixture
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(trial_runner, "FIRST_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trial_runner, "MAX_SAVE_TIME_FRACTION", np.inf)
    monkeypatch.setattr(trial_runner, "MAX_SAVE_BYTES_PER_SECOND", np.inf)


def test_each_fold_runs_as_it_would_alone_and_the_trial_reports_their_mean(capsys):
    sweep = run_inline(make_space())
    (history,) = get_histories(sweep)
    for fold in range(3):
        generator = random.Random(0)
        rng = np.random.RandomState(0)
        assert history[0]["first_draw"] == pytest.approx(rng.rand())
        torch.manual_seed(0)
        steps = [generator.random() + rng.rand(1 + fold).mean() + torch.rand(1).item() / 10 for _ in range(8)]
        positions = np.cumsum(steps)
        assert [metrics[f"fold_{fold}/loss"] for metrics in history] == pytest.approx(1 + abs(positions - 5) + fold)
    for metrics in history:
        assert metrics["loss"] == pytest.approx(np.mean([metrics[f"fold_{fold}/loss"] for fold in range(3)]))

    assert sweep.best.metrics["assessed_fold"] == 1
    assert (sweep.fetch_checkpoint(sweep.best) / "fold-2" / "assessed").read_text() == "2"
    trainable = sweep.load_best(fold=2)
    assert (trainable.context.fold, trainable.context.fold_count, trainable.epoch) == (2, 3, sweep.best.best.number)
    assert sweep.load_best().context.fold == 0
    with pytest.raises(UserError, match="has 3 folds, so `fold` cannot be 3"):
        sweep.load_best(fold=3)
    assert sweep.to_json()["estimate"]["method"] == "nested_folds"
    show_status()
    assert f"Estimate for new data: {sweep.estimate}" in capsys.readouterr().out


@pytest.mark.usefixtures("save_every_epoch")
@pytest.mark.parametrize("ends_early", [False, True])
def test_killed_trial_resumes_with_identical_metrics(ends_early):
    space = make_space(params={"ends_early": ends_early})
    expected = get_histories(run_inline(space, "whole"))
    assert run_inline(space, crash_after=3, workers=1).trials[0].resume.epoch == 3
    assert get_histories(run_inline(space)) == expected
    if ends_early:
        assert len(expected[0]) == 4
        assert len({metrics["fold_0/loss"] for metrics in expected[0][1:]}) == 1


def test_sweep_refuses_a_change_of_folds_and_resumes_from_its_stored_space(monkeypatch):
    run_inline(make_space(folds=False))
    with pytest.raises(UserError, match=r"(?s)folds was not set, and is now 3.*`searchlab resume sweep`"):
        run_inline(make_space())
    use_inline_executor(monkeypatch)
    with pytest.raises(UserError, match="folds cannot be set when a sweep resumes"):
        resume_sweep("sweep", overrides={"folds": 3})
    sweep = resume_sweep("sweep", overrides={"trials": 2})
    assert (len(sweep.trials), sweep.fold_count) == (2, None)
    with pytest.raises(UserError, match="neither `data` nor `folds`"):
        refit()


@pytest.mark.usefixtures("save_every_epoch")
def test_refit_keeps_the_schedule_stops_at_the_best_epoch_and_resumes(monkeypatch):
    sweep = run_inline(make_space(trials=3))
    best_epoch = sweep.best.best.number
    assert 2 < best_epoch < 8
    use_inline_executor(monkeypatch, workers=1, crash_after=2)
    with pytest.raises(SimulatedCrash):
        refit()
    use_inline_executor(monkeypatch)
    result = refit()
    (trial,) = result.trials
    assert (trial.params, trial.epochs, trial.metrics["refit/schedule"]) == (sweep.best.params, best_epoch, 8)
    assert trial.metrics["refit/assessed_fold"] == -1
    assert result.estimate is None
    trainable = result.load_best()
    assert (trainable.epoch, trainable.context.epochs, trainable.context.fold) == (best_epoch, 8, None)
    assert trainable.position == sweep.load_best(fold=0).position
    use_inline_executor(monkeypatch, crash_after=0)
    assert refit().path == result.path


@pytest.mark.parametrize("sign", [1, -1])
def test_nested_estimate_scores_each_fold_on_the_choice_of_the_others(sign):
    trials = [make_trial(0, sign * np.array([[9, 1, 1], [2, 4, 3]])), make_trial(1, sign * np.array([[0, 8, 0]]))]
    estimate = estimate_score(trials, "score", sign, 3)
    assert estimate.value == pytest.approx(sign * np.mean([0, 1, 1]))
    assert estimate.standard_error == pytest.approx(np.std([0, 1, 1], ddof=1) / 3**0.5)


def test_nested_estimate_is_unbiased_where_the_best_score_is_not():
    rng = np.random.default_rng(0)
    sweeps = [
        [make_trial(index, rng.normal(size=(length, 4))) for index, length in enumerate([3, 9, 27])] for _ in range(200)
    ]
    assert abs(np.mean([estimate_score(trials, "score", 1, 4).value for trials in sweeps])) < 0.12
    assert np.mean([max(trial.best.metrics["score"] for trial in trials) for trials in sweeps]) > 1


@pytest.mark.parametrize(
    ("scores", "value", "method"),
    [
        ([0, 1, 2, 9, 4, 5, 0], 3, "neighbouring_epochs"),
        ([0, 0, 2, 9, 4], 3, "neighbouring_epochs"),
        ([1, 2, 3], 3, "best_epoch"),
    ],
)
def test_estimate_without_folds_averages_the_epochs_around_the_best(scores, value, method):
    estimate = estimate_score([make_trial(0, [[score] for score in scores])], "score", 1, None)
    assert (estimate.value, estimate.method) == (value, method)
