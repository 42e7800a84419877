import json
from types import SimpleNamespace

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from scipy.stats import mannwhitneyu

from benchmarks import search
from benchmarks.search_baselines import StockAshaPruner, replay_top_k
from benchmarks.search_replay import replay_sweep
from benchmarks.search_synthetic import FAMILIES, SyntheticTask
from benchmarks.search_tasks import ReplayTask, TabularTask


class FastStarterTask(ReplayTask):
    """Noisy curves, on which a high learning rate starts fastest but does not end best."""

    name = "synthetic"
    epochs = 20
    loss_range = (0.0, 1.0)
    distributions = {  # noqa: RUF012
        "lr": FloatDistribution(1e-4, 1, log=True),
        "kind": CategoricalDistribution(["a", "b", "c"]),
        **{name: FloatDistribution(0, 1) for name in ("x", "y", "idle")},
    }

    def get_curve(self, params, used_rows):
        speed = 1 + np.log10(params["lr"]) / 4
        level = 2 * (speed - 0.6) ** 2 + 2 * (params["x"] - 0.3) ** 2 + (params["y"] - 0.7) ** 2
        noise = np.random.default_rng(int(1e9 * params["idle"])).normal(0, 0.01, self.epochs)
        return level + 0.2 * (params["kind"] != "b") + np.exp(-speed * np.arange(1, 21) / 2) + noise


def get_final_regrets(method):
    settings = {"sampler": method, "trials": 50}
    return [min(replay_sweep(FastStarterTask(), settings | {"seed": seed})[1]) for seed in range(7)]


def test_auto_sampler_has_lower_regret_than_random_search():
    assert mannwhitneyu(get_final_regrets("auto"), get_final_regrets("random"), alternative="less").pvalue < 0.01


def test_stock_pruner_matches_ray_asha_scheduler():
    from ray.tune.schedulers import ASHAScheduler

    scheduler = ASHAScheduler(metric="loss", mode="min")
    pruner = StockAshaPruner(52)
    rng = np.random.default_rng(0)
    last_epochs = set()
    for number in range(200):
        trial = SimpleNamespace(trial_id=number)
        scheduler.on_trial_add(None, trial)
        for epoch in range(1, 53):
            loss = np.nan if number % 20 == 5 else rng.normal()
            should_stop = pruner.should_stop(epoch, loss)
            decision = scheduler.on_trial_result(None, trial, {"training_iteration": epoch, "loss": loss})
            assert should_stop == (decision == "STOP")
            if should_stop:
                break
        last_epochs.add(epoch)
    assert last_epochs == {1, 4, 16, 52}


def test_speedup_is_the_ratio_of_epochs_to_equal_regret():
    slow = np.linspace(1, 0.5, 100)
    fast = np.maximum(0.25, 1 - np.arange(1, 101) / 32)
    assert search.compute_speedup(fast, slow, 100, 100) == 100 / 16
    assert search.compute_speedup(fast, np.pad(slow, (0, 50), "edge"), 150, 100) == 100 / 16  # trial budget exhausted
    assert search.compute_speedup(slow, fast, 100, 100) == 16 / 100


def create_table(losses):
    rows = [{"x": index / 10} for index in range(len(losses))]
    return TabularTask("table", {"x": FloatDistribution(0, 1)}, rows, np.array(losses))


def test_replay_trains_each_row_once_and_a_diverged_trial_keeps_its_best_finite_loss():
    task = create_table([[5, 4, 3, 2], [6, 1, np.inf, 0], [7, 6, 5, 4]])
    sweep, losses = replay_sweep(task, {"asha": False})
    assert sorted(trial.params["x"] for trial in sweep.trials) == [0, 0.1, 0.2]
    assert (sweep.get_winner().state, sweep.get_winner().value, task.loss_range[0]) == ("diverged", 1, 1)
    assert (len(losses), sweep.elapsed) == (11, 4)


def test_top_k_continues_the_best_screened_configurations():
    losses = replay_top_k(create_table([[5, 4, 3, 2], [6, 5, 0, 0], [3, 2, 1, np.nan]]), seed=0, budget=9)
    assert losses[6:] == [1, 3, 2]


@pytest.mark.parametrize("family", FAMILIES)
def test_best_early_curves_of_a_synthetic_family_end_clearly_worse_than_the_best(family):
    task = SyntheticTask(family)
    points = np.random.default_rng(0).random((300, 3))
    curves = np.array(
        [task.get_curve({"lr": 1e-4 * 100**lr, "x": x, "decay": decay}, set()) for lr, x, decay in points]
    )
    early_ranking = curves[:, : task.epochs // 10].min(axis=1).argsort()
    assert curves.min() == pytest.approx(-0.9, abs=0.025)
    assert curves[early_ranking[:10]].min(axis=1).mean() > curves.min() + 0.02


def test_benchmark_runs_on_every_suite_and_reuses_cached_baselines(real_data, tmp_path, capsys):
    arguments = [f"--{suite}={real_data / 'curves' / suite}" for suite in ("taskset", "nmtlc", "lcbench")]
    arguments += ["--synthetic", "--synthetic-trials", "3", "4", "--seeds=1", "--budget=1", "--json"]
    arguments += ["--tasks", "167149", "imdb_patch32_LSTM128_bs128", "finetune-fr-en", "noise"]
    documents = []
    for _ in range(2):
        search.main([*arguments, f"--cache={tmp_path / 'cache'}"])
        documents.append(json.loads(capsys.readouterr().out))
    assert documents[0] == documents[1]
    assert len((tmp_path / "cache").read_text().splitlines()) == 3 * len(search.DEFAULT_BASELINES) + 2
    assert {row["epochs"] for row in documents[0]["suites"]["lcbench"]["methods"].values()} == {52}
    assert [row["trials"] for row in documents[0]["synthetic"]["noise"]] == [3, 4]
