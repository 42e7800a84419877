"""One sweep on known learning curves: the real coordinator and dispatcher, with simulated workers and time."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from benchmarks.search_tasks import Params, ReplayTask
from searchlab.execution.dispatcher import TaskDispatcher, WorkerAction
from searchlab.execution.gpu_packing import GpuPacker
from searchlab.execution.resources import TrialResources
from searchlab.provenance.source import Source
from searchlab.space.document import SpaceDocument
from searchlab.space.plan import Plan
from searchlab.space.schema import Distribution, Space
from searchlab.space.search_space import SearchSpace
from searchlab.study.coordinator import Coordinator
from searchlab.study.messages import StepResult, TrialTask
from searchlab.study.recorder import StudyRecorder
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import prepare_sweep
from searchlab.study.trial import Epoch, ResumePoint
from searchlab.study.warm_start import WarmStart
from searchlab.trainable.spec import TrainableSpec

WORKER_COUNT = 4
METRIC = "loss"
SPEC = TrainableSpec.from_command("replay", [])
"""Its Config accepts any parameter and has no defaults, so trial 0 is a random configuration."""


class ReplaySearchSpace(SearchSpace):
    """Replaces each configuration with the one that `task` can evaluate, so that the sampler sees the latter."""

    def __init__(self, space: Space, task: ReplayTask) -> None:
        super().__init__(space, SPEC.config_fields)
        self.task = task
        self.used_rows: set[int] = set()

    def build_params(
        self, sample: Callable[[str, Distribution], Any], given: Mapping[str, Any] | None = None
    ) -> Params:
        return self.task.find_nearest(super().build_params(sample, given), self.used_rows)


class SimulatedRecorder(StudyRecorder):
    elapsed = 0.0  # SimulatedExecutor advances it.


class SimulatedWorker:
    """Reports what a TrialRunner would, one epoch at a time. It saves only when told to, in no time."""

    def __init__(self, task: TrialTask, curve: list[float], epoch_seconds: float, *, can_save: bool) -> None:
        self.task = task
        self.curve = curve
        self.epoch_seconds = epoch_seconds
        self.epoch = task.resume.epoch if task.resume else 0
        self._can_save = can_save

    def run_epoch(self, end_time: float) -> StepResult:
        loss = self.curve[self.epoch]
        self.epoch += 1
        if self.epoch <= self.task.recorded_epochs:
            return StepResult()
        epoch = Epoch(self.epoch, {METRIC: loss}, self.epoch_seconds, end_time)
        return StepResult([epoch], is_complete=self.epoch == len(self.curve) and math.isfinite(loss))

    def save_checkpoint(self) -> StepResult:
        resume_point = ResumePoint(f"trial{self.task.number}-resume{self.epoch}", self.epoch)
        return StepResult(resume=resume_point if self._can_save else None)


class SimulatedExecutor:
    def __init__(
        self, search_space: ReplaySearchSpace, recorder: SimulatedRecorder, worker_count: int, *, can_save: bool
    ) -> None:
        self.losses: list[float] = []
        """Of every epoch that was trained, in the order in which they ended."""
        self._search_space = search_space
        self._recorder = recorder
        self._worker_count = worker_count
        self._can_save = can_save
        self._epoch_ends: list[tuple[float, int, SimulatedWorker]] = []
        self._sequence = itertools.count()

    def start(self, config: None, dispatcher: TaskDispatcher) -> None:
        self._dispatcher = dispatcher

    def count_slots(self, resources: TrialResources) -> int:
        return self._worker_count

    def step(self) -> None:
        while task := self._dispatcher.get_next_task():
            self._dispatcher.handle_start(task.number)
            self._start_epoch(self._create_worker(task))
        if not self._epoch_ends:
            return
        self._recorder.elapsed, _, worker = heapq.heappop(self._epoch_ends)
        self.losses.append(worker.curve[worker.epoch])
        action = self._dispatcher.handle_result(worker.task.number, worker.run_epoch(self._recorder.elapsed))
        if action is WorkerAction.SAVE:
            action = self._dispatcher.handle_result(worker.task.number, worker.save_checkpoint())
        if action is WorkerAction.CONTINUE:
            self._start_epoch(worker)

    def _create_worker(self, task: TrialTask) -> SimulatedWorker:
        replay_task = self._search_space.task
        curve = replay_task.get_curve(task.params, self._search_space.used_rows).tolist()
        seconds = replay_task.get_epoch_seconds(task.params)
        return SimulatedWorker(task, curve[: self._search_space.space.epochs], seconds, can_save=self._can_save)

    def _start_epoch(self, worker: SimulatedWorker) -> None:
        end_time = self._recorder.elapsed + worker.epoch_seconds
        heapq.heappush(self._epoch_ends, (end_time, next(self._sequence), worker))


def describe_distribution(distribution: BaseDistribution) -> dict[str, Any]:
    """Return `distribution` as it is written under a space's `params`."""
    if isinstance(distribution, CategoricalDistribution):
        return {"choices": list(distribution.choices)}
    step = None if distribution.log else distribution.step
    return {"low": distribution.low, "high": distribution.high, "log": distribution.log, "step": step}


def replay_sweep(
    task: ReplayTask,
    settings: Mapping[str, Any],
    *,
    directory: Path | None = None,
    warm_start: WarmStart | None = None,
    worker_count: int = WORKER_COUNT,
    can_save: bool = True,
) -> tuple[Sweep, list[float]]:
    """Return the sweep, and the loss of every epoch that this run trained, including repeated ones.

    `settings` are space keys, dotted as for `--set`. With `directory`, the sweep is kept there, or resumed from there.
    """
    params = {name: describe_distribution(distribution) for name, distribution in task.distributions.items()}
    content = {"trainable": SPEC.name, "metric": METRIC, "mode": "min", "epochs": task.epochs, "params": params}
    document = SpaceDocument(task.name, task.name, Path.cwd(), content)
    for key, value in settings.items():
        document.set_value(key, value)
    space = Space.model_validate(content)
    search_space = ReplaySearchSpace(space, task)
    plan = Plan(document, space, Source(__name__, SPEC.name, {}), SPEC, search_space, None)
    with ExitStack() as stack:
        sweep = prepare_sweep(directory or Path(stack.enter_context(TemporaryDirectory())), plan)
        if warm_start:
            warm_start.write_file(sweep.path)
        for trial in sweep.trials:
            task.get_curve(trial.params, search_space.used_rows)
        recorder = stack.enter_context(closing(SimulatedRecorder(sweep, search_space)))
        recorder.elapsed = sweep.elapsed
        coordinator = Coordinator(recorder, can_assess=False, can_save=can_save)
        executor = SimulatedExecutor(search_space, recorder, worker_count, can_save=can_save)
        dispatcher = TaskDispatcher(coordinator, executor, GpuPacker(TrialResources(cpu=1, gpu=0)))
        dispatcher.start_executor(None)
        while not coordinator.is_done:
            dispatcher.process_event()
        recorder.record_run_state(finished=True)
        recorder.commit()
    return sweep, executor.losses
