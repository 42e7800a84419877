"""A user's MLflow calls, from the recording store to the trial's run."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import mlflow
import numpy as np
import pytest
import toy
from inline import run_inline
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

from searchlab import open_sweep
from searchlab.tracking.capture.transfer import RecordCollector, store_records
from searchlab.tracking.client import get_or_create_experiment, get_tracking_uri
from searchlab.tracking.mirror import Mirror
from searchlab.tracking.process import sync_sweep
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls, start_import_capture

MODEL_OPTIONS = {"pip_requirements": [], "serialization_format": "cloudpickle"}


@pytest.fixture
def sweep(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return run_inline(toy.make_space(trials=1, epochs=2))


@contextmanager
def capture_calls(sweep):
    """Store the block's calls as those of trial 0, and then restore this process's MLflow settings."""
    with TemporaryDirectory() as directory, discard_mlflow_calls(), patch.dict(os.environ):
        start_import_capture(Path(directory))
        yield
        store_records(sweep, 0, RecordCollector(Path(directory), sweep.storage).collect_records())


def sync_trial(client, sweep):
    sync_sweep(sweep)
    return client.get_run(sweep.read_run_ids()["0"])


def read_curve(client, run, key):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key))


def read_artifact(client, run, path):
    return Path(client.download_artifacts(run.info.run_id, path)).read_text()


def list_nested_runs(client, run):
    return client.search_runs([run.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run.info.run_id}'")


def fit_line(slope):
    return LinearRegression().fit([[0], [1]], [0, slope])


def test_each_trials_calls_reach_its_own_run_after_an_outage(client, cli, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    shutil.copy(Path(__file__).with_name("own_calls.py"), project)
    space = {"trainable": "own_calls.py:OwnCalls", "metric": "score", "mode": "max", "epochs": 2, "sampler": "grid"}
    (project / "own.yaml").write_text(json.dumps(space | {"params": {"k": {"choices": [0, 1, 2]}}}))
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        variables = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"}
        status = cli("sweep", "own.yaml", "--json", cwd=project, env=os.environ | variables)
    assert [(trial["state"], trial["value"]) for trial in status["trials"]] == [
        ("completed", 0),
        ("completed", 1),
        ("failed", None),
    ]

    sweep = open_sweep("own")
    sync_sweep(sweep)

    for k in range(3):
        run = client.get_run(sweep.read_run_ids()[str(k)])
        assert run.data.params.items() >= {"k": str(k), "at_import": "yes", "fit_intercept": "True"}.items()
        assert "user/k" not in run.data.params
        assert read_curve(client, run, "extra") == [(1, k), (2, k)]
        assert run.data.metrics["training_score"] == 1
        assert [read_artifact(client, run, name) for name in ("import.txt", "k.txt")] == ["imported", str(k)]
    assert {path.name for path in project.iterdir()} - {"__pycache__"} == {"own_calls.py", "own.yaml"}


def test_the_journals_values_keep_their_names(client, sweep):
    with capture_calls(sweep):
        mlflow.set_experiment("mine")
        with mlflow.start_run(run_name="named", tags={"outcome": "mine", "team": "a", "draft": "yes"}):
            mlflow.log_params({"x": "other", "rate": 1})
            mlflow.log_metrics({"loss": 50, "best/loss": 51, "loss/part": 52}, step=1)
            mlflow.log_metric("extra", 53, synchronous=False).wait()
            mlflow.log_text("mine", "checkpoint/epoch")
            mlflow.delete_tag("draft")
        mlflow.log_param("rate", 2)
        mlflow.log_param("rate", 3)

    sync_trial(client, sweep)
    run = sync_trial(client, sweep)

    (trial,) = sweep.trials
    assert (run.info.run_name, run.data.tags["outcome"]) == ("sweep-000", "completed")
    assert run.data.tags.items() >= {"user/outcome": "mine", "team": "a", "user/mlflow.runName": "named"}.items()
    assert "draft" not in run.data.tags
    assert run.data.params == {"x": "0.0", "user/x": "other", "rate": "1", "user/rate": "2", "user/rate.2": "3"}
    assert read_curve(client, run, "loss") == [(epoch.number, epoch.metrics["loss"]) for epoch in trial.history]
    assert read_curve(client, run, "best/loss") == [(0, trial.value)]
    curves = [read_curve(client, run, key) for key in ("user/loss", "user/best/loss", "loss/part", "extra")]
    assert curves == [[(1, 50)], [(1, 51)], [(1, 52)], [(0, 53)]]
    assert [read_artifact(client, run, path) for path in ("checkpoint/epoch", "user/checkpoint/epoch")] == ["2", "mine"]
    assert client.get_experiment_by_name("mine") is None


def test_a_name_that_the_journal_uses_later_replaces_the_run(client, tmp_path):
    space = toy.make_space(trainable=f"{toy.__file__}:Assessing", trials=1, epochs=2)
    sweep = run_inline(space, crash_after=1)
    with capture_calls(sweep), mlflow.start_run():
        mlflow.log_metric("assessed", 50, step=1)
        mlflow.sklearn.log_model(fit_line(1), name="line", **MODEL_OPTIONS)
    assert sync_trial(client, sweep).data.metrics["assessed"] == 50

    sweep = run_inline(space)
    run = sync_trial(client, sweep)

    assert [read_curve(client, run, key) for key in ("assessed", "user/assessed")] == [[(0, 6)], [(1, 50)]]
    assert len(client.search_runs([run.info.experiment_id])) == 2
    assert [model.source_run_id for model in client.search_logged_models([run.info.experiment_id])] == [run.info.run_id]


def test_a_running_trials_calls_are_logged_once(client):
    sweep = run_inline(toy.make_space(trials=1), crash_after=1)
    mirror = Mirror(sweep, client)
    for step in (1, 2):
        with capture_calls(sweep):
            mlflow.log_metric("extra", step, step=step)
            mlflow.log_text(str(step), "last.txt")
        for _ in range(2):
            mirror.sync_runs(is_running=True)

        run = client.get_run(sweep.read_run_ids()["0"])
        assert (run.info.status, read_artifact(client, run, "last.txt")) == ("RUNNING", str(step))
        assert read_curve(client, run, "extra") == [(1, 1), (2, 2)][:step]


def test_autologging_of_a_search_makes_nested_runs(client, sweep):
    inputs = np.arange(4.0).reshape(4, 1)
    with capture_calls(sweep):
        mlflow.sklearn.autolog(log_models=False)
        GridSearchCV(LinearRegression(), {"positive": [False, True]}, cv=2).fit(inputs, inputs[:, 0])

    run = sync_trial(client, sweep)

    assert len(run.inputs.dataset_inputs) == 1
    assert sorted(nested.data.params["positive"] for nested in list_nested_runs(client, run)) == ["False", "True"]


def test_an_explicit_tracking_uri_receives_the_calls(client, sweep, empty_database, tmp_path):
    uri = f"sqlite:///{shutil.copy(empty_database, tmp_path / 'mine.db')}"
    with capture_calls(sweep):
        mlflow.set_tracking_uri(uri)
        with mlflow.start_run() as own_run:
            mlflow.log_param("mine", 1)
        assert get_tracking_uri() == client.tracking_uri

    assert mlflow.MlflowClient(uri).get_run(own_run.info.run_id).data.params == {"mine": "1"}
    assert "mine" not in sync_trial(client, sweep).data.params


def test_nested_runs_and_models_are_rebuilt_from_a_moved_directory(client, sweep, tmp_path, monkeypatch):
    with capture_calls(sweep), mlflow.start_run() as own_run:
        for fold in (0, 1):
            with mlflow.start_run(run_name=f"fold-{fold}", nested=True):
                mlflow.log_metric("loss", fold)
        info = mlflow.sklearn.log_model(fit_line(2), name="line", registered_model_name="mine", **MODEL_OPTIONS)
        mlflow.log_metric("fit", 0.5, model_id=info.model_id)
        for uri in (info.model_uri, f"runs:/{own_run.info.run_id}/line", "models:/mine/latest"):
            assert mlflow.sklearn.load_model(uri).coef_ == pytest.approx([2])
    sweep = open_sweep(Path(shutil.move(sweep.path, tmp_path / "moved")))

    sync_trial(client, sweep)
    run = sync_trial(client, sweep)

    nested_runs = list_nested_runs(client, run)
    assert sorted((nested.info.run_name, nested.info.status, nested.data.metrics) for nested in nested_runs) == [
        ("fold-0", "FINISHED", {"loss": 0}),
        ("fold-1", "FINISHED", {"loss": 1}),
    ]
    (model,) = client.search_logged_models([run.info.experiment_id])
    assert (model.status, [metric.key for metric in model.metrics]) == ("READY", ["fit"])
    assert [output.model_id for output in run.outputs.model_outputs] == [model.model_id]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    assert mlflow.sklearn.load_model(f"runs:/{run.info.run_id}/line").coef_ == pytest.approx([2])
    assert mlflow.models.get_model_info(model.model_uri).run_id == run.info.run_id
    assert not client.search_registered_models()


def test_a_trial_reads_the_workspaces_runs_and_models(client, sweep, tmp_path):
    run = client.create_run(get_or_create_experiment(client, "earlier"), run_name="pretraining").info
    mlflow.sklearn.save_model(fit_line(3), tmp_path / "line", **MODEL_OPTIONS)
    client.log_artifacts(run.run_id, tmp_path / "line", "line")
    client.create_registered_model("base")
    client.create_model_version("base", f"{run.artifact_uri}/line")
    client.set_registered_model_alias("base", "champion", "1")

    with capture_calls(sweep):
        for uri in ("models:/base@champion", "models:/base/latest", f"runs:/{run.run_id}/line"):
            assert mlflow.sklearn.load_model(uri).coef_ == pytest.approx([3])
        assert list(mlflow.search_runs(experiment_names=["earlier"]).run_id) == [run.run_id]


def test_a_subprocess_logs_to_the_trials_run(client, sweep):
    with capture_calls(sweep), mlflow.start_run() as own_run:
        code = f"import mlflow; mlflow.start_run({own_run.info.run_id!r}); mlflow.log_param('child', 1)"
        subprocess.run([sys.executable, "-c", code], check=True)
        assert mlflow.get_run(own_run.info.run_id).data.params == {"child": "1"}

    assert sync_trial(client, sweep).data.params["child"] == "1"


def test_discarded_calls_leave_the_callers_mlflow_as_it_was(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    with mlflow.start_run() as outer:
        environment = dict(os.environ)
        with discard_mlflow_calls():
            mlflow.set_experiment("inner")
            mlflow.sklearn.autolog()
            mlflow.start_run()
            mlflow.log_param("inner", 1)
            mlflow.set_tracking_uri("sqlite:///other.db")
        assert dict(os.environ) == environment
        fit_line(1)
        mlflow.log_param("outer", 1)

    assert client.get_run(outer.info.run_id).data.params == {"outer": "1"}
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
