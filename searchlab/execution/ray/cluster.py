"""The nodes of the connected cluster, and running a function on one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray._private.state import state as global_state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from searchlab.errors import UserError
from searchlab.execution.resources import NodeResources, TrialResources

NODE_ID_LABEL = "ray.io/node-id"
TEST_TASK_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class NodeInfo:
    id: str
    hostname: str
    ip: str
    resources: NodeResources
    is_draining: bool = False
    """Whether it has been preempted or asked to stop. Ray starts nothing new on it, and ends it once it is idle."""

    def count_slots(self, resources: TrialResources) -> int:
        return 0 if self.is_draining else resources.count_slots(self.resources)

    def __str__(self) -> str:
        return f"Node {self.hostname} ({self.ip})"


class NodeLostError(Exception):
    pass


class NodeCall:
    """A function call on one node, in a new process. It requests no CPU, so it runs even if the node is busy."""

    def __init__(self, node: NodeInfo, function: Callable[..., Any], *arguments: Any) -> None:
        self.node = node
        strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
        self._future = ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=strategy)(function).remote(*arguments)

    def is_done(self) -> bool:
        ready, _ = ray.wait([self._future], timeout=0)
        return bool(ready)

    def get_result(self) -> Any:
        """Wait for the result. Raise NodeLostError, or a UserError that starts with the node's name."""
        try:
            return ray.get(self._future)
        except (ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
            raise NodeLostError("The node has left the cluster.") from None
        except ray.exceptions.RayError as error:
            last_line = str(error).strip().splitlines()[-1]
            problem = (
                get_user_error(error) or f"cannot run searchlab ({last_line}). Install the driver's version there."
            )
            raise UserError(f"{self.node} {problem}") from None


def list_live_nodes() -> list[NodeInfo]:
    draining_ids = global_state.get_draining_nodes()
    return [
        NodeInfo(
            node["NodeID"],
            node["NodeManagerHostname"],
            node["NodeManagerAddress"],
            node["Resources"],
            is_draining=node["NodeID"] in draining_ids,
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def run_test_task() -> None:
    ray.get(ray.remote(num_cpus=0)(lambda: None).remote(), timeout=TEST_TASK_TIMEOUT_SECONDS)


def get_user_error(error: Exception) -> UserError | None:
    """Return the UserError that a remote task raised, if Ray's `error` wraps one."""
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, UserError) else None
