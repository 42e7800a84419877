"""Ray's autoscaler, beside `searchlab node --head` as in infra/kuberay.yaml. Its fake provider starts local nodes."""

import json
from pathlib import Path

import pytest
from cluster.assertions import assert_complete
from cluster.hosts import HEAD_IP
from cluster.services import PLAIN_RAY_ENVIRONMENT, read_pod_environment
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE

pytestmark = pytest.mark.cluster

GCS_ADDRESS = f"{HEAD_IP}:6379"
AUTOSCALER_SCRIPT = """
import runpy
from ray.autoscaler._private import providers

# Ray's wheel lacks the fake provider's file of defaults.
providers._DEFAULT_CONFIGS["fake_multinode"] = providers._DEFAULT_CONFIGS["readonly"]
runpy.run_module("ray.autoscaler.v2.monitor", run_name="__main__")
"""
AUTOSCALER_CONFIG = {
    "cluster_name": "test",
    "max_workers": 3,
    "idle_timeout_minutes": 0.1,
    "provider": {
        "type": "fake_multinode",
        "gcs_address": GCS_ADDRESS,
        "launch_multiple": True,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": FAKE_HEAD_NODE_TYPE,
    "available_node_types": {
        FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 1},
        "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2},
    },
}


def test_a_sweep_grows_from_zero_survives_a_drain_and_shrinks(cluster, tmp_path):
    def get_state():
        return json.loads(watcher.stdout.splitlines()[-1])

    def list_steps():
        return [(x, epoch) for kind, x, epoch, _ in cluster.read_events() if kind == "step"]

    head_ids = dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    operator_environment = head_ids | {"RAY_NODE_TYPE_NAME": FAKE_HEAD_NODE_TYPE}
    cluster.start_head("--cpus=0", env=read_pod_environment("head") | operator_environment)
    environment = cluster.services["head"]["environment"] | PLAIN_RAY_ENVIRONMENT
    watch_script = Path(__file__).with_name("watch_cluster.py").read_text()
    watcher = cluster.head.start_process("python", "-c", watch_script, GCS_ADDRESS, env=environment)
    watcher.wait_until(lambda: watcher.stdout)

    driver = cluster.start_sweep()
    driver.wait_until(lambda: get_state()["requests"] == [{"CPU": 1, "GPU": 1}])
    driver.kill_all()
    watcher.wait_until(lambda: not get_state()["requests"])

    (tmp_path / "autoscaler.json").write_text(json.dumps(AUTOSCALER_CONFIG))
    autoscaler = cluster.head.start_process(
        *("python", "-c", AUTOSCALER_SCRIPT, f"--gcs-address={GCS_ADDRESS}", f"--logs-dir={tmp_path}"),
        f"--autoscaling-config={tmp_path / 'autoscaler.json'}",
        env=environment | {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"},
    )
    error = cluster.start_sweep("--set=resources.gpu=2").wait(2).stderr
    assert "The autoscaler adds no such node" in error
    assert "each trial asks for 2 GPU" in error
    assert autoscaler.returncode is None, autoscaler.stderr
    assert not get_state()["workers"]

    cluster.block_trials()
    driver = cluster.start_sweep()
    driver.wait_until(lambda: sum(epoch == 4 for _, epoch in list_steps()) == 2)
    workers = get_state()["workers"]
    assert list(workers.values()) == ["gpu", "gpu"]
    driver.wait_until(lambda: len(get_state()["requests"]) == 2)  # The other two trials, beyond `max_workers`.
    drained_id = min(workers)
    drain_options = [f"--node-id={drained_id}", "--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=test"]
    cluster.head.run_process("ray", "drain-node", *drain_options, env=environment)
    driver.wait_for_message("is draining")
    cluster.unblock_trials()
    driver.wait()

    assert_complete(cluster.open_sweep(), 4)
    assert len(list_steps()) == len(set(list_steps())) == 4 * 6
    assert [epoch for kind, _, epoch, _ in cluster.read_events() if kind == "load"] == [4]
    watcher.wait_until(lambda: get_state() == {"workers": {}, "requests": [], "constraints": [{"other_job": 1}]})
