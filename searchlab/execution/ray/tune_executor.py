"""The Executor that runs tasks as Ray Tune trials."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Experiment
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import SearchAlgorithm

from searchlab.errors import UserError
from searchlab.execution.dispatcher import TaskDispatcher, WorkerAction
from searchlab.execution.isolation.template_client import EXIT_TIMEOUT_SECONDS
from searchlab.execution.ray.autoscaler import NodeRequests, fetch_autoscaler_status
from searchlab.execution.ray.cluster import list_live_nodes
from searchlab.execution.ray.controller import DirectController
from searchlab.execution.ray.node_admission import NodeAdmission
from searchlab.execution.ray.worker import Worker
from searchlab.execution.resources import NodeResources, TrialResources
from searchlab.execution.worker_config import WorkerConfig
from searchlab.study.messages import StepResult, TrialFailure

MAX_PENDING_TRIALS = 10_000
"""Disables Tune's limit: the dispatcher's slot count applies instead."""
RAY_OOM_MESSAGE = "killed due to the node running low on memory"

logger = logging.getLogger("searchlab")


class TuneExecutor:
    """Each task is one Tune trial, so a sweep's trial that is retried or resumed becomes a new Tune trial."""

    def __init__(self, temp_directory: str, *, is_local: bool) -> None:
        self._temp_directory = temp_directory
        self._is_local = is_local
        self._trial_numbers: dict[TuneTrial, int] = {}
        """The Tune trials whose tasks have not ended."""
        self._callback_error: Exception | None = None
        """Raised by `step`, because Tune would wrap an exception from a callback in its own type."""
        self._draining_ids: set[str] = set()
        self._node_requests = NodeRequests() if not is_local and fetch_autoscaler_status() else None

    def request_node(self, resources: TrialResources) -> bool:
        return self._node_requests is not None and self._node_requests.wait_for_node(resources)

    def list_node_resources(self) -> list[NodeResources]:
        return [{} if node.is_draining else node.resources for node in list_live_nodes()]

    def start(self, config: WorkerConfig, dispatcher: TaskDispatcher) -> None:
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        self._dispatcher = dispatcher
        self._admission = NodeAdmission(config, dispatcher.resources, is_local=self._is_local)
        worker_class = type("SweepWorker", (Worker,), {"worker_config": config})
        self._experiment = Experiment("sweep", tune.Trainable, storage_path=self._temp_directory)
        self._controller = _Controller(
            worker_class=worker_class,
            search_alg=_SearchAlgorithm(self._create_next_trial),
            scheduler=_Scheduler(self),
            callbacks=[_StartCallback(self)],
            storage=self._experiment.storage,
            reuse_actors=True,
        )
        self._controller.update_max_pending_trials(MAX_PENDING_TRIALS)

    def count_slots(self, resources: TrialResources) -> int:
        nodes = list_live_nodes()
        for node in nodes:
            if node.is_draining and node.id not in self._draining_ids:
                self._draining_ids.add(node.id)
                if resources.count_slots(node.resources):
                    logger.warning("%s is draining. Any trial on it saves after its epoch, and moves.", node)
        if self._node_requests:
            self._node_requests.update_requests(resources, self._dispatcher.count_runnable_tasks(), nodes)
        return self._admission.count_slots(resources, nodes)

    def step(self) -> None:
        self._controller.step()
        if self._callback_error:
            raise self._callback_error

    def kill_task(self, trial_number: int) -> None:
        trial = next(trial for trial, number in self._trial_numbers.items() if number == trial_number)
        del self._trial_numbers[trial]
        ray.kill(_get_actor(trial))

    def _create_next_trial(self) -> TuneTrial | None:
        task = self._dispatcher.get_next_task()
        if not task:
            return None
        trial = TuneTrial(
            self._experiment.run_identifier,
            config={"task": task},
            storage=self._experiment.storage,
            placement_group_factory=_get_placement_group_factory(self._dispatcher.resources),
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        self._trial_numbers[trial] = task.number
        return trial

    def handle_start(self, trial: TuneTrial) -> None:
        self._dispatcher.handle_start(self._trial_numbers[trial])

    def handle_result(self, trial: TuneTrial, result: StepResult, node_id: str) -> str:
        """Return Tune's scheduling decision."""
        if trial not in self._trial_numbers:  # It timed out, and its worker is being killed.
            return TrialScheduler.CONTINUE
        try:
            if not self._admission.admit_node(node_id):  # The node died or began to drain before its check.
                ray.kill(_get_actor(trial))  # Tune will report the worker's death.
                return TrialScheduler.CONTINUE
            if node_id in self._draining_ids:
                trial.temporary_state.is_evicted = True
                self._dispatcher.evict_task(self._trial_numbers[trial])
            action = self._dispatcher.handle_result(self._trial_numbers[trial], result)
        except Exception as error:
            self._callback_error = error
            return TrialScheduler.NOOP
        if action is WorkerAction.SAVE:
            _get_actor(trial).request_save.remote()
        if action is not WorkerAction.RELEASE:
            return TrialScheduler.CONTINUE
        del self._trial_numbers[trial]
        if self._dispatcher.is_ending:  # A stopped trial may have files to flush.
            ray.wait([_get_actor(trial).end_task.remote()], timeout=EXIT_TIMEOUT_SECONDS)
        return TrialScheduler.STOP

    def handle_error(self, trial: TuneTrial) -> None:
        if trial not in self._trial_numbers:
            return
        try:
            if not self._dispatcher.is_suspending:
                self._admission.admit_live_nodes()  # A node that cannot run searchlab must not use up the retries.
        except UserError as error:
            self._callback_error = error
        cause = str(trial.temporary_state.failure).strip()
        if RAY_OOM_MESSAGE in cause:  # The rest of that message lists the machine's other processes.
            failure = TrialFailure("ram", "Ray killed its worker, because the machine ran out of RAM.")
        else:
            failure = TrialFailure("lost", f"{cause}\nIts worker died, or its node left the cluster.")
        self._dispatcher.handle_worker_death(self._trial_numbers.pop(trial), failure)


@functools.cache
def _get_placement_group_factory(resources: TrialResources) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": resources.cpu, "GPU": resources.gpu}])


def _get_actor(trial: TuneTrial) -> Any:
    return trial.temporary_state.ray_actor


def handle_task_error(default_handler: Callable[..., None], tracked_actor_task: Any, exception: Exception) -> None:
    """Present a kill by Ray's memory monitor as the actor's death. Tune does not expect that error, and would raise."""
    if isinstance(exception, ray.exceptions.OutOfMemoryError):
        exception = ray.exceptions.RayActorError(error_msg=str(exception))
    default_handler(tracked_actor_task, exception)


class _Controller(DirectController):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        manager = self._actor_manager
        manager._actor_task_failed = functools.partial(handle_task_error, manager._actor_task_failed)

    def checkpoint(self, force: bool = False, wait: bool = False) -> None:
        """Write no experiment snapshot: the journal is the only state."""

    def _process_trial_failure(self, trial: TuneTrial, exception: Exception) -> None:
        trial.temporary_state.failure = exception  # The scheduler does not receive it.
        super()._process_trial_failure(trial, exception)

    def _maybe_cache_trial_actor(self, trial: TuneTrial) -> bool:
        """Do not reuse a worker on a draining node."""
        return not hasattr(trial.temporary_state, "is_evicted") and super()._maybe_cache_trial_actor(trial)

    def _update_trial_queue(self, blocking: bool = False, timeout: int = 0) -> bool:
        return bool(super()._update_trial_queue(blocking=False))

    def is_finished(self) -> bool:
        return False


class _SearchAlgorithm(SearchAlgorithm):
    def __init__(self, create_trial: Callable[[], TuneTrial | None]) -> None:
        self._create_trial = create_trial

    def next_trial(self) -> TuneTrial | None:
        return self._create_trial()


class _Scheduler(FIFOScheduler):
    def __init__(self, executor: TuneExecutor) -> None:
        super().__init__()
        self._executor = executor
        self._newest_trial: TuneTrial | None = None

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._newest_trial = trial

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        """Return the newest trial. Tune would give a freed worker to the oldest, and cancel the one starting for it."""
        trial = self._newest_trial
        self._newest_trial = None
        return trial

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        return self._executor.handle_result(trial, result["step_result"], result["node_id"])

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._executor.handle_error(trial)


class _StartCallback(tune.Callback):
    def __init__(self, executor: TuneExecutor) -> None:
        self._executor = executor

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._executor.handle_start(trial)
