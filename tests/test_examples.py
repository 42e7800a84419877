"""The shipped examples, through the CLI and the Python API."""

import numpy as np
import pytest
from inline import run_inline
from sklearn.datasets import load_digits

import searchlab
from searchlab.registry.client import fetch_model


def test_init_writes_a_sweep_whose_model_is_promoted_and_served(cli, database, tmp_path):
    directory = tmp_path / "mine"
    cli("init", directory)
    assert "would overwrite" in cli("init", directory, code=2).stderr
    progress_updates = []

    sweep = searchlab.run_sweep(
        directory / "space.yaml", overrides={"trials": 2, "epochs": 4}, progress=progress_updates.append
    )
    searchlab.promote("space")

    assert progress_updates
    assert sweep.best.value > 0.8
    frame = sweep.dataframe()
    assert frame["metrics.val/accuracy"].max() == sweep.best.value
    assert frame["params.lr"].tolist() == [trial.params["lr"] for trial in sweep.study().trials]

    from mlflow import pyfunc

    pixels, labels = load_digits(return_X_y=True)
    probabilities = pyfunc.load_model(str(fetch_model("space").path)).predict(pixels[1400:])
    assert np.mean(probabilities.argmax(1) == labels[1400:]) == pytest.approx(sweep.best.value)


def test_the_torchvision_example_restores_its_best_epoch():
    sweep = run_inline("examples/torchvision", overrides={"trials": 1, "epochs": 2})
    best = sweep.load_best()
    predicted = best.model(best.images[1400:]).argmax(1)
    assert (predicted == best.labels[1400:]).float().mean().item() == pytest.approx(sweep.best.value)


def test_the_sklearn_example_runs_by_name():
    sweep = run_inline("examples/sklearn", overrides={"trials": 3, "epochs": 3})
    assert sweep.best.value > 0.8
    with pytest.raises(searchlab.UserError, match="neither `export` nor `save`"):
        sweep.load_best()


def test_a_command_that_loads_torchvision_exits_without_warnings(cli, tmp_path):
    cli("init", tmp_path / "search", "--example", "torchvision")
    assert cli("check", tmp_path / "search" / "space.yaml").stderr == ""
