"""The driver's connection to Ray: a cluster at an address, or a private local node."""

import functools
import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

from searchlab.errors import Failure, UserError
from searchlab.execution.environment import override_environment
from searchlab.execution.ray.head import find_head
from searchlab.execution.ray.node import RAY_ENVIRONMENT, NodeProcess

if TYPE_CHECKING:
    from searchlab.execution.executor import Executor

HEAD_TIMEOUT_VARIABLE = "RAY_gcs_rpc_server_reconnect_timeout_s"
DEFAULT_HEAD_TIMEOUT_SECONDS = 60
"""Ray aborts the process when its head has been unreachable for this long."""


@dataclass(frozen=True)
class _Session:
    check_ray: Callable[[bool], None]
    """As MonitoredExecutor takes it."""
    temp_directory: str | None
    """A directory that is deleted even if this process is killed."""


@contextmanager
def connect_ray(address: str | None = None) -> Iterator[None]:
    """Join the cluster at `address` or RAY_ADDRESS, or else start a loopback-only Ray that ends with the block."""
    with _launch_ray(address) as wait_for_ray:
        wait_for_ray()
        yield


@contextmanager
def launch_executor(address: str | None = None) -> Iterator[Callable[[], "Executor"]]:
    """Start Ray as `connect_ray` does, in the background. Yield a function that waits and returns the executor."""
    with _launch_ray(address) as wait_for_ray, ExitStack() as stack:

        def wait_for_executor() -> "Executor":
            session = wait_for_ray()
            from searchlab.execution.ray.monitored_executor import MonitoredExecutor
            from searchlab.execution.ray.tune_executor import TuneExecutor

            temp_directory = stack.enter_context(TemporaryDirectory(dir=session.temp_directory))
            executor = TuneExecutor(temp_directory, is_local=is_local_address(address))
            return cast("Executor", stack.enter_context(closing(MonitoredExecutor(executor, session.check_ray))))

        yield wait_for_executor


def is_local_address(address: str | None) -> bool:
    return (address or os.environ.get("RAY_ADDRESS")) in (None, "", "local")


@contextmanager
def _launch_ray(address: str | None) -> Iterator[Callable[[], _Session]]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise UserError("This process is already connected to Ray. Call ray.shutdown() first, and pass its address.")
    with ExitStack() as stack:
        stack.enter_context(override_environment(RAY_ENVIRONMENT))
        if is_local_address(address):
            stack.enter_context(override_environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _get_local_token()}))
            # Only Ray's dashboard reads task events, and flushing them to a dead GCS delays the shutdown by 5 s.
            stack.enter_context(override_environment({"RAY_task_events_report_interval_ms": "0"}))
            node = stack.enter_context(closing(NodeProcess(node_ip_address="127.0.0.1")))
            yield functools.partial(_join_local_node, stack, node)
        else:
            yield functools.partial(_join_cluster, stack, address or os.environ["RAY_ADDRESS"])


def _join_local_node(stack: ExitStack, node: NodeProcess) -> _Session:
    import ray  # noqa: F401  Imported here so that the import overlaps with the node's start.

    _init_ray(stack, node.wait_for_start())
    return _Session(lambda is_blocked: _check_node(node), node.temp_directory)


def _join_cluster(stack: ExitStack, address: str) -> _Session:
    from ray._private.services import find_gcs_addresses, find_node_ids

    if address == "auto":
        addresses = sorted(find_gcs_addresses())
        if len(addresses) != 1:
            problem = f"nodes of {' and '.join(addresses)} run" if addresses else "no node runs"
            raise UserError(f"The address `auto` means this machine's cluster, but {problem} here. Give HOST:PORT.")
        address = addresses[0]
    head = find_head(address)
    node = None
    if head.fetch_live_node_ids().isdisjoint(find_node_ids()):  # Ray needs a node on the driver's machine.
        node = NodeProcess(gcs_address=head.address, node_ip_address=head.local_ip, num_cpus=0, num_gpus=0)
        stack.enter_context(closing(node)).wait_for_start()
    try:
        _init_ray(stack, head.address)
    except (OSError, RuntimeError) as error:
        raise UserError(f"Cannot join Ray at {address}: {error}") from None

    def check_ray(is_blocked: bool) -> None:
        if is_blocked:
            _check_head(head.address)
        if node:
            _check_node(node)

    return _Session(check_ray, None)


def _check_node(node: NodeProcess) -> None:
    if node.has_failed():
        raise Failure(f"Ray has stopped on this machine: {node.wait_for_failure()}.")


def _check_head(address: str) -> None:
    """Wait through a short outage, but leave time to stop before Ray aborts the process."""
    timeout_seconds = float(os.environ.get(HEAD_TIMEOUT_VARIABLE, DEFAULT_HEAD_TIMEOUT_SECONDS)) / 2
    try:
        find_head(address, timeout_seconds=timeout_seconds, log=lambda message: None)
    except UserError:
        raise Failure(f"The Ray head at {address} has been unreachable for {timeout_seconds:g} s.") from None


def _init_ray(stack: ExitStack, address: str) -> None:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader

    from searchlab.execution.ray.job_config import DriverPathJobConfig

    # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER on import, which may have preceded RAY_ENVIRONMENT.
    _patch_attribute(stack, ray_constants, "ENABLE_RAY_CLUSTER", False)
    # Ray prints a worker's death on stdout, which is reserved for results. Callers receive it as an error.
    _patch_attribute(stack, ray._private.worker, "print_to_stdstream", lambda *_, **__: None)
    AuthenticationTokenLoader.instance().reset_cache()
    stack.callback(ray.shutdown)
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    # If the raylet's socket closes, Ray exits at once when this pid is dead or, by default, when the parent is pid 1.
    with override_environment({"RAY_RAYLET_PID": str(os.getpid())}):
        ray.init(address, job_config=DriverPathJobConfig(), logging_level=logging.CRITICAL, log_to_driver=False)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, sigterm_handler)  # `ray.init` replaces it.


def _patch_attribute(stack: ExitStack, target: object, name: str, value: object) -> None:
    stack.callback(setattr, target, name, getattr(target, name))
    setattr(target, name, value)


@functools.cache
def _get_local_token() -> str:
    return secrets.token_hex(32)
