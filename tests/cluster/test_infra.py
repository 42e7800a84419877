"""Lint and validate the files in infra/. The `cluster` fixture runs the Compose services' commands."""

import json
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from cluster.hosts import PATH, require_programs
from cluster.services import INFRA, KUBERNETES_RESOURCES, PODS, RAY_CLUSTER, read_pod_environment, run_compose_config
from media import write_frames
from ruamel.yaml import YAML

from searchlab.store import load_dataset

pytestmark = pytest.mark.cluster


def run_linter(*command):
    require_programs(command[0])
    result = subprocess.run(command, capture_output=True, text=True, env={"PATH": PATH})
    assert result.returncode == 0, result.stdout + result.stderr


def test_scripts_pass_shellcheck():
    run_linter("shellcheck", INFRA / "make-secrets.sh", INFRA / "sweep.sbatch", Path(__file__).with_name("install.sh"))


def test_the_dockerfile_passes_hadolint_and_copies_what_the_package_needs():
    run_linter("hadolint", INFRA / "Dockerfile")
    copies = [shlex.split(line) for line in (INFRA / "Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    copied = {source for copy in copies for source in copy[1:-1]}
    project = tomllib.loads((INFRA.parent / "pyproject.toml").read_text())
    directories = project["tool"]["setuptools"]["package-dir"].values()
    assert copied == {"pyproject.toml", project["project"]["readme"], *directories}
    assert copied == {line[1:] for line in (INFRA / "Dockerfile.dockerignore").read_text().split() if line[0] == "!"}


def test_compose_has_no_default_secret_and_publishes_only_on_loopback(tmp_path):
    require_programs("docker-compose")
    failed = run_compose_config(tmp_path, secrets=False)
    assert failed.returncode
    assert "make-secrets.sh" in failed.stderr

    services = json.loads(run_compose_config(tmp_path).stdout)["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"]
    secrets = (tmp_path / "secrets").read_text()
    for service in services.values():
        for name, value in service["environment"].items():
            if name.endswith(("PASSWORD", "TOKEN", "KEY", "KEY_ID")):
                assert f"={value}\n" in secrets
                assert value not in str(service.get("command"))
    run_compose_config(tmp_path)
    assert (tmp_path / "secrets").read_text() == secrets


def test_s3_requires_keys_and_mlflow_checks_the_host_header(cluster):
    assert "403" in cluster.worker.run_process("wget", "-O-", "http://s3:8333/searchlab", code=8).stderr
    url = "http://mlflow:5000/api/2.0/mlflow/experiments/get?experiment_id=0"
    cluster.worker.run_process("wget", "-O-", url)
    assert "403" in cluster.worker.run_process("wget", "-O-", "--header=Host: other:5000", url, code=8).stderr
    cluster.worker.run_process("bash", "-c", ": </dev/tcp/s3/8888", code=1)  # the store's filer, which asks for no key


def test_kubernetes_resources_match_the_schema(tmp_path):
    """KubeRay's own schema is in no package, so the RayCluster is checked by its pods."""
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | template for template in PODS.values()]
    YAML().dump_all([*KUBERNETES_RESOURCES, *pods], tmp_path / "resources.yaml")
    run_linter("kubernetes-validate", "--strict", tmp_path / "resources.yaml")


def test_the_autoscaler_reads_a_gpu_group_at_zero_and_a_head_without_cpus():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    config = _derive_autoscaling_config_from_ray_cr(RAY_CLUSTER | {"metadata": {"name": "a", "namespace": "b"}})
    node_types = config["available_node_types"]
    assert node_types[config["head_node_type"]]["resources"]["CPU"] == 0
    assert (node_types["gpu"]["min_workers"], node_types["gpu"]["resources"]["GPU"]) == (0, 1)


def test_the_pods_commands_form_a_cluster_whose_head_ingests(cluster):
    def start_pod(host, name):
        command = PODS[name]["spec"]["containers"][0]["command"]
        return host.start_process(*command, env=environment | read_pod_environment(name))

    environment = cluster.services["worker"]["environment"]
    start_pod(cluster.head, "head").wait_for_message("is up")
    # KubeRay delays a worker's pod until this passes.
    cluster.worker.run_process("ray", "health-check", "--address", "searchlab-head-svc:6379", env=environment)
    start_pod(cluster.worker, "worker").wait_for_message("Joined")

    for video in range(3):
        write_frames(cluster.head.directory / f"home/frames/v{video}", range(3), video)
    arguments = ["ingest", "frames", "--frames=home/frames", "--encoder=pixels"]
    ingest = cluster.start_cli(*arguments, env={"RAY_ADDRESS": "127.0.0.1:6379"}).wait()  # KubeRay sets this value.
    assert "this machine encodes them" in ingest.stderr
    assert len(load_dataset(cluster.head.directory / "home/.searchlab/datasets/frames").entries) == 3
