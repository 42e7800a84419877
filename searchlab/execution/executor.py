"""The interface between the driver and whatever runs its tasks."""

from typing import TYPE_CHECKING, Protocol

from searchlab.execution.resources import NodeResources, TrialResources
from searchlab.execution.worker_config import WorkerConfig

if TYPE_CHECKING:
    from searchlab.execution.dispatcher import TaskDispatcher


class Executor(Protocol):
    """Runs tasks on workers, each of which wraps a TrialWorker. It makes no decision about a trial."""

    def request_node(self, resources: TrialResources) -> bool:
        """Wait for a node that fits `resources`. Return False if no autoscaler can add one. For clusters only."""

    def list_node_resources(self) -> list[NodeResources]: ...

    def start(self, config: WorkerConfig, dispatcher: "TaskDispatcher") -> None:
        """Prepare to take tasks from `dispatcher` and to report their events to it."""

    def count_slots(self, resources: TrialResources) -> int:
        """Return how many tasks with these `resources` can run concurrently now."""

    def step(self) -> None:
        """Start the tasks that can start and deliver one event, or a series of results, blocking for about 0.1 s."""

    def kill_task(self, trial_number: int) -> None:
        """Kill the task's worker and deliver no further event for the task."""
