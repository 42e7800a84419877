"""The driver's CPU time for a decision: which trial a free worker takes, and whether a trial at a rung continues."""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from threadpoolctl import threadpool_limits

from benchmarks.search_replay import replay_sweep
from benchmarks.search_tasks import Params, ReplayTask
from benchmarks.table import Row, run_benchmark
from searchlab.study.scheduler import Scheduler

MEASURED_TRIALS = 100


class CostTask(ReplayTask):
    name = "cost"
    epochs = 30

    def __init__(self) -> None:
        self.distributions = {
            "kernel": CategoricalDistribution([3, 5, 7, 9, 11]),
            "fusion": CategoricalDistribution(["avg", "max", "conv"]),
            "scales": IntDistribution(1, 3),
            "beta": FloatDistribution(0, 2),
            "dropout": FloatDistribution(0, 0.7),
            "lr": FloatDistribution(1e-4, 1e-2, log=True),
        }

    def get_curve(self, params: Params, used_rows: set[int]) -> np.ndarray:
        noise = np.random.default_rng(int(1e9 * params["beta"])).normal(0, 0.1)
        return noise + params["dropout"] + 1 / np.arange(1, self.epochs + 1)


def record_cpu_times(method: Callable[..., Any], timings: list[float], trial_count: int) -> Callable[..., Any]:
    """Time the calls during the last MEASURED_TRIALS starts of a sweep of `trial_count` trials."""

    def call_method(scheduler: Scheduler, *arguments: Any, **options: Any) -> Any:
        is_measured = 0 < trial_count - len(scheduler._sweep.trials) <= MEASURED_TRIALS
        start_time = time.process_time()
        result = method(scheduler, *arguments, **options)
        if is_measured:
            timings.append(1e3 * (time.process_time() - start_time))
        return result

    return call_method


def measure_costs(trial_count: int) -> Iterator[Row]:
    selections: list[float] = []
    rungs: list[float] = []
    with (
        patch.object(Scheduler, "select_trial", record_cpu_times(Scheduler.select_trial, selections, trial_count)),
        patch.object(Scheduler, "handle_rung", record_cpu_times(Scheduler.handle_rung, rungs, trial_count)),
    ):
        replay_sweep(CostTask(), {"trials": trial_count})
    for name, timings in {"Choosing a worker's trial": selections, "A decision at a rung": rungs}.items():
        yield Row(f"{name} at {trial_count:,} trials, median", float(np.median(timings)), "ms")
        yield Row(f"{name} at {trial_count:,} trials, maximum", max(timings), "ms")


if __name__ == "__main__":
    with threadpool_limits(1):  # as in a sweep's driver
        run_benchmark(argparse.ArgumentParser(description=__doc__), lambda: [*measure_costs(200), *measure_costs(2000)])
