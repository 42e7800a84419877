"""The scheduler's decisions, through the real coordinator on synthetic curves."""

import random
from collections import Counter

import numpy as np
import pytest
from optuna.distributions import FloatDistribution

from benchmarks.search_replay import replay_sweep
from benchmarks.search_tasks import ReplayTask
from searchlab.study.asha import can_reach_best, rank_rows
from searchlab.study.rungs import compute_rungs

EPOCH_NUMBERS = np.arange(1, 21)


class CurveTask(ReplayTask):
    name = "synthetic"
    epochs = len(EPOCH_NUMBERS)
    loss_range = (0.0, 1.0)

    def __init__(self, compute_curve, get_seconds=lambda params: 1.0):
        self.distributions = {"x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)}
        self._compute_curve = compute_curve
        self.get_epoch_seconds = get_seconds

    def get_curve(self, params, used_rows):
        return self._compute_curve(params["x"], params["y"]) + np.zeros(self.epochs)


def compute_parallel_curve(x, y):
    return x + (y - 0.5) ** 2 + 1 / EPOCH_NUMBERS


def compute_crossing_curve(x, y):
    """Until epoch 14 a high x is best, and afterwards a low one."""
    return np.where(EPOCH_NUMBERS < 15, 3 - x, x) + (y - 0.5) ** 2 + 1 / EPOCH_NUMBERS


def replay_levels(levels, **settings):
    """Return the epochs of trials whose curves are flat at `levels`. The baseline, which is worse, precedes them."""
    start = [{"x": level, "y": 0.0} for level in levels]
    task = CurveTask(lambda x, y: x if y == 0 else 2)
    sweep, _ = replay_sweep(task, {"trials": len(levels) + 1, "start": start} | settings, worker_count=1)
    return [trial.epochs for trial in sweep.trials[1:]]


@pytest.mark.parametrize(
    ("epochs", "grace", "reduction", "expected"),
    [
        (1, None, None, ()),
        (2, None, None, ()),
        (3, None, None, (2,)),
        (10, None, None, (2, 4)),
        (100, None, None, (4, 8, 16, 32, 64)),
        (10, 9, None, (9,)),
        (5, 9, None, ()),
        (27, 3, 3, (3, 9)),
        (28, 1, 3, (1, 3, 9, 27)),
    ],
)
def test_rung_schedule(epochs, grace, reduction, expected):
    assert compute_rungs(epochs, grace, reduction) == expected


def test_reduction_sets_the_fraction_of_all_trials_that_continues():
    levels = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.25, 0.35, 0.05]
    epoch_counts = replay_levels(levels, asha={"grace": 1, "reduction": 3})
    assert epoch_counts[-3:] == [3, 1, 20]  # The third of nine, the fifth of ten, and the best.


def test_no_trial_stops_before_the_grace_period_ends():
    assert min(replay_levels([0.1, 0.2, 0.3, 0.4], asha={"grace": 7})) == 7


def test_trials_that_tie_with_the_best_continue():
    sweep, _ = replay_sweep(CurveTask(lambda x, y: 1.0), {"trials": 6})
    assert {trial.state for trial in sweep.trials} == {"completed"}


def test_paused_trial_is_promoted_once_enough_worse_trials_have_started():
    levels = [0.1, 0.7, 0.8, 0.2]
    assert replay_levels(levels)[3] == 2
    assert replay_levels([*levels, 0.4, 0.5])[3] == 4


def test_first_three_start_entries_complete_however_poor():
    assert replay_levels([0.1, 0.8, 0.9, 0.7, 0.2, 0.3])[:4] == [20, 20, 20, 2]


@pytest.mark.parametrize("can_save", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_search_stops_much_if_early_ranks_hold_and_finds_slow_starters_if_not(can_save, seed):
    settings = {"trials": 40, "seed": seed}
    _, parallel_losses = replay_sweep(CurveTask(compute_parallel_curve), settings, can_save=can_save)
    sweep, crossing_losses = replay_sweep(CurveTask(compute_crossing_curve), settings, can_save=can_save)
    assert len(parallel_losses) < 0.5 * 40 * 20 < len(crossing_losses)
    assert min(parallel_losses) < 0.1
    assert min(crossing_losses) < 0.1
    assert sweep.best.state == "completed"
    assert len(crossing_losses) == sum(trial.epochs for trial in sweep.trials)  # No epoch was trained twice.
    assert Counter(trial.state for trial in sweep.trials).keys() <= {"completed", "stopped"}


def test_small_sweep_with_misleading_early_ranks_stops_trials_that_cannot_reach_the_best():
    task = CurveTask(lambda x, y: np.where(EPOCH_NUMBERS < 7, 3 - x, x))
    sweep, _ = replay_sweep(task, {"trials": 10, "sampler": "random"}, worker_count=1)
    assert sweep.best.params["x"] == min(trial.params["x"] for trial in sweep.trials)
    assert sum(trial.state == "completed" for trial in sweep.trials) <= 5


def test_trials_in_a_better_range_are_still_stopped_after_widening(tmp_path):
    task = CurveTask(compute_parallel_curve)
    settings = {"trials": 100, "sampler": "random"}
    replay_sweep(task.restrict_range("x", 0.8, 1), settings, directory=tmp_path)
    _, widened_losses = replay_sweep(task, settings | {"trials": 140}, directory=tmp_path)
    _, new_losses = replay_sweep(task, settings | {"trials": 40})
    assert len(widened_losses) <= 1.2 * len(new_losses)


def test_trial_can_reach_the_best_if_the_largest_gain_after_its_rung_suffices_in_one_objective():
    losses = np.array([[9, 5, 3, 2], [9, 8, 6, 4], [9, 6, 6, 6], [9, 7, 7, 7], [9, 6, 5, 5]], float)[:, None]
    levels = np.array([3, 3, 1, 1, 2])
    assert can_reach_best(losses, levels, np.zeros(4)).tolist() == [True, False, True, False, False]
    assert can_reach_best(losses, levels, np.array([0, 1, 0, 0])).tolist() == [True, False, True, True, False]
    second_losses = np.broadcast_to(np.array([1, 2, 3, 0, 4])[:, None, None], losses.shape)
    losses = np.hstack([losses, second_losses])
    assert can_reach_best(losses, levels, np.zeros(4)).tolist() == [True, False, True, True, False]


def test_decisions_do_not_depend_on_the_direction_or_scale_of_the_metric():
    settings = {"trials": 20, "sampler": "random"}
    minimizing, _ = replay_sweep(CurveTask(compute_crossing_curve), settings)
    scaled_task = CurveTask(lambda x, y: -1024 * compute_crossing_curve(x, y))
    maximizing, _ = replay_sweep(scaled_task, settings | {"mode": "max"})
    assert [trial.epochs for trial in minimizing.trials] == [trial.epochs for trial in maximizing.trials]


def test_finished_sweep_promotes_again_only_if_it_gets_more_trials(tmp_path):
    task = CurveTask(compute_parallel_curve)
    settings = {"sampler": "random", "trials": 7}
    first, _ = replay_sweep(task, settings, directory=tmp_path)
    assert replay_sweep(task, settings, directory=tmp_path)[1] == []
    second, _ = replay_sweep(task, settings | {"trials": 30}, directory=tmp_path)
    promoted = [new for old, new in zip(first.trials, second.trials, strict=False) if new.epochs > old.epochs]
    assert promoted
    for trial in promoted:
        assert [epoch.number for epoch in trial.history] == list(range(1, trial.epochs + 1))


def test_timed_sweep_prefers_cheap_trials_of_equal_quality():
    task = CurveTask(lambda x, y: (x - 0.3) ** 2 + 1 / EPOCH_NUMBERS, lambda params: 30 ** params["y"])
    sweep, _ = replay_sweep(task, {"time": 600})
    assert np.median([trial.params["y"] for trial in sweep.trials[8:]]) < 0.25
    assert abs(sweep.best.params["x"] - 0.3) < 0.05


@pytest.mark.parametrize(
    ("settings", "can_save"),
    [({}, True), ({}, False), ({"sampler": "tpe"}, True), ({"asha": {"reduction": 2}}, True), ({"asha": False}, True)],
)
def test_repeatable_sweep_does_not_depend_on_timing_or_worker_count(settings, can_save):
    def replay_trials(worker_count, *, repeatable):
        rng = random.Random(worker_count)
        task = CurveTask(compute_crossing_curve, lambda params: rng.expovariate(1))
        space = settings | {"trials": 18, "repeatable": repeatable}
        sweep, _ = replay_sweep(task, space, worker_count=worker_count, can_save=can_save)
        return [(trial.params, trial.state, trial.epochs) for trial in sweep.trials]

    expected = replay_trials(1, repeatable=True)
    assert replay_trials(3, repeatable=True) == replay_trials(7, repeatable=True) == expected
    assert replay_trials(3, repeatable=False) != replay_trials(7, repeatable=False)


def test_rows_are_ranked_by_the_number_that_dominate_them():
    losses = np.array([[0, 3], [3, 0], [1, 1], [1, 1], [2, 2], [3, 3], [0, 4]])
    assert rank_rows(losses).tolist() == [0, 0, 0, 0, 5, 6, 4]
    assert rank_rows(losses[:, :1]).tolist() == [0, 5, 2, 2, 4, 5, 0]
