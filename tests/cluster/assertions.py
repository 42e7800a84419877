"""Assertions on a finished sweep of project/walker.py."""

import random

import pytest

MLFLOW_STATUSES = {"completed": "FINISHED", "stopped": "FINISHED"}


def assert_complete(sweep, trial_count):
    """Assert that each learning curve equals that of an uninterrupted run."""
    assert sweep.state == "finished"
    assert [trial.number for trial in sweep.trials] == list(range(trial_count))
    for trial in sweep.trials:
        assert trial.succeeded, trial.error
        assert trial.state == "stopped" or trial.epochs == sweep.space.epochs
        assert [epoch.number for epoch in trial.history] == list(range(1, trial.epochs + 1))
        generator = random.Random(trial.seed)
        walk = 0.0
        for epoch in trial.history:
            walk += generator.random()
            assert epoch.metrics["walk"] == walk
            assert epoch.metrics["loss"] == pytest.approx((trial.params["x"] - 1) ** 2 + 1 / epoch.number)
    for finalist in sweep.finalists:
        state_file = sweep.path / "checkpoints" / finalist.checkpoint / "state" / "walk"
        assert int(state_file.read_text().split()[0]) == finalist.best.number


def assert_mirrored(cluster, sweep):
    runs = cluster.list_runs(sweep.name)
    runs_by_name = {run["info"]["run_name"]: run["info"] for run in runs}
    assert len(runs) == len(runs_by_name) == len(sweep.trials) + 1
    assert runs_by_name[sweep.name]["status"] == "FINISHED"
    for trial in sweep.trials:
        run = runs_by_name[f"{sweep.name}-{trial.number:03d}"]
        assert run["status"] == MLFLOW_STATUSES[trial.state]
        for metric in ("loss", "walk"):
            assert cluster.get_metric_history(run["run_id"], metric) == [
                (e.number, e.metrics[metric]) for e in trial.history
            ]
        if trial in sweep.finalists:
            listing = cluster.call_api(f"artifacts/list?run_id={run['run_id']}&path=checkpoint/state", "GET")
            assert [file["path"] for file in listing["files"]] == ["checkpoint/state/walk"]
    return runs_by_name


def assert_no_secret(secrets, sweep, *processes):
    texts = [file.read_bytes() for file in sweep.path.rglob("*") if file.is_file()]
    texts += [(process.stdout + process.stderr).encode() for process in processes]
    assert not [secret for secret in secrets for text in texts if secret.encode() in text]
