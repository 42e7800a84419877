"""Fault tolerance, with real MLflow and signals, and with real Ray where it takes part."""

import json
import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest
import toy
from inline import INLINE_PROGRAM, run_inline
from running import BackgroundCommand, wait_for_sweep, wait_until

from searchlab import open_sweep
from searchlab.cpus import count_cpus
from searchlab.tracking.client import create_client

pytestmark = pytest.mark.usefixtures("database")


def read_steps(directory, trial):
    return [int(line.split()[0]) for line in (directory / f"steps-{trial.params['x']}").read_text().splitlines()]


def search_mlflow_runs():
    client = create_client()
    return client, client.search_runs([client.get_experiment_by_name("toy").experiment_id])


def test_a_faulty_trial_does_not_affect_the_others(cli, tmp_path):
    faults = ["hang", "nan", "null", "raise", "die-once", "memory-once", "print"]
    start = [{"x": 1 + index / 100, "fault": fault} for index, fault in enumerate(faults)]
    params = {
        "x": {"low": -3, "high": 3},
        "log_directory": ".",
        "sleep": 0.02,
    }  # "." is the driver's working directory.
    space = toy.write_space(tmp_path, trials=12, asha=False, start=start, params=params, trial_timeout="4s")

    status = cli("sweep", space, "--json", cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "16"})

    by_fault = dict(zip(faults, status["trials"][1:], strict=False))
    assert {fault: trial["state"] for fault, trial in by_fault.items()} == {
        "hang": "failed",
        "nan": "diverged",
        "null": "failed",
        "raise": "failed",
        "die-once": "completed",
        "memory-once": "completed",
        "print": "completed",
    }
    assert len(status["trials"]) == 12
    assert "trial_timeout" in by_fault["hang"]["error"]
    assert status["best"]["state"] == "completed"
    assert status["best"]["metrics"]["threads"] == 1
    assert status == cli("status", "--json")
    assert 'raise RuntimeError("the toy broke")' in cli("status", "--all").stdout
    assert (open_sweep().path / "logs" / "trial-7.log").read_text() == "".join(f"epoch {n}\n" for n in range(1, 10))
    templates = {line.split()[2] for file in tmp_path.glob("steps-*") for line in file.read_text().splitlines()}
    assert len(templates) <= count_cpus()  # No fault costs a worker or its template.
    client, runs = search_mlflow_runs()
    assert {run.info.run_id for run in runs} == {status["run_id"], *(trial["run_id"] for trial in status["trials"])}
    assert "the toy broke" in client.get_run(by_fault["raise"]["run_id"]).data.tags["error"]


def test_a_sweep_survives_ctrl_c_sigterm_and_kill_9_and_then_finishes(cli, tmp_path):
    params = {"x": {"low": -3, "high": 3}, "log_directory": str(tmp_path), "sleep": 0.1, "checkpoint_bytes": 20_000_000}
    resources = {"cpu": count_cpus() / 2}
    space = toy.write_space(tmp_path, trials=1000, epochs=8, asha={"grace": 4}, params=params, resources=resources)
    epochs = 0  # With 1000 trials, the sweep cannot end before a signal.
    for signal_number, code in [(signal.SIGINT, 130), (signal.SIGTERM, 1), (signal.SIGKILL, -9)]:
        with BackgroundCommand("sweep", space, "--json") as driver:
            wait_for_sweep(lambda sweep, goal=epochs + 7: sum(trial.epochs for trial in sweep.trials) >= goal)
            assert open_sweep().state == "running"
            assert len(driver.list_descendants()) > 4
            if signal_number == signal.SIGKILL:
                driver.send_signal(signal.SIGSTOP)
                assert "already running" in cli("sweep", space, code=2).stderr
            os.killpg(driver.pid, signal_number)
            stdout, stderr = driver.communicate(timeout=60)
            assert driver.returncode == code, stderr
            wait_until(lambda: not driver.list_descendants(), timeout_seconds=40)
        sweep = open_sweep()
        epochs = sum(trial.epochs for trial in sweep.trials)
        assert sweep.state == "interrupted"
        assert "RUNNING" not in {run.info.status for run in search_mlflow_runs()[1]}
        if signal_number != signal.SIGKILL:
            assert json.loads(stdout)["state"] == "interrupted"
            assert "To resume: searchlab resume toy\n" in stderr
            assert "Traceback" not in stderr
            for trial in [trial for trial in sweep.trials if trial.history]:  # It saved, and no epoch ran twice.
                assert trial.state != "running" or trial.resume.epoch == trial.epochs
                assert read_steps(tmp_path, trial) == list(range(1, trial.epochs + 1))
    ended = {trial.number: read_steps(tmp_path, trial) for trial in sweep.trials if trial.state != "running"}

    before = sweep
    trial_count = len(before.trials) + 1
    cli("sweep", space, "--trials", trial_count)

    sweep = open_sweep()
    assert [trial.succeeded for trial in sweep.trials] == [True] * trial_count
    assert [trial.params for trial in sweep.trials][: len(before.trials)] == [trial.params for trial in before.trials]
    assert ended == {number: read_steps(tmp_path, sweep.trials[number]) for number in ended}
    assert sweep.local_storage.list_keys() == toy.list_kept_keys(sweep.rank_trials()[:3])
    client, runs = search_mlflow_runs()
    assert before.read_run_ids().items() <= sweep.read_run_ids().items()
    states = Counter(trial.state for trial in sweep.trials)
    assert Counter(run.info.status for run in runs) == Counter(FINISHED=states["completed"] + states["stopped"] + 1)
    for trial in sweep.trials:
        curve = client.get_metric_history(sweep.read_run_ids()[str(trial.number)], "loss")
        assert sorted(point.step for point in curve) == list(range(1, trial.epochs + 1))


def test_a_metric_that_is_never_reported_exits_2(cli, tmp_path):
    result = cli("sweep", toy.write_space(tmp_path, metric="accuracy"), code=2, program=INLINE_PROGRAM)
    assert "toy.yaml:1: metric: step reports loss, size, threads, but not 'accuracy'" in result.stderr
    sweep = open_sweep()
    assert not any(trial.values for trial in sweep.trials)
    assert len(sweep.trials) <= sweep.resources["slots"]


def test_a_sweep_in_which_no_trial_succeeds_exits_1(cli, tmp_path):
    result = cli("sweep", toy.write_space(tmp_path, params={"fault": "broken"}), code=1, program=INLINE_PROGRAM)
    assert "No trial succeeded" in result.stderr
    assert "the toy broke" in result.stderr


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode:
        pytest.skip("needs permission to mount")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("checkpoint_bytes", "free_bytes"), [(400_000, 1_000_000), (None, 20_000)], ids=["checkpoint", "journal"]
)
def test_a_full_disk_stops_the_sweep_resumably(cli, tmp_path, small_disk, checkpoint_bytes, free_bytes):
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
    trainable = f"{toy.__file__}:{'Toy' if checkpoint_bytes else 'NoCheckpoints'}"
    params = {"x": {"low": -3, "high": 3}, "checkpoint_bytes": checkpoint_bytes or 0}
    space = toy.write_space(tmp_path, trainable=trainable, params=params)
    stderr = cli("sweep", space, "--name", small_disk / "toy", code=1, program=INLINE_PROGRAM).stderr
    assert "No space left" in stderr
    assert f"To resume: searchlab resume {small_disk / 'toy'}" in stderr
    assert "Traceback" not in stderr
    subprocess.run(["mount", "-o", "remount,size=100m", small_disk], check=True)
    sweep = run_inline(space, small_disk / "toy")
    assert [trial.state in ("completed", "stopped") for trial in sweep.trials] == [True] * 8


def test_a_sahc_trial_that_was_killed_has_the_same_metrics():
    overrides = {"trials": 1, "epochs": 6, "folds": False}
    (killed,) = run_inline("sahc", overrides=overrides, crash_after=5).trials
    assert (killed.state, killed.resume.epoch, killed.epochs) == ("running", 4, 5)
    resumed, uninterrupted = (
        [epoch.metrics for epoch in run_inline("sahc", name, overrides).trials[0].history]
        for name in ("sweep", "uninterrupted")
    )
    assert resumed == uninterrupted
    assert len(resumed) == 6
