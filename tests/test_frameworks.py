"""The recipes of docs/frameworks.md, on the real libraries."""

import re
from pathlib import Path

import numpy as np
import pytest
from inline import run_inline
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import searchlab
from searchlab.cli.init import write_example

ROOT = Path(__file__).parents[1]
PIXELS, LABELS = load_digits(return_X_y=True)
TRAIN_ROWS = slice(1400)
VAL_ROWS = slice(1400, None)
BATCH_COUNT = 11


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Run the example from `init`. Trial 0 takes the first of `choices`, and ASHA must stop the second."""
    monkeypatch.chdir(tmp_path)

    def run_sweep(example, name, choices, epochs=4, **options):
        if not Path("project").exists():
            write_example(Path("project"), example)
        overrides = {
            "params": {name: {"choices": choices}},
            "sampler": "grid",
            "seed": 1,  # for a command, which has no defaults, this samples the first choice
            "epochs": epochs,
            "asha": {"grace": 2, "reduction": 2},
        }
        sweep = run_inline("project/space.yaml", overrides=overrides, workers=1, **options)
        if sweep.finished:
            expected = [("completed", epochs), ("stopped", 2)][: len(choices)]
            assert [(trial.state, trial.epochs, trial.error) for trial in sweep.trials] == [
                (*each, None) for each in expected
            ]
        return sweep

    return run_sweep


@pytest.fixture
def reported_epochs(monkeypatch):
    """The `epoch` of each `log_metrics` call. A trial that restarts, instead of resuming, repeats its first."""
    epochs = []
    log_metrics = searchlab.log_metrics

    def record_epoch(metrics):
        epochs.append(metrics["epoch"])
        log_metrics(metrics)

    monkeypatch.setattr(searchlab, "log_metrics", record_epoch)
    return epochs


def compute_loss(logits):
    import torch

    return torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS[VAL_ROWS])).item()


def get_val_pixels():
    import torch

    return torch.tensor(PIXELS[VAL_ROWS] / 16, dtype=torch.float32)


def test_each_code_block_is_part_of_an_example():
    def strip_indentation(text):
        return "\n".join(line.strip() for line in text.splitlines())

    examples = [strip_indentation(path.read_text()) for path in (ROOT / "spaces" / "examples").glob("*.*")]
    blocks = re.findall(r"```(?:python|yaml)\n(.*?)```", (ROOT / "docs" / "frameworks.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        pattern = ".*".join(map(re.escape, strip_indentation(block).split("\n...\n")))
        assert any(re.search(pattern, example, re.DOTALL) for example in examples), block


def test_lightning_resumes_and_keeps_the_best_epoch(run_example, reported_epochs):
    import torch

    run_example("lightning", "lr", [1e-2, 1e-9], epochs=6, crash_after=2)
    sweep = run_example("lightning", "lr", [1e-2, 1e-9], epochs=6)

    assert reported_epochs.count(0) == len(sweep.trials)
    assert [epoch.metrics["epoch"] for epoch in sweep.best.history] == list(range(6))
    for trial in sweep.trials:
        checkpoint = torch.load(sweep.fetch_checkpoint(trial) / "last.ckpt")
        assert checkpoint["optimizer_states"][0]["state"][0]["step"] == BATCH_COUNT * trial.best.number
        first_weight, first_bias, second_weight, second_bias = checkpoint["state_dict"].values()
        logits = (get_val_pixels() @ first_weight.T + first_bias).relu() @ second_weight.T + second_bias
        assert compute_loss(logits) == pytest.approx(trial.value, rel=1e-4)


def test_transformers_resumes_and_keeps_the_best_epoch(run_example, reported_epochs):
    from transformers import ViTForImageClassification

    run_example("transformers", "lr", [3e-3, 1e-9], epochs=6, crash_after=2)
    sweep = run_example("transformers", "lr", [3e-3, 1e-9], epochs=6)

    assert reported_epochs.count(1) == len(sweep.trials)
    assert [epoch.metrics["epoch"] for epoch in sweep.best.history] == list(range(1, 7))
    for trial in sweep.trials:
        model = ViTForImageClassification.from_pretrained(sweep.fetch_checkpoint(trial) / "model")
        assert compute_loss(model(get_val_pixels().view(-1, 1, 8, 8)).logits) == pytest.approx(trial.value, rel=1e-4)


def test_xgboost_grows_the_trees_of_one_train_call(run_example):
    import xgboost

    sweep = run_example("xgboost", "learning_rate", [0.3, 1e-6])

    params = {"objective": "multi:softprob", "num_class": 10, "max_depth": 3, "colsample_bytree": 0.5, "seed": 1}
    expected = xgboost.train(params, xgboost.DMatrix(PIXELS[TRAIN_ROWS], LABELS[TRAIN_ROWS]), 20)
    booster = xgboost.Booster(model_file=sweep.fetch_checkpoint(sweep.best) / "model.ubj")
    assert booster.get_dump() == expected.get_dump()
    assert log_loss(LABELS[VAL_ROWS], booster.predict(xgboost.DMatrix(PIXELS[VAL_ROWS]))) == sweep.best.value


def test_lightgbm_grows_the_trees_of_one_train_call(run_example):
    import lightgbm

    sweep = run_example("lightgbm", "learning_rate", [0.1, 1e-6])

    params = {"objective": "multiclass", "num_class": 10, "num_leaves": 8, "feature_fraction": 0.5, "seed": 1}
    expected = lightgbm.train(params, lightgbm.Dataset(PIXELS[TRAIN_ROWS], LABELS[TRAIN_ROWS]), 20)
    probabilities = lightgbm.Booster(model_file=sweep.fetch_checkpoint(sweep.best) / "model.txt").predict(
        PIXELS[VAL_ROWS]
    )
    np.testing.assert_array_equal(probabilities, expected.predict(PIXELS[VAL_ROWS]))
    assert log_loss(LABELS[VAL_ROWS], probabilities) == sweep.best.value


def test_hydra_app_keeps_the_weights_that_it_saves_after_logging(run_example):
    import torch

    sweep = run_example("hydra", "optimizer.lr", [0.01, 1e-9])

    for trial in sweep.trials:
        (path,) = sweep.fetch_checkpoint(trial).glob("outputs/*/*/model.npz")
        first_weight, second_weight, first_bias, second_bias = np.load(path).values()
        logits = (PIXELS[VAL_ROWS] / 16 @ first_weight + first_bias).clip(0) @ second_weight + second_bias
        assert compute_loss(torch.tensor(logits)) == pytest.approx(trial.value, abs=1e-5)
    assert not Path("outputs").exists() and not Path("project/outputs").exists()


def test_torchrun_job_keeps_the_weights_of_rank_0(run_example, monkeypatch):
    import torch

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    sweep = run_example("torchrun", "lr", [0.5], epochs=2)

    weight, bias = torch.load(sweep.fetch_checkpoint(sweep.best) / "model.pt").values()
    assert compute_loss(get_val_pixels() @ weight.T + bias) == pytest.approx(sweep.best.value, abs=1e-5)
