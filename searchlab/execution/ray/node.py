"""Start a Ray node that sends no telemetry, and that leaves no process or file when it ends."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import psutil

from searchlab.cpus import count_cpus
from searchlab.errors import Failure, UserError
from searchlab.execution.ray.guard import delete_directories
from searchlab.execution.ray.head import Head, find_head, require_token

RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    # Ray then uses a node's address as given, and does not look up the route to 8.8.8.8 to find one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
MAX_TEMP_PATH_BYTES = 20
"""Ray appends about 85 bytes to the path, and a Unix socket's path must be shorter than 107."""
IDLE_WORKER_TIMEOUT_MS = 20_000
ERROR_PREFIX = "error: "
DRAINED_CAUSE = "its raylet exited with code 0"
DRAIN_TIMEOUT_VARIABLE = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"
DEFAULT_DRAIN_TIMEOUT_SECONDS = 30
"""The variable and its default are those of `ray start`."""


class NodeProcess:
    """A node that starts in the background. `ray_params` go to RayParams: without `gcs_address`, it is a head."""

    def __init__(self, *, num_cpus: int | None = None, **ray_params: Any) -> None:
        # Ray's own count ignores the CPU affinity, and the quota of any cgroup but the root.
        ray_params["num_cpus"] = count_cpus() if num_cpus is None else num_cpus
        # The workers' TMPDIR is private, so that a killed worker's temporary files are deleted too.
        self.temp_directory = tempfile.mkdtemp(prefix="sl")
        is_short = len(tempfile.gettempdir()) <= MAX_TEMP_PATH_BYTES
        ray_directory = self.temp_directory if is_short else tempfile.mkdtemp(prefix="sl", dir="/tmp")
        self._directories = [ray_directory, self.temp_directory]
        environment = os.environ | RAY_ENVIRONMENT | {"TMPDIR": self.temp_directory}
        # After Ray's default of 1 s, it kills its prestarted workers as soon as Tune reserves their CPUs.
        environment["RAY_idle_worker_killing_time_threshold_ms"] = str(IDLE_WORKER_TIMEOUT_MS)
        arguments = [json.dumps(ray_params), *self._directories]
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "searchlab.execution.ray.supervisor", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,  # `has_failed` would not see a line in a buffer.
            env=environment,
            start_new_session=True,  # Only the parent receives Ctrl-C.
        )

    def wait_for_start(self) -> str:
        """Set `node_id`, and return the head's address."""
        line = self._read_line()
        if line.startswith(ERROR_PREFIX):
            raise Failure(f"Ray did not start: {line.removeprefix(ERROR_PREFIX)}")
        head_address, self.node_id = line.split()
        return head_address

    def has_failed(self, timeout_seconds: float = 0) -> bool:
        """Call this after `wait_for_start`."""
        assert self._supervisor.stdout
        poller = select.poll()
        poller.register(self._supervisor.stdout, select.POLLIN)
        return bool(poller.poll(1000 * timeout_seconds))

    def wait_for_failure(self) -> str:
        """Return the cause."""
        return self._read_line().removeprefix(ERROR_PREFIX)

    def close(self) -> None:
        self._supervisor.communicate(b"stop")
        delete_directories(self._directories)  # In case the supervisor and its guard were killed.

    def _read_line(self) -> str:
        assert self._supervisor.stdout
        return self._supervisor.stdout.readline().decode().strip() or f"{ERROR_PREFIX}its supervisor died"


def run_node(
    address: str | None,
    *,
    ip: str | None,
    port: int,
    cpus: int | None,
    gpus: int | None,
    head_timeout_seconds: float,
    log: Callable[[str], None],
) -> None:
    """Run a worker node of the head at `address`, or a head if that is None, until SIGTERM."""
    os.environ.update(RAY_ENVIRONMENT | {"RAY_AUTH_MODE": "token"})
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    require_token()
    ip = ip and _resolve_local_ip(ip)
    if address:
        head = find_head(address, timeout_seconds=head_timeout_seconds, log=log)
        head.fetch_live_node_ids()  # Validates the token and the versions.
        ray_params: dict[str, Any] = {"gcs_address": head.address, "node_ip_address": ip or head.local_ip}
    else:
        _check_port_is_free(port)
        ray_params = {"gcs_server_port": port, "node_ip_address": ip or _get_default_ip()}
    with contextlib.closing(NodeProcess(num_cpus=cpus, num_gpus=gpus, **ray_params)) as node:
        head_address = node.wait_for_start()
        # infra/sweep.sbatch waits for these messages.
        if address:
            log(f"Joined the cluster at {head_address}.")
        else:
            log(f"The head is up. Use it with --address {head_address}")
        try:
            cause = node.wait_for_failure()
        except SystemExit:  # SIGTERM
            if address:
                _drain_node(head, node, log)
            raise
        if not address:
            raise Failure(f"This node has stopped: {cause}.")
        if cause != DRAINED_CAUSE:
            raise Failure(f"This node has stopped: {cause}. That also happens when the head is gone.")
        log("This node has left the cluster.")


def _drain_node(head: Head, node: NodeProcess, log: Callable[[str], None]) -> None:
    """Wait until the node's trials have saved and moved. Its raylet then exits."""
    timeout_seconds = float(os.environ.get(DRAIN_TIMEOUT_VARIABLE, DEFAULT_DRAIN_TIMEOUT_SECONDS))
    if timeout_seconds > 0 and not node.has_failed() and head.drain_node(node.node_id, timeout_seconds):
        log(f"Draining: waiting up to {timeout_seconds:g} s for trials to save.")
        node.has_failed(timeout_seconds)


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None


def _list_local_ips() -> list[str]:
    active_names = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    interfaces = [entries for name, entries in psutil.net_if_addrs().items() if name in active_names]
    return [entry.address for entries in interfaces for entry in entries if entry.family == socket.AF_INET]


def _resolve_local_ip(hostname: str) -> str:
    local_ips = _list_local_ips()
    with contextlib.suppress(OSError, UnicodeError):
        ip = socket.gethostbyname(hostname)
        if ip in local_ips:
            return ip
    raise UserError(f"--ip {hostname} is not an address of this machine. It has {', '.join(local_ips)}.")


def _get_default_ip() -> str:
    """Return the machine's only external address, or the one that its host name resolves to."""
    external_ips = [ip for ip in _list_local_ips() if not ip.startswith("127.")]
    if len(external_ips) <= 1:
        return external_ips[0] if external_ips else "127.0.0.1"
    with contextlib.suppress(OSError):
        ip = socket.gethostbyname(socket.gethostname())
        if ip in external_ips:
            return ip
    raise UserError(
        f"This machine has the addresses {', '.join(external_ips)}. Give --ip the one that other nodes reach."
    )
