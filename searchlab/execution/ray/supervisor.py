"""The process that owns a Ray node. It kills the node when stdin closes, which also happens on the parent's SIGKILL.

It prints one line with the head's address and the node's ID once the node has started, and one line that begins with
`error:` if the node fails to start or dies.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from typing import Any

import psutil

from searchlab.execution.isolation.process_tree import adopt_orphans
from searchlab.execution.ray.guard import delete_directories, start_guard

RAYLET_EXIT_TIMEOUT_SECONDS = 2.0
POLL_INTERVAL_SECONDS = 0.2
OBJECT_STORE_BYTES = 2**30


def start_node(temp_directory: str, ray_params: dict[str, Any]) -> Any:
    from ray._private import utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class PrivateNode(Node):
        def start_api_server(self, **_: object) -> None:
            """Skip the server: nothing needs it, and it requests cloud metadata even with the dashboard off."""

    # Where ray[default] is installed, the node's agent would otherwise serve jobs, logs and metrics over HTTP.
    utils.get_dashboard_dependency_error = lambda: ImportError("searchlab uses Ray's minimal agent")
    parameters = RayParams(
        temp_dir=temp_directory,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        object_store_memory=OBJECT_STORE_BYTES,
        **ray_params,
    )
    return PrivateNode(parameters, head="gcs_address" not in ray_params, shutdown_at_exit=False)


def kill_node_on_stdin_close(temp_directories: list[str], is_worker_node: bool) -> None:
    os.read(sys.stdin.fileno(), 1)
    descendants = psutil.Process().children(recursive=True)
    if is_worker_node:  # Deregister, or the head would continue to schedule work on this node for about 20 s.
        with contextlib.suppress(psutil.Error):
            for raylet in (process for process in psutil.Process().children() if process.name() == "raylet"):
                raylet.terminate()
                raylet.wait(RAYLET_EXIT_TIMEOUT_SECONDS)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    delete_directories(temp_directories)
    os.killpg(0, signal.SIGKILL)  # This process, and any in its group that are orphans or started after the listing.


def supervise_node(ray_params: dict[str, Any], temp_directories: list[str]) -> None:
    """Ray uses the first of `temp_directories`. All are deleted with the node."""
    adopt_orphans()  # The workers of a dead raylet must remain descendants.
    # Slurm signals every process of a job. Only the driver decides when to stop, after its trials have saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=kill_node_on_stdin_close, args=(temp_directories, "gcs_address" in ray_params)).start()
    try:
        node = start_node(temp_directories[0], ray_params)
        print(node.gcs_address, node.node_id, flush=True)
        while not node.dead_processes():
            time.sleep(POLL_INTERVAL_SECONDS)
        name, process = node.dead_processes()[0]
        print(f"error: its {name} exited with code {process.returncode}", flush=True)
    except Exception as error:
        print(f"error: {error!r}", flush=True)
    threading.Event().wait()  # If this thread ended, the kernel would kill Ray's daemons and orphan their workers.


if __name__ == "__main__":
    with start_guard(sys.argv[2:]):
        supervise_node(json.loads(sys.argv[1]), sys.argv[2:])
