"""Run a generator function on chosen nodes, and stream what it yields to threads of the driver."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from searchlab.execution.ray.cluster import NODE_ID_LABEL, NodeInfo, get_user_error

MAX_BUFFERED_ITEMS = 4
"""Per call. The remote generator blocks until the driver has consumed earlier items."""
CANCEL_TIMEOUT_SECONDS = 30


class RemoteCallError(Exception):
    pass


class RemoteGenerator:
    """Each call runs `function(shared_argument, *arguments)` as a Ray task with one CPU and `gpu_fraction` GPUs."""

    def __init__(
        self,
        function: Callable[..., Iterator[Any]],
        shared_argument: Any,
        nodes: Sequence[NodeInfo],
        gpu_fraction: float,
    ) -> None:
        self._task = ray.remote(function).options(
            num_cpus=1,
            num_gpus=gpu_fraction,
            label_selector={NODE_ID_LABEL: f"in({','.join(node.id for node in nodes)})"},
            _generator_backpressure_num_objects=MAX_BUFFERED_ITEMS,
        )
        self._shared_argument = ray.put(shared_argument)  # Sent to each node once, not with each call.
        self._condition = threading.Condition()
        self._active_streams: list[Any] = []

    def stream_items(self, *arguments: Any) -> Iterator[Any]:
        """Raise the task's UserError as it is, and any other error as RemoteCallError."""
        stream = self._task.remote(self._shared_argument, *arguments)
        with self._condition:
            self._active_streams.append(stream)
        try:
            for reference in stream:
                yield ray.get(reference)
        except ray.exceptions.RayError as error:
            raise get_user_error(error) or RemoteCallError(str(error)) from None
        finally:
            with self._condition:
                self._active_streams.remove(stream)
                self._condition.notify()

    def close(self) -> None:
        """Cancel the calls and wait for their consumers, because no thread may be inside Ray when it shuts down."""
        with self._condition:
            for stream in self._active_streams:
                ray.cancel(stream, force=True)
            self._condition.wait_for(lambda: not self._active_streams, timeout=CANCEL_TIMEOUT_SECONDS)


def call_on_each_node(function: Callable[[], Any], nodes: Sequence[NodeInfo]) -> list[Any]:
    """Return the results in the order of `nodes`. Unlike NodeCall, this reuses idle worker processes."""
    task = ray.remote(function)
    return ray.get([task.options(num_cpus=0, label_selector={NODE_ID_LABEL: node.id}).remote() for node in nodes])
