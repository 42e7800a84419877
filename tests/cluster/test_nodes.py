"""Starting nodes and joining them."""

import platform
import signal

import pytest
from cluster.assertions import assert_complete
from cluster.hosts import HEAD_IP
from cluster.services import ADDRESS
from running import wait_until

pytestmark = pytest.mark.cluster

ERROR_TIMEOUT_SECONDS = 60  # On a busy machine. Ray itself would retry for many minutes.
SET_PYTHON_VERSION_SCRIPT = """
from ray._common.usage import usage_lib
from ray._raylet import GcsClient
import ray

ray._private.utils.compute_version_info = lambda: (ray.__version__, "3.9.1")
usage_lib.put_cluster_metadata(GcsClient("head:6379"), ray_init_cluster=False)
"""


def test_the_hosts_share_no_files_and_detect_external_requests(cluster):
    cluster.head.run_process("ls", "project/walker.py")
    cluster.worker.run_process("ls", "project/walker.py", code=2)
    cluster.worker.run_process("ls", cluster.head.directory, code=2)
    assert cluster.worker.run_process("ip", "route", "show", "default").stdout == ""

    unrouted_count, names = cluster.worker.get_external_requests()
    cluster.worker.run_process("ip", "link", "set", "eth0", "down")
    cluster.worker.run_process("bash", "-c", f": </dev/tcp/{HEAD_IP}/5000", code=1)
    cluster.worker.run_process("ip", "link", "set", "eth0", "up")
    cluster.worker.run_process("getent", "hosts", "nobody.test", code=2)
    cluster.expected_requests[1] = cluster.worker.get_external_requests()
    assert cluster.expected_requests[1][0] > unrouted_count
    assert "nobody.test" in cluster.expected_requests[1][1][len(names) :]


def test_a_wrong_token_address_or_python_is_rejected_promptly(cluster):
    def get_error(process):
        assert "Traceback" not in process.wait(2, ERROR_TIMEOUT_SECONDS).stderr
        return process.stderr

    assert "needs a token" in get_error(cluster.start_service("head", env={"RAY_AUTH_TOKEN": None}))
    assert "is not an address of this machine" in get_error(cluster.start_service("head", "--ip=worker"))
    assert "Cannot reach a Ray head at head:6379: Connection refused" in get_error(
        cluster.start_service("worker", "--wait=0")
    )
    cluster.start_head("--cpus=0")
    assert "Cannot listen on port 6379" in get_error(cluster.start_service("head"))
    assert "rejected the token" in get_error(cluster.start_service("worker", env={"RAY_AUTH_TOKEN": "wrong"}))
    missing_token = {"RAY_AUTH_TOKEN": None, "RAY_AUTH_TOKEN_PATH": "missing"}
    assert "RAY_AUTH_TOKEN_PATH is missing" in get_error(cluster.start_service("worker", env=missing_token))
    assert "rejected the token" in get_error(cluster.start_sweep(env={"RAY_AUTH_TOKEN": "wrong"}))
    assert "another program listens on that port" in get_error(cluster.start_sweep("--address=head:5000"))

    cluster.head.run_process("python", "-c", SET_PYTHON_VERSION_SCRIPT, env=cluster.services["head"]["environment"])
    report = cluster.start_cli("doctor", "--json", host=cluster.worker).wait(1).parse_json()
    (failed,) = [check for check in report["checks"] if check["state"] == "failed"]
    assert "has Python 3.9.1 and" in failed["detail"]
    assert f"this machine has Python {platform.python_version()} and" in failed["detail"]
    assert failed["remedy"] == "Install the same versions on every machine."
    assert not cluster.list_trials()


def test_a_node_waits_for_its_head_and_leaves_no_processes_or_files(cluster):
    def list_processes_and_files(host):
        return host.list_processes(), set((host.directory / "t").iterdir())

    before = list_processes_and_files(cluster.head), list_processes_and_files(cluster.worker)
    worker = cluster.start_service("worker", "--cpus=1").wait_for_message("Waiting")
    head = cluster.start_head("--cpus=0")
    assert f"--address {HEAD_IP}:6379" in head.stderr
    worker.wait_for_message("Joined")
    assert list_processes_and_files(cluster.worker) != before[1]

    worker.send_signal(signal.SIGTERM)
    worker.wait(0)
    head.send_signal(signal.SIGKILL)
    wait_until(
        lambda: (
            not any(
                current - initial
                for current, initial in zip(list_processes_and_files(cluster.head), before[0], strict=True)
            )
        )
    )
    assert list_processes_and_files(cluster.worker) == before[1]


def test_plain_ray_start_serves_a_driver_on_another_machine_through_a_shared_path(cluster, tmp_path):
    cluster.start_plain_ray("--include-dashboard=false")
    cluster.head.run_process("cp", "-r", "project", tmp_path)
    cluster.worker.run_process("mv", tmp_path / "project", "project")
    cluster.head.run_process("mv", "project", "hidden")
    try:
        driver = cluster.start_sweep(
            f"--address={ADDRESS}", storage=tmp_path, host=cluster.worker, env={"RAY_ADDRESS": None}
        ).wait()
    finally:
        cluster.head.run_process("mv", "hidden", "project")
        cluster.worker.run_process("rm", "-r", "project")
    assert "autoscaler" not in driver.stderr  # This one only reports.
    sweep = cluster.open_sweep(cluster.worker)
    assert_complete(sweep, 4)
    assert not any(trial.metrics["on_worker"] for trial in sweep.trials)
    assert not cluster.worker.list_processes()
