"""Outages of the nodes, the storage and the head. No recorded result is lost."""

import signal

import pytest
from cluster.assertions import assert_complete
from cluster.services import ADDRESS
from running import wait_until

pytestmark = pytest.mark.cluster

RECONNECT_TIMEOUT_VARIABLE = "RAY_gcs_rpc_server_reconnect_timeout_s"  # The default is 60.


def test_a_sweep_waits_for_a_node_and_resumes_after_losing_its_store_or_head(cluster):
    def list_epochs():
        return [epoch for kind, _, epoch, _ in cluster.read_events() if kind == "step"]

    head = cluster.start_head("--cpus=0")
    worker = cluster.start_worker("--cpus=1", env={"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "9999"})
    cluster.block_trials()
    driver = cluster.start_sweep()
    driver.wait_until(lambda: 4 in list_epochs())
    worker.send_signal(signal.SIGTERM)
    driver.wait_for_message("Waiting for one to join")
    cluster.unblock_trials()
    assert "Draining" in worker.wait().stderr
    cluster.block_trials()
    worker = cluster.start_worker("--cpus=1", env={RECONNECT_TIMEOUT_VARIABLE: "10"})
    driver.wait_until(lambda: len(list_epochs()) == 5)
    assert list_epochs() == [1, 2, 3, 4, 5]

    cluster.s3.kill_all()
    cluster.unblock_trials()
    assert "Cannot store checkpoints in s3://searchlab" in driver.wait(1).stderr
    assert f"To resume: searchlab resume {cluster.name} --address {ADDRESS}" in driver.stderr
    cluster.start_s3()

    cluster.block_trials()
    cluster.head.run_process("mv", "project", "hidden")  # Unlike the code, input files are not stored.
    try:
        assert "centre.json" in cluster.start_cli("resume").wait(2).stderr
    finally:
        cluster.head.run_process("mv", "hidden", "project")
    step_count = len(list_epochs())
    driver = cluster.start_cli("resume", env={RECONNECT_TIMEOUT_VARIABLE: "20"})
    driver.wait_until(lambda: len(list_epochs()) > step_count)
    head.kill_all()
    assert "has been unreachable for 10 s" in driver.wait(1).stderr
    assert f"To resume: searchlab resume {cluster.name}" in driver.stderr
    assert "head is gone" in worker.wait(1).stderr
    wait_until(lambda: not cluster.worker.list_processes(), 2)  # A killed process takes a moment to exit.
    assert cluster.open_sweep().state == "interrupted"

    cluster.unblock_trials()
    cluster.start_sweep(env={"RAY_ADDRESS": None}).wait()
    assert_complete(cluster.open_sweep(), 4)
