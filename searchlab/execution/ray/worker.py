"""The actor that Tune schedules and reuses, around a TrialWorker.

It is not a `tune.Trainable`, because importing Tune would cost each worker a second, for Ray Data and pandas.
"""

from typing import Any, ClassVar

import ray

from searchlab.execution.isolation.trial_worker import TrialWorker
from searchlab.execution.worker_config import WorkerConfig
from searchlab.study.messages import TrialTask


class Worker:
    """DirectController calls `set_task` and `step` by name, and Tune calls `stop` and `get_auto_filled_metrics`."""

    worker_config: ClassVar[WorkerConfig]

    def __init__(self, task: TrialTask) -> None:
        self._node_id = ray.get_runtime_context().get_node_id()
        self._worker = TrialWorker(self.worker_config.install_on_node())
        self.set_task(task)

    def set_task(self, task: TrialTask) -> bool:
        self._worker.set_task(task)
        self._should_save = False
        return True

    def step(self) -> dict[str, Any]:
        result = self._worker.save_checkpoint() if self._should_save else self._worker.run_step()
        return {"step_result": result, "node_id": self._node_id}

    def stop(self) -> None:
        self._worker.close()

    def get_auto_filled_metrics(self, debug_metrics_only: bool) -> dict[str, Any]:
        return {}

    def end_task(self) -> None:
        self._worker.end_task()

    def request_save(self) -> None:
        """Make the next step save a checkpoint instead of training."""
        self._should_save = True
