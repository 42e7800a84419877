"""Ten kills at random times. SEARCHLAB_SOAK_SEED sets the seed."""

import contextlib
import os
import random
import time

import psutil
import pytest
from cluster.assertions import assert_complete, assert_mirrored
from cluster.hosts import kill_processes

pytestmark = pytest.mark.cluster

KILL_TARGETS = ["driver"] * 2 + ["worker"] * 4 + ["node"] * 2 + ["head", "mlflow"]
TRIAL_COUNT = 20
OPTIONS = [
    f"--trials={TRIAL_COUNT}",
    "--set=epochs=16",
    "--set=asha={grace: 4}",
    "--set=params.sleep=0.1",
]


def list_trial_workers(cluster):
    workers = []
    for process in cluster.head.list_processes() | cluster.worker.list_processes():
        with contextlib.suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::SweepWorker"):
                workers.append(process)
    return sorted(workers, key=lambda process: process.pid)


def count_epochs(cluster):
    return sum(trial.epochs for trial in cluster.list_trials())


def test_a_sweep_survives_random_kills(cluster):
    rng = random.Random(int(os.environ.get("SEARCHLAB_SOAK_SEED", 0)))
    head = cluster.start_head("--cpus=1")
    node = cluster.start_worker("--cpus=1")
    driver = cluster.start_sweep(*OPTIONS)
    finished = {}
    has_killed_during_pause = False
    driver.wait_until(lambda: any(trial.is_paused for trial in cluster.list_trials()))
    for target in rng.sample(KILL_TARGETS, len(KILL_TARGETS)):
        if target == "mlflow":  # Wait until it serves, and keep the sweep from ending meanwhile.
            cluster.block_trials()
            cluster.wait_for_mlflow()
            cluster.unblock_trials()
        # With no new epoch to wait for, the kill occurs during recovery from the previous one.
        epoch_goal = count_epochs(cluster) + rng.choice([0, 2, 4, 8])
        driver.wait_until(lambda: count_epochs(cluster) >= epoch_goal)  # noqa: B023
        time.sleep(rng.uniform(0, 0.4))
        workers = driver.wait_until(lambda: target != "worker" or list_trial_workers(cluster))  # noqa: B023
        worker_quantile = rng.random()
        assert sum(trial.state != "running" for trial in cluster.list_trials()) < TRIAL_COUNT, (
            "the sweep ended before the kills"
        )
        print(f"killing {target} after {count_epochs(cluster)} epochs")

        if target == "worker":
            kill_processes([workers[int(worker_quantile * len(workers))]])
        elif target == "mlflow":
            cluster.mlflow.kill_all()
            cluster.start_mlflow()
        elif target == "node":
            node.kill_all()
            node = cluster.start_service("worker", "--cpus=1")
        elif target == "driver":
            kill_processes(driver.list_processes()[:1])
            driver = cluster.start_sweep(*OPTIONS)
        else:
            for process in (driver, head, node):
                process.kill_all()
            head = cluster.start_head("--cpus=1")
            node = cluster.start_service("worker", "--cpus=1")
            driver = cluster.start_sweep(*OPTIONS)
        for trial in cluster.list_trials():
            has_killed_during_pause |= trial.is_paused
            if trial.state != "running":
                assert finished.setdefault(trial.number, vars(trial)) == vars(trial)

    cluster.block_trials()
    cluster.wait_for_mlflow()
    cluster.unblock_trials()
    driver.wait()

    sweep = cluster.open_sweep()
    events = cluster.read_events()
    assert_complete(sweep, TRIAL_COUNT)
    runs = assert_mirrored(cluster, sweep)
    assert set(sweep.read_run_ids().values()) == {run["run_id"] for run in runs.values()}
    assert finished
    assert finished == {number: vars(sweep.trials[number]) for number in finished}
    end_times = {trial.params["x"]: trial.ended for trial in sweep.trials}
    assert set(end_times) == {x for _, x, _, _ in events}
    assert len(end_times) == TRIAL_COUNT
    assert not [x for _, x, _, timestamp in events if timestamp > end_times[x]], "a finished trial ran again"
    assert any(kind == "load" for kind, *_ in events)
    assert has_killed_during_pause
    assert any(trial.is_control and trial.state == "completed" for trial in sweep.trials), (
        "no paused trial was promoted"
    )
    assert {epoch.metrics["on_worker"] for trial in sweep.trials for epoch in trial.history} == {0, 1}
    steps = sum(kind == "step" for kind, *_ in events)
    print(f"{count_epochs(cluster)} epochs recorded, {steps} started, {len(events) - steps} resumes from a checkpoint")
