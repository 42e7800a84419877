"""Sweeps on two nodes that share no files."""

import json
import signal

import pytest
from cluster.assertions import assert_complete, assert_mirrored, assert_no_secret
from cluster.services import STORAGE

from searchlab.store import load_dataset

pytestmark = pytest.mark.cluster


def install_old_torch(cluster):
    """Return the environment of a worker that appears to have torch 1.0."""
    dist_info = cluster.worker.directory / "home/old/torch-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: torch\nVersion: 1.0\n")
    return {"PYTHONPATH": f"{cluster.worker.mount_point}/home/old"}


def test_a_node_with_no_shared_storage_is_rejected_before_any_trial(cluster):
    cluster.start_head("--cpus=0")
    cluster.start_worker("--cpus=1", env={"AWS_SECRET_ACCESS_KEY": "stale"})
    for storage in (None, STORAGE):
        driver = cluster.start_sweep(storage=storage).wait(2)
        assert "Node worker (10.77.0.2) does not share the storage" in driver.stderr
        assert "--storage" in driver.stderr
        assert (cluster.list_trials(), cluster.read_events()) == ([], [])
        assert_no_secret(cluster.secrets, cluster.open_sweep(), driver)


def test_code_and_data_reach_a_worker_once_and_gpus_are_shared(cluster):
    cluster.start_head("--cpus=0")
    cluster.start_worker("--cpus=6", "--gpus=1")  # A logical GPU, with no device.
    cluster.block_trials()
    options = ["--data=demo-features", "--set=resources.cpu=2", "--set=resources.gpu=0.5"]
    driver = cluster.start_sweep(*options, env={"RAY_ADDRESS": "127.0.0.1:6379"})  # As on a KubeRay head.
    driver.wait_until(lambda: sum(epoch == 4 for _, _, epoch, _ in cluster.read_events()) == 2)
    assert (len(cluster.list_trials()), cluster.open_sweep().resources["slots"]) == (
        2,
        2,
    )  # the CPUs alone would allow three

    (cached,) = [
        path for path in (cluster.worker.directory / "home/.cache/searchlab/datasets").iterdir() if path.is_dir()
    ]
    modification_times = {file.name: file.stat().st_mtime_ns for file in cached.iterdir()}
    cluster.unblock_trials()
    driver.wait()
    assert "GPUs that its torch cannot use" in driver.stderr

    sweep = cluster.open_sweep()
    dataset = load_dataset(cluster.head.directory / "home/.searchlab/datasets/demo-features")
    assert_complete(sweep, 4)
    val_sum = sum(float(video.inputs.sum()) for video in dataset.videos("val"))
    for trial in sweep.trials:
        assert [trial.metrics[name] for name in ("on_worker", "omp", "gpu", "val_sum")] == [1, 2, 0, val_sum]
        assert trial.metrics["threads"] <= 2
    assert set(modification_times) == {entry.file for entry in dataset.entries if entry.split != "test"} | {
        "checksums.json",
        "manifest.json",
    }
    assert {entry.split for entry in load_dataset(cached).entries} == {"train", "val"}
    assert {file.name: file.stat().st_mtime_ns for file in cached.iterdir()} == modification_times

    list_script = (
        "import json; from pyarrow import fs; s3, root = fs.FileSystem.from_uri('s3://searchlab/tests');"
        "print(json.dumps([f.path for f in s3.get_file_info(fs.FileSelector(root, recursive=True)) if f.is_file]))"
    )
    stored = json.loads(
        cluster.head.run_process("python", "-c", list_script, env=cluster.services["bucket"]["environment"]).stdout
    )
    assert not [path for path in stored if "/test-" in path]
    stored_keys = {path.split("/")[4] for path in stored if f"/sweeps/{sweep.id}/" in path}
    keys = [key for finalist in sweep.finalists for key in (finalist.checkpoint, finalist.resume.checkpoint)]
    assert stored_keys == {*keys, *(f".{key}.checksums" for key in keys)}
    assert_no_secret(cluster.secrets, sweep, driver)

    # A killed function or command gets its trial directory back from the storage.
    command = '--set=command=[python, walker.py, "${x}", "${sleep}"]'
    for code_options in (["--set=trainable=walker.py:train"], ["--set=trainable=null", command]):
        cluster.name += "-again"
        (cluster.worker.directory / "home/events").unlink()
        cluster.start_sweep("--data=demo-features", "--trials=1", "--set=params.sleep=0.1", *code_options).wait()
        sweep = cluster.open_sweep()
        assert_complete(sweep, 1)
        assert_mirrored(cluster, sweep)
        assert [sweep.best.metrics[name] for name in ("on_worker", "val_sum")] == [1, val_sum]
        assert [kind for kind, *_ in cluster.read_events()].count("load") == 1


def test_nodes_that_join_and_leave_are_checked_and_used(cluster):
    def is_blocked_on(host):
        events = host.directory / "home/events"
        return events.exists() and " 4 " in events.read_text()

    options = ["--set=params.sleep=0.1", "--set=params.saves_often=true"]
    cluster.start_head("--cpus=1")
    cluster.block_trials()
    driver = cluster.start_sweep(*options)
    driver.wait_until(lambda: is_blocked_on(cluster.head))

    incompatible_node = cluster.start_worker("--cpus=1", env=install_old_torch(cluster))
    assert "Node worker (10.77.0.2) has torch 1.0, but the driver has" in driver.wait(2).stderr
    assert not any(trial.error for trial in cluster.list_trials())
    report = cluster.start_cli("doctor", "--storage", STORAGE, "--json").wait(1).parse_json()
    (failed,) = [check["detail"] for check in report["checks"] if check["state"] == "failed"]
    assert "Node worker (10.77.0.2) has torch 1.0" in failed
    assert {"mlflow", "storage", "ray", "node"} <= {c["name"] for c in report["checks"] if c["state"] == "ok"}
    incompatible_node.send_signal(signal.SIGTERM)
    incompatible_node.wait()

    (cluster.head.directory / "home/events").unlink()
    driver = cluster.start_sweep(*options)
    driver.wait_until(lambda: is_blocked_on(cluster.head))
    worker = cluster.start_worker("--cpus=1")
    driver.wait_until(lambda: is_blocked_on(cluster.worker))
    worker.kill_all()
    cluster.unblock_trials()
    driver.wait()

    sweep = cluster.open_sweep()
    assert_complete(sweep, 4)
    assert_mirrored(cluster, sweep)
    moved = sweep.trials[1]
    assert [epoch.metrics["on_worker"] for epoch in moved.history] == [1, 1, 1, 0, 0, 0]
    assert ("load", moved.params["x"]) in {event[:2] for event in cluster.read_events()}


def test_sahc_runs_on_two_nodes_and_its_winner_is_promoted(cluster):
    cluster.start_head("--cpus=1")
    cluster.start_worker("--cpus=1")
    options = ["--name", cluster.name, "--storage", STORAGE, "--trials=2", "--set=epochs=1", "--json"]
    status = cluster.start_cli("sweep", "sahc", *options).wait().parse_json()
    assert status["state"] == "finished"
    assert all(trial["state"] in ("completed", "stopped") for trial in status["trials"])
    assert cluster.open_sweep().resources["slots"] == 2
    assert list((cluster.worker.directory / "home/.cache/searchlab/datasets").glob("*/manifest.json"))
    runs = {run["info"]["run_id"]: run["info"]["status"] for run in cluster.list_runs(cluster.name)}
    assert set(runs) == {status["run_id"], *(trial["run_id"] for trial in status["trials"])}
    assert "RUNNING" not in runs.values()

    promoted = cluster.start_cli("promote", "--model=phases", "--json").wait().parse_json()
    assert promoted["trial"] == status["best"]["number"]
    champion = cluster.call_api("registered-models/alias?name=phases&alias=champion", "GET")["model_version"]
    assert int(champion["version"]) == promoted["version"] == 1
