"""Searches that use none of searchlab's scheduling. Each returns the loss of every epoch that it trained."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Protocol

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from benchmarks.search_replay import METRIC, WORKER_COUNT
from benchmarks.search_tasks import Params, ReplayTask

TOP_K_SCREENING_EPOCHS = 2
TOP_K_SCREENING_FRACTION = 0.7


class Tuner(Protocol):
    def suggest_params(self) -> Params: ...

    def start_trial(self, params: Params) -> Any:
        """Return a trial with `params`, which in a tabular task differ from the last suggestion."""

    def report_loss(self, trial: Any, epoch: int, loss: float) -> bool:
        """Return whether `trial` continues."""


class StockAshaPruner:
    """Ray's ASHAScheduler at its defaults: grace 1, reduction 4, and a trial that reports NaN is never stopped."""

    def __init__(self, epochs: int) -> None:
        self._rungs = [4**power for power in range(epochs.bit_length()) if 4**power < epochs]
        self._losses_by_rung: dict[int, list[float]] = defaultdict(list)

    def should_stop(self, epoch: int, loss: float) -> bool:
        if epoch not in self._rungs or math.isnan(loss):
            return False
        rung_losses = self._losses_by_rung[epoch]
        is_below_cutoff = bool(rung_losses and loss > np.percentile(rung_losses, 25))
        rung_losses.append(loss)
        return is_below_cutoff


class StockTuner:
    """OptunaSearch reports a trial's last value as COMPLETE, and leaves a NaN trial RUNNING."""

    def __init__(self, task: ReplayTask, seed: int) -> None:
        self._task = task
        self._pruner = StockAshaPruner(task.epochs)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def suggest_params(self) -> Params:
        trial = self._study.ask(self._task.distributions)
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # TPE ignores it.
        return trial.params

    def start_trial(self, params: Params) -> optuna.Trial:
        self._study.enqueue_trial(params)
        return self._study.ask(self._task.distributions)

    def report_loss(self, trial: optuna.Trial, epoch: int, loss: float) -> bool:
        if epoch < self._task.epochs and not self._pruner.should_stop(epoch, loss):
            return True
        if not math.isnan(loss):
            self._study.tell(trial, loss)
        return False


class CqrTuner:
    """Syne Tune's ASHA-CQR at its defaults. It needs the packages syne-tune and xgboost."""

    def __init__(self, task: ReplayTask, seed: int) -> None:
        from syne_tune.optimizer.baselines import ASHACQR

        config_space = {name: self._convert_distribution(value) for name, value in task.distributions.items()}
        self._scheduler = ASHACQR(config_space, METRIC, "epoch", task.epochs, random_seed=seed)
        self._trial_count = 0

    @staticmethod
    def _convert_distribution(distribution: BaseDistribution) -> Any:
        from syne_tune import config_space

        if isinstance(distribution, CategoricalDistribution):
            return config_space.choice(list(distribution.choices))
        if isinstance(distribution, IntDistribution):
            create_domain = config_space.lograndint if distribution.log else config_space.randint
        else:
            create_domain = config_space.loguniform if distribution.log else config_space.uniform
        return create_domain(distribution.low, distribution.high)

    def suggest_params(self) -> Params:
        return self._scheduler.suggest().config

    def start_trial(self, params: Params) -> Any:
        from syne_tune.backend.trial_status import Trial

        self._trial_count += 1
        trial = Trial(self._trial_count, params, datetime.now())
        self._scheduler.on_trial_add(trial)
        return trial

    def report_loss(self, trial: Any, epoch: int, loss: float) -> bool:
        if math.isnan(loss):  # Its model cannot fit NaN.
            return False
        return self._scheduler.on_trial_result(trial, {METRIC: loss, "epoch": epoch}) == "CONTINUE"


@dataclass
class RunningTrial:
    trial: Any
    curve: list[float]
    epoch: int = 0


def replay_tuner(task: ReplayTask, tuner: Tuner, budget: int, trials: int | None = None) -> list[float]:
    used_rows: set[int] = set()
    queue: deque[RunningTrial] = deque()
    losses: list[float] = []
    remaining_trials = min(trials or budget, task.configuration_count)
    while len(losses) < budget and (queue or remaining_trials):
        while len(queue) < WORKER_COUNT and remaining_trials:
            params = task.find_nearest(tuner.suggest_params(), used_rows)
            queue.append(RunningTrial(tuner.start_trial(params), task.get_curve(params, used_rows).tolist()))
            remaining_trials -= 1
        running = queue.popleft()
        losses.append(running.curve[running.epoch])
        running.epoch += 1
        if tuner.report_loss(running.trial, running.epoch, losses[-1]):
            queue.append(running)
    return losses


def replay_top_k(task: ReplayTask, seed: int, budget: int, trials: int | None = None) -> list[float]:
    """Train random configurations briefly, then continue the best to the end, one after another."""
    count = int(budget * TOP_K_SCREENING_FRACTION / TOP_K_SCREENING_EPOCHS)
    curves = np.array(
        list(islice(iter_random_curves(task, seed), min(count, trials or count, task.configuration_count)))
    )
    screened = curves[:, :TOP_K_SCREENING_EPOCHS]
    continued = curves[screened.min(axis=1).argsort(), TOP_K_SCREENING_EPOCHS:]  # NaN sorts last.
    return [*screened.flat, *continued[np.isfinite(continued)]][:budget]


def iter_random_curves(task: ReplayTask, seed: int) -> Iterator[np.ndarray]:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    used_rows: set[int] = set()
    while True:
        yield task.get_curve(task.find_nearest(study.ask(task.distributions).params, used_rows), used_rows)
