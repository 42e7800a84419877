"""`mlflow server` on PostgreSQL, with S3 artifacts: outages and authentication."""

import json
import signal

import pytest
from cluster.assertions import assert_complete, assert_mirrored, assert_no_secret
from mlflow_server import configure_authentication
from running import wait_until

pytestmark = pytest.mark.cluster

SERVER = "http://me:hunter2@mlflow:5000"


def test_an_outage_stops_no_trial_and_sync_catches_up(cluster):
    settings = {"RAY_ADDRESS": None, "MLFLOW_TRACKING_URI": SERVER}
    cluster.block_trials()
    driver = cluster.start_sweep("--trials=8", "--set=params.sleep=0.1", storage=None, env=settings)
    driver.wait_until(
        lambda: any(trial.epochs for trial in cluster.list_trials()) and "0" in cluster.open_sweep().read_run_ids()
    )

    for process in cluster.mlflow.list_processes():  # It then accepts connections but never responds.
        process.send_signal(signal.SIGSTOP)
    cluster.unblock_trials()
    wait_until(lambda: cluster.open_sweep().finished)
    cluster.mlflow.kill_all()
    assert "searchlab sync" in driver.wait(0).stderr
    assert_complete(cluster.open_sweep(), 8)
    failed = cluster.start_cli("sync", env=settings).wait(1)
    assert "Nothing is lost" in failed.stderr

    cluster.start_mlflow()
    cluster.wait_for_mlflow()
    assert "RUNNING" in {run["info"]["status"] for run in cluster.list_runs(cluster.name)}
    synced = cluster.start_cli("sync", env=settings).wait()
    sweep = cluster.open_sweep()
    runs = assert_mirrored(cluster, sweep)
    assert set(sweep.read_run_ids().values()) == {run["run_id"] for run in runs.values()}
    assert_no_secret(["hunter2"], sweep, driver, failed, synced)


def test_a_sweep_that_ran_with_no_server_is_pushed_to_one(cluster):
    offline = {"RAY_ADDRESS": None, "MLFLOW_TRACKING_URI": None}
    cluster.start_sweep(storage=None, env=offline).wait()
    local_run_ids = cluster.open_sweep().read_run_ids()
    pushed = [cluster.start_cli("sync", "--to", SERVER, "--json", env=offline).wait() for _ in range(2)]
    sweep = cluster.open_sweep()
    runs = assert_mirrored(cluster, sweep)
    assert {process.parse_json()["run_id"] for process in pushed} == {runs[sweep.name]["run_id"]}
    assert sweep.read_run_ids() == local_run_ids
    assert_no_secret(["hunter2"], sweep, *pushed)


def test_authenticated_user_mirrors_and_promotes_without_leaking_credentials(cluster):
    """The second server shares the first one's database and bucket, through which the results are checked."""
    admin = {"port": 5001, "credentials": "admin:the-admins-password"}
    variables = configure_authentication(cluster.head.directory, "the-admins-password")
    options = ["--app-name=basic-auth", "--port=5001", "--allowed-hosts=mlflow:5001"]
    cluster.wait_for_mlflow(cluster.start_service("mlflow", *options, env=variables), **admin)
    cluster.call_api("users/create", username="alice", password="correct/horse@battery", **admin)
    experiments = cluster.call_api("experiments/search", max_results=1000, **admin)["experiments"]
    if "searchlab models" not in [experiment["name"] for experiment in experiments]:  # another test may have promoted
        cluster.call_api("experiments/create", name="searchlab models", **admin)  # alice can only read it
    settings = {"RAY_ADDRESS": None, "MLFLOW_TRACKING_URI": "http://alice:correct%2Fhorse%40battery@mlflow:5001"}
    settings["OMP_NUM_THREADS"] = "1"  # Walker reads it, also in the process that validates it

    processes = [cluster.start_sweep("--trials=3", storage=None, env=settings).wait()]
    sweep = cluster.open_sweep()
    runs = assert_mirrored(cluster, sweep)
    commands = [["promote", "--model=walker"], ["models", "walker@champion"], ["report"], ["ui"]]
    processes += [cluster.start_cli(*command, env=settings).wait() for command in commands]
    wrong_password = settings | {"MLFLOW_TRACKING_URI": "http://alice:wrong-horse@mlflow:5001"}
    processes += [cluster.start_cli("sync", env=wrong_password).wait(1)]

    version = cluster.call_api("registered-models/alias?name=walker&alias=champion", "GET")["model_version"]
    best_run = runs[f"{sweep.name}-{sweep.best.number:03d}"]
    assert f"#/experiments/{best_run['experiment_id']}/runs/{best_run['run_id']}" in version["description"]
    assert "best first: http://mlflow:5001/#/experiments/" in processes[-2].stderr
    assert "401" in processes[-1].stderr
    assert "horse" not in json.dumps([version, cluster.list_runs(sweep.name)])
    assert_no_secret(["horse", *cluster.secrets], sweep, *processes)
    package_files = [file for file in (sweep.path.parents[1] / "models").rglob("*") if file.is_file()]
    assert "README.md" in {file.name for file in package_files}
    assert not [file for file in package_files if b"horse" in file.read_bytes()]
