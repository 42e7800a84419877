"""Diagnostics: test each service and device that a sweep depends on."""

import functools
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from searchlab import cmdstan
from searchlab.errors import Failure, UserError
from searchlab.execution import node_checks
from searchlab.execution.ray import connect_ray, is_local_address
from searchlab.execution.resources import NodeResources
from searchlab.filesystem import write_text_atomically
from searchlab.formatting import format_count
from searchlab.provenance.built_ins import list_stan_files
from searchlab.space.storage_uri import validate_storage_uri
from searchlab.study.driver_lock import acquire_driver_lock
from searchlab.study.storage import Storage
from searchlab.tracking.client import (
    create_client,
    get_or_create_experiment,
    get_tracking_uri,
    limit_retries,
    redact_uri,
)
from searchlab.workspace import get_workspace_directory

if TYPE_CHECKING:
    from searchlab.execution.ray.cluster import NodeInfo

EXPERIMENT_NAME = "searchlab-doctor"
MIN_FREE_BYTES = 10**8
MAX_DETAIL_LENGTH = 500
HINTS = {
    "workspace": "Set SEARCHLAB_HOME to a writable directory with free space and file locks.",
    "gpus": "Install a build of torch that matches the NVIDIA driver: pytorch.org/get-started.",
    "mlflow": "Check MLFLOW_TRACKING_URI and its server, or unset it to use the workspace's own.",
    "storage": "Give a directory that is writable.",
    "ray": "Install searchlab again, in a new virtual environment.",
    "node": "Start the node again.",
    "cmdstan": "Install a C++ compiler and make, or run `searchlab install-cmdstan`.",
}
S3_HINT = "Check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class CheckResult:
    """The field names are those of `doctor --json`."""

    name: str
    state: Literal["ok", "absent", "failed"]
    """`absent` means that an optional component is missing."""
    detail: str
    remedy: str | None = None


class ComponentAbsentError(Exception):
    """An optional component is missing. The arguments are a description and a hint."""


def run_diagnostics(address: str | None = None, storage_uri: str | None = None) -> Iterator[CheckResult]:
    try:
        storage = Storage(validate_storage_uri(storage_uri)) if storage_uri else None
    except ValueError as error:
        raise UserError(f"--storage: {error}") from None
    storage_result = _run_check("workspace", _check_workspace)
    yield storage_result
    yield _run_check("gpus", _check_gpus)
    yield _run_check("mlflow", _check_mlflow)
    if storage:
        hint = S3_HINT if storage.is_remote else None
        storage_result = _run_check("storage", functools.partial(_check_storage, storage), hint)
        yield storage_result
    else:
        storage = Storage(str(get_workspace_directory() / "sweeps"))
    with ExitStack() as stack:
        ray_result = _run_check("ray", lambda: _check_ray(stack, address))
        yield ray_result
        if ray_result.state == "ok" and not is_local_address(address):
            yield from _check_nodes(storage if storage_result.state == "ok" else None)
    yield _run_check("cmdstan", _check_cmdstan)


def _run_check(name: str, check: Callable[[], str], hint: str | None = None) -> CheckResult:
    hint = hint or HINTS[name]
    try:
        return CheckResult(name, "ok", check())
    except ComponentAbsentError as error:
        return CheckResult(name, "absent", *error.args)
    except UserError as error:
        problem, _, own_hint = str(error).rpartition(". ")  # The last of several sentences is a hint.
        if problem:
            return CheckResult(name, "failed", f"{problem}.", own_hint)
        return CheckResult(name, "failed", str(error), hint)
    except Exception as error:
        return CheckResult(name, "failed", redact_uri(str(error) or repr(error))[:MAX_DETAIL_LENGTH], hint)


def _check_workspace() -> str:
    workspace = get_workspace_directory()
    workspace.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=workspace) as directory, acquire_driver_lock(Path(directory)):
        write_text_atomically(Path(directory, "probe"), "probe")
    free_bytes = shutil.disk_usage(workspace).free
    if free_bytes < MIN_FREE_BYTES:
        raise Failure(f"{workspace} has only {free_bytes / 1e6:.0f} MB free.")
    return f"{workspace} is writable, supports file locks and has {free_bytes / 1e9:.1f} GB free."


def _check_gpus() -> str:
    import torch

    names = []
    for index in range(torch.cuda.device_count()):
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        (ones @ ones).sum().item()  # A build with no kernels for this GPU fails only when it computes.
        names.append(torch.cuda.get_device_name(index))
    if names:
        return f"torch {torch.__version__} computes on {', '.join(names)}."
    if "CUDA_VISIBLE_DEVICES" not in os.environ and shutil.which("nvidia-smi"):
        output = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, timeout=30).stdout
        if output.startswith("GPU"):
            raise Failure(f"The driver lists a GPU, but torch {torch.__version__} cannot use it.")
    raise ComponentAbsentError(f"torch {torch.__version__} finds no GPU on this machine.", "Trials run on the CPU.")


@limit_retries()
def _check_mlflow() -> str:
    client = create_client()
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    run = client.create_run(get_or_create_experiment(client, EXPERIMENT_NAME)).info
    try:
        client.log_metric(run.run_id, "probe", 1)
        client.log_text(run.run_id, "probe", "probe.txt")
        artifacts = get_artifact_repository(run.artifact_uri, client.tracking_uri)
        with TemporaryDirectory() as directory:
            artifacts.download_artifacts("probe.txt", directory)
        artifacts.delete_artifacts()
        client.search_registered_models(max_results=1)
    finally:
        client.set_terminated(run.run_id)
        client.delete_run(run.run_id)
    return f"{redact_uri(get_tracking_uri())} stores runs and artifacts, and has a model registry."


def _check_storage(storage: Storage) -> str:
    probe_key = node_checks.write_probe(storage)
    node_checks.read_probe(storage, probe_key)
    storage.delete(probe_key)
    return f"{storage.uri} supports writing, reading and deleting."


def _check_ray(stack: ExitStack, address: str | None) -> str:
    """Connect to Ray until `stack` closes."""
    stack.enter_context(connect_ray(address))
    from searchlab.execution.ray.cluster import list_live_nodes, run_test_task

    run_test_task()
    resources = _format_resources([node.resources for node in list_live_nodes()])
    if is_local_address(address):
        return f"A local Ray starts and runs a task. It has {resources}."
    return f"The cluster at {address or os.environ['RAY_ADDRESS']} runs a task. It has {resources}."


def _check_nodes(storage: Storage | None) -> Iterator[CheckResult]:
    """Run a sweep's node checks on each node that has CPUs."""
    from searchlab.execution.ray.autoscaler import fetch_autoscaler_status
    from searchlab.execution.ray.cluster import NodeCall, list_live_nodes

    probe_key = node_checks.write_probe(storage) if storage else ""
    try:
        nodes = [node for node in list_live_nodes() if node.resources.get("CPU")]
        if not nodes and fetch_autoscaler_status():
            yield CheckResult("nodes", "absent", "No node offers a CPU now.", "A sweep asks the autoscaler for nodes.")
        elif not nodes:
            yield CheckResult("nodes", "failed", "No node offers a CPU.", "Add one with `searchlab node --address`.")
        versions = node_checks.get_software_versions()
        calls = [NodeCall(node, _check_this_node, node, versions, storage, probe_key) for node in nodes]
        for call in calls:
            yield _run_check("node", call.get_result)
    finally:
        if storage:
            storage.delete(probe_key)


def _check_this_node(node: "NodeInfo", driver_versions: dict[str, str], storage: Storage | None, probe_key: str) -> str:
    node_checks.check_software(driver_versions)
    components = [_format_resources([node.resources]), "the driver's versions"]
    if storage:
        node_checks.check_storage(storage, probe_key)
        components.append("the storage")
    if node.resources.get("GPU"):
        node_checks.check_gpus(node.resources["GPU"])
    with suppress(UserError):
        components.append(f"CmdStan {cmdstan.find_cmdstan().version}")
    return f"{node} has {', '.join(components)}."


def _format_resources(nodes: list[NodeResources]) -> str:
    return " and ".join(format_count(sum(node.get(kind, 0) for node in nodes), kind) for kind in ("CPU", "GPU"))


def _check_cmdstan() -> str:
    try:
        installation = cmdstan.find_cmdstan()
    except UserError:
        if os.environ.get("CMDSTAN"):
            raise
        hint = "Only the vae's Bayesian mixture needs it: `searchlab install-cmdstan`."
        raise ComponentAbsentError(f"CmdStan {cmdstan.MIN_VERSION} or newer is not installed.", hint) from None
    for stan_file in list_stan_files():
        subprocess.run([cmdstan.build_executable(stan_file), "info"], capture_output=True, check=True)
    return f"CmdStan {installation.version} in {installation.path} builds and runs the mixture model."
