"""The policy between the coordinator and an executor: when a task starts, saves, pauses or changes its GPU fraction."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto

from searchlab.execution.executor import Executor
from searchlab.execution.gpu_packing import GpuPacker
from searchlab.execution.resources import TrialResources
from searchlab.execution.worker_config import WorkerConfig
from searchlab.study.coordinator import Coordinator
from searchlab.study.messages import StepResult, TrialFailure, TrialTask
from searchlab.tracking.capture.transfer import store_records

UNSCALED_WORKER_COUNT = 10
"""More workers send longer batches of epochs, so that together they send no more results a second than these."""
MAX_SCALED_WORKER_COUNT = 400
"""It limits a batch to 2 s."""

logger = logging.getLogger("searchlab")


class WorkerAction(Enum):
    """What a worker does after it has reported a result."""

    CONTINUE = auto()
    SAVE = auto()
    """Save a checkpoint in the next step, instead of training."""
    RELEASE = auto()
    """The task has ended, and the worker can take another."""


@dataclass
class _ActiveTask:
    gpu_fraction: float
    is_started: bool = False
    is_saving: bool = False
    is_evicted: bool = False
    peak_task_count: int = 1
    """The largest number of concurrent tasks during this one."""


class TaskDispatcher:
    """The driver calls the first group of methods, and the executor calls the second."""

    def __init__(self, coordinator: Coordinator, executor: Executor, packer: GpuPacker) -> None:
        self.resources = packer.resources
        """For the tasks that start from now on."""
        self._coordinator = coordinator
        self._executor = executor
        self._packer = packer
        self._tasks: dict[int, _ActiveTask] = {}
        self._slot_count = 0
        self._max_task_count = math.inf
        """Lowered when a node runs out of RAM."""
        self.is_suspending = False

    def start_executor(self, config: WorkerConfig) -> None:
        self._executor.start(config, self)
        self._set_resources(self.resources)

    def update_slot_count(self) -> None:
        """Call this periodically, because nodes join and leave."""
        self._slot_count = self._executor.count_slots(self.resources)

    def process_event(self) -> None:
        """Run one step of the executor, then kill the tasks that have exceeded `trial_timeout`."""
        self._executor.step()
        for trial_number in self._coordinator.expire_trials():
            del self._tasks[trial_number]
            self._executor.kill_task(trial_number)

    def evict_task(self, trial_number: int) -> None:
        """Make the task, if there is one, save after its epoch and leave its worker. The trial resumes on the next."""
        if trial_number in self._tasks:
            self._tasks[trial_number].is_evicted = True

    def count_runnable_tasks(self) -> float:
        return min(self._coordinator.count_runnable_tasks(), self._max_task_count)

    def suspend_tasks(self, should_wait: Callable[[], bool]) -> None:
        """Let each started task finish its epoch and save, while `should_wait()` is true."""
        self.is_suspending = True
        while should_wait() and any(task.is_started for task in self._tasks.values()):
            self.process_event()

    # Called by the executor.

    @property
    def is_ending(self) -> bool:
        """Whether the sweep may end, and its workers be killed, before they get another task."""
        return self.is_suspending or not self._coordinator.can_start_trial()

    def get_next_task(self) -> TrialTask | None:
        if self.is_suspending or len(self._tasks) >= min(self._slot_count, self._max_task_count):
            return None
        task = self._coordinator.get_next_task()
        if task:
            if self._slot_count > UNSCALED_WORKER_COUNT:
                worker_count = min(self._slot_count, self._coordinator.count_runnable_tasks(), MAX_SCALED_WORKER_COUNT)
                task = replace(task, report_interval_scale=max(1, worker_count / UNSCALED_WORKER_COUNT))
            self._tasks[task.number] = _ActiveTask(self.resources.gpu)
            for active_task in self._tasks.values():
                active_task.peak_task_count = max(active_task.peak_task_count, len(self._tasks))
        return task

    def handle_start(self, trial_number: int) -> None:
        self._tasks[trial_number].is_started = True
        self._coordinator.start_task(trial_number)

    def handle_result(self, trial_number: int, result: StepResult) -> WorkerAction:
        """Record `result`. A task that must leave its worker before its end gets one more step, in which it saves."""
        task = self._tasks[trial_number]
        self._packer.record_usage(task.gpu_fraction, result)
        if self._packer.resources != self.resources:
            self._set_resources(self._packer.resources)
        can_continue = self._record_result(trial_number, result)
        if can_continue and task.is_saving:
            self._coordinator.pause_trial(trial_number)
        if not can_continue or task.is_saving:
            del self._tasks[trial_number]
            return WorkerAction.RELEASE
        needs_repacking = task.gpu_fraction > self.resources.gpu
        must_leave = self._coordinator.has_ended(trial_number) or self._coordinator.should_pause(trial_number)
        task.is_saving = self.is_suspending or task.is_evicted or needs_repacking or must_leave
        return WorkerAction.SAVE if task.is_saving else WorkerAction.CONTINUE

    def handle_worker_death(self, trial_number: int, failure: TrialFailure) -> None:
        if not self.is_suspending:
            self._record_result(trial_number, StepResult(failure=failure))
        del self._tasks[trial_number]

    def _record_result(self, trial_number: int, result: StepResult) -> bool:
        store_records(self._coordinator.sweep, trial_number, result.mlflow_records)
        is_out_of_ram = result.failure is not None and result.failure.kind == "ram"
        peak_task_count = self._tasks[trial_number].peak_task_count
        if is_out_of_ram and peak_task_count > 1:
            self._coordinator.reset_retries(trial_number)  # Only an attempt that had the RAM to itself counts.
            self._max_task_count = min(self._max_task_count, peak_task_count // 2)
            message = "Trial %d was killed for lack of RAM. From now on, at most %d run at once."
            logger.warning(message, trial_number, self._max_task_count)
        can_continue = self._coordinator.record_result(trial_number, result)
        if is_out_of_ram and self._coordinator.sweep.trials[trial_number].state == "failed":
            self._max_task_count = math.inf  # That trial does not fit even alone, so the others were not the cause.
        return can_continue

    def _set_resources(self, resources: TrialResources) -> None:
        self.resources = resources
        self.update_slot_count()
        self._coordinator.recorder.record_resources(asdict(resources) | {"slots": self._slot_count})
