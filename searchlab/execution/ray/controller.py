"""A TuneController with short paths for tasks and results, whose cost in the driver limits the size of a cluster."""

import time
from functools import partial
from types import SimpleNamespace
from typing import Any

import ray
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import TrialScheduler

from searchlab.execution.ray.worker import Worker

MAX_STEP_SECONDS = 0.02
"""How long other events, such as a worker's start, wait behind a series of results."""


class DirectController(TuneController):
    """Sends a worker only its trial's `config["task"]`, and passes the dict from its `step` straight to the scheduler.

    Tune keeps no metrics and no history. Its own step handles one event, in time that is linear in the worker count.
    """

    def __init__(self, worker_class: type[Worker], **options: Any) -> None:
        super().__init__(**options)
        # Tune's own class cache gives actors a runtime environment. That sends the driver's AWS keys to every node,
        # and prevents the use of the worker processes that Ray has already started.
        actor_class = ray.remote(worker_class)
        self._class_cache = SimpleNamespace(get=lambda trainable_class: actor_class)
        add_actor = self._actor_manager.add_actor
        self._actor_manager.add_actor = lambda kwargs, **request: add_actor(
            kwargs={"task": kwargs["config"]["task"]}, **request
        )

    def step(self) -> None:
        """After a result that lets its trial continue, handle the following ones until any other event occurs."""
        self._has_continued = False
        super().step()
        events = self._actor_manager._actor_task_events
        deadline = time.monotonic() + MAX_STEP_SECONDS
        while self._has_continued and (timeout := deadline - time.monotonic()) > 0:
            futures = list(events.get_futures())
            ready, _ = ray.wait(futures, num_returns=len(futures), timeout=0)
            for future in ready or ray.wait(futures, timeout=timeout)[0]:
                self._has_continued = False
                events.resolve_future(future)
                if not self._has_continued:
                    return

    def _schedule_trial_reset(self, trial: TuneTrial, new_config: dict[str, Any], new_experiment_tag: str) -> None:
        self._resetting_trials.add(trial)
        self._schedule_trial_task(
            trial, "set_task", (new_config["task"],), on_result=self._on_trial_reset, on_error=self._trial_task_failure
        )

    def _schedule_trial_train(self, trial: TuneTrial) -> None:
        actor = self._trial_to_actor[trial]
        self._actor_manager.clear_actor_task_futures(actor)  # Tune would keep each result until the trial ends.
        self._actor_manager.schedule_actor_task(
            actor,
            "step",
            on_result=partial(self._handle_result, trial),
            on_error=lambda _, exception: self._trial_task_failure(trial, exception),
        )

    def _handle_result(self, trial: TuneTrial, actor: Any, result: dict[str, Any]) -> None:
        decision = self._scheduler_alg.on_trial_result(self, trial, result)
        self._execute_action(trial, decision)
        self._has_continued = decision == TrialScheduler.CONTINUE
