"""Run a built-in trainable's trials in the driver's process, each on a CUDA stream of the machine's one GPU."""

from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING

from searchlab.cpus import count_cpus
from searchlab.errors import Failure
from searchlab.execution.dispatcher import TaskDispatcher, WorkerAction
from searchlab.execution.ray import is_local_address
from searchlab.execution.resources import NodeResources, TrialResources, count_local_gpus
from searchlab.execution.trial_runner import TrialRunner
from searchlab.execution.worker_config import WorkerConfig
from searchlab.study.messages import StepResult
from searchlab.trainable.protocol import SupportsOverlap

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

MAX_TRIALS = 8


class SharedProcessError(Failure):
    """A trial failed, possibly because of the others. Its failure is not recorded, so the sweep can resume on Ray."""


def can_share_process(sweep: "Sweep", address: str | None) -> bool:
    """A trial with folds already uses several streams, and needs a CPU of its own to feed them."""
    space = sweep.space
    if not sweep.source.is_built_in or sweep.fold_count or space.trial_timeout or space.resources.gpu != "auto":
        return False
    can_overlap = isinstance(sweep.source.load_spec().cls, SupportsOverlap)
    return can_overlap and is_local_address(address) and count_local_gpus() == 1


class _OverlappingRunner(TrialRunner):
    reports_every_epoch = True  # so that no trial waits for another's second epoch

    def enqueue_epoch(self) -> StepResult:
        return self._collect_result(lambda _: self._trainable.enqueue_epoch(), StepResult())


class StreamExecutor:
    """While it collects one trial's epoch, each of the others has an epoch queued on the GPU."""

    def __init__(self, temp_directory: Path) -> None:
        self._temp_directory = temp_directory
        self._runners: deque[tuple[int, _OverlappingRunner]] = deque()
        """Each with its trial's number, in the order in which their epochs were queued."""

    def request_node(self, resources: TrialResources) -> bool:
        return False

    def list_node_resources(self) -> list[NodeResources]:
        return [{"CPU": count_cpus(), "GPU": 1}]

    def start(self, config: WorkerConfig, dispatcher: TaskDispatcher) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._spec = config.source.load_spec()

    def count_slots(self, resources: TrialResources) -> int:
        return MAX_TRIALS

    def step(self) -> None:
        task = self._dispatcher.get_next_task()
        if task:
            runner = _OverlappingRunner(self._config, self._spec, self._temp_directory)
            runner.set_task(task)
            self._dispatcher.handle_start(task.number)
            self._collect_epoch(task.number, runner)
        elif self._runners:
            self._collect_epoch(*self._runners.popleft())

    def kill_task(self, trial_number: int) -> None:
        self._runners = deque(entry for entry in self._runners if entry[0] != trial_number)

    def _collect_epoch(self, trial_number: int, runner: _OverlappingRunner) -> None:
        action = self._dispatcher.handle_result(trial_number, self._check_result(runner.run_step()))
        if action is WorkerAction.SAVE:
            self._dispatcher.handle_result(trial_number, self._check_result(runner.save_checkpoint()))
        elif action is WorkerAction.CONTINUE:
            self._check_result(runner.enqueue_epoch())
            self._runners.append((trial_number, runner))

    def _check_result(self, result: StepResult) -> StepResult:
        if result.failure:
            self._runners.clear()
            raise SharedProcessError(result.failure.message.strip().rpartition("\n")[2])
        result.gpu_share = 0.0  # It is the whole process's, and would only make the trials save and restart.
        return result
