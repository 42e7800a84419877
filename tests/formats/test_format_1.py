"""A workspace that commit 73d894c wrote opens, resumes, confirms, promotes and predicts as it did there.

`write_workspace.py` wrote the archive, and recorded that commit's results in `expected.json`. The data is synthetic.
"""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from inline import invoke_command, use_inline_executor

import searchlab
from searchlab.models.confirmation import read_confirmation
from searchlab.store import Store

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
ORIGINAL_ROOT = "/tmp/searchlab-fixture"
SWEEPS = ["finished", "confirmed", "checkpointed", "paused", "paused-vae"]
CPU_TOLERANCE = 0.01
"""Relative. Another CPU rounds a network's training steps differently."""


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    """Unpack the workspace with its project in `tmp_path`, and return the recorded results."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for path in [*tmp_path.rglob("*.json"), *tmp_path.rglob("journal.log")]:
        path.write_text(path.read_text().replace(ORIGINAL_ROOT, str(tmp_path)))
    monkeypatch.chdir(tmp_path / "project")
    use_inline_executor(monkeypatch, workers=1)  # Two inline trials would share the global random generators.
    return json.loads((tmp_path / "expected.json").read_text())


def assert_matches(actual, expected, tolerance=1e-9, ignored_keys=()):
    """Compare JSON values. `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key in expected.keys() - set(ignored_keys):
            assert_matches(actual[key], expected[key], tolerance, ignored_keys)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item, tolerance, ignored_keys)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance)
    else:
        assert actual == expected


def get_histories(sweep):
    return [[epoch.metrics for epoch in trial.history] for trial in sweep.trials]


@pytest.mark.parametrize("name", SWEEPS)
def test_sweep_opens(cli, expected, name):
    assert_matches(cli("status", name, "--json"), expected[f"status {name}"])
    sweep = searchlab.open_sweep(name)
    assert len(sweep.study().trials) == len(expected[f"status {name}"]["trials"])


def test_dataset_opens(cli, expected):
    assert_matches(cli("datasets", "clips", "--json"), expected["datasets clips"], ignored_keys=["bytes"])
    video = Store().open("clips").videos("test")[1]
    np.testing.assert_array_equal(video.inputs, np.load("video6.npy"))
    assert video.frames.tolist() == list(range(30))
    assert video.phases.tolist() == [2] * 10 + [1] * 10 + [0] * 10


def test_registry_lists_models(expected):
    assert_matches(invoke_command("models", "--json"), expected["models"])


def test_paused_user_sweep_resumes_with_its_command(cli, expected):
    cli("sweep", "paused.yaml")
    assert_matches(get_histories(searchlab.open_sweep("paused")), expected["history paused"])


def test_paused_user_sweep_resumes_from_its_directory(expected, tmp_path, monkeypatch):
    for path in [Path("paused.yaml"), *Path().glob("*.py")]:
        path.unlink()
    monkeypatch.chdir(tmp_path)
    invoke_command("resume", "paused")
    assert_matches(get_histories(searchlab.open_sweep("paused")), expected["history paused"])


def test_paused_built_in_sweep_resumes_from_its_checkpoint(expected, home):
    paused_epochs = searchlab.open_sweep("paused-vae").trials[0].epochs
    invoke_command("sweep", "paused-vae.yaml")
    (history,) = get_histories(searchlab.open_sweep("paused-vae"))
    (expected_history,) = expected["history paused-vae"]
    assert len(history) == len(expected_history)
    assert_matches(history[paused_epochs], expected_history[paused_epochs], CPU_TOLERANCE)
    assert not list((home / "sweeps" / "paused-vae").glob("logs/*")), "a trial that restarts logs the reason"


def test_finished_sweep_extends(expected):
    sweep = invoke_command("sweep", "finished.yaml", "--trials", 3, "--json")
    assert len(sweep["trials"]) == 3
    assert_matches(sweep["trials"][:2], expected["status finished"]["trials"])


def test_sweep_takes_more_epochs_and_a_new_parameter():
    overrides = ["--set", "epochs=3", "--set", "params.lr={low: 0.01, high: 1}", "--trials", 3]
    trials = invoke_command("resume", "checkpointed", *overrides, "--json")["trials"]
    assert [trial["epochs"] for trial in trials[:2]] == [2, 3]
    assert trials[1]["params"] == trials[0]["params"] != trials[2]["params"]


@pytest.mark.parametrize("name", ["finished", "paused-vae"])
def test_built_in_trains_as_before(expected, name):
    """If this fails, training results have changed: raise the trainable's version."""
    sweep = searchlab.open_sweep(name)
    context = searchlab.Context(Store().open(sweep.data.name).for_trials(), seed=0, epochs=sweep.space.epochs)
    trainable = sweep.source.load_spec().create_trainable(sweep.trials[0].params, context)
    losses = [trainable.step()["train/loss"] for _ in range(3)]
    expected_losses = [metrics["train/loss"] for metrics in expected[f"history {name}"][0][:3]]
    assert losses == pytest.approx(expected_losses, rel=CPU_TOLERANCE)


def test_confirmation_opens(cli, expected):
    assert_matches(cli("confirm", "confirmed", "--json"), expected["confirm confirmed"])
    assert not read_confirmation(searchlab.open_sweep("confirmed")).stale


def test_sweep_confirms_again(expected):
    confirmation = invoke_command("confirm", "confirmed", "--seeds", 4, "--top", 1, "--json")
    assert_matches(confirmation, expected["confirm again"], ignored_keys=["verdict"])


@pytest.mark.parametrize("name", ["finished", "confirmed", "checkpointed"])
def test_champion_is_recognised(name):
    promotion = searchlab.promote(name)
    assert (promotion.version, promotion.replaced) == (1, 1)


@pytest.mark.parametrize("name", ["finished", "confirmed"])
@pytest.mark.parametrize("model", ["stored", "promoted again"])
def test_model_predicts(expected, name, model):
    reference = name if model == "stored" else searchlab.promote(name, model="again").name
    searchlab.predict(reference, "video6.npy", "out.csv")
    expected_table = pd.read_csv(io.StringIO(expected[f"predict {name}"]))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected_table, atol=1e-5)


def test_new_sweep_is_compared_with_stored_champion():
    invoke_command("sweep", "checkpointed.yaml", "--name", "longer", "--set", "epochs=4")
    promotion = searchlab.promote("longer", model="checkpointed")
    assert (promotion.version, promotion.replaced) == (2, 1)


def test_checkpoint_model_loads(expected):
    trainable = searchlab.load_registered("checkpointed")
    (checkpoint,) = Path("../home/sweeps/checkpointed/checkpoints").glob("*/centroids.npy")
    np.testing.assert_array_equal(trainable.centroids, np.load(checkpoint))


def test_evaluations_are_counted(expected):
    report = invoke_command("report", "finished", "--json")
    assert report["test_looks"] == 1
    [[protocol, *percentages]] = expected["report finished"]["tables"]["test"]["rows"]
    fractions = [{name: value / 100 for name, value in cell.items()} for cell in percentages]
    assert report["tables"]["test"]["rows"] == [[protocol, *fractions]]
    for name in ("finished", "confirmed"):
        assert_matches(invoke_command("evaluate", name, "--json"), expected[f"evaluate {name}"], ignored_keys=["time"])
