"""The parts of `benchmarks.gpu` that time SAHC. Each prepares, and then calls `wait_for_gpu` to have it alone."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks import cholec80_sized
from benchmarks.gpu_checks import RECIPE
from benchmarks.gpu_workload import Result, Workload, build_random_data, create_graphed_trial
from benchmarks.plain_trial import PlainTrial
from searchlab.store import Store
from searchlab.trainable import Context
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.config import Config

SWEEP_EPOCHS = 50
COMPILE_WARM_UP_EPOCHS = 3
"""For each length, `reduce-overhead` runs once eagerly and captures on the second call."""

create_tuned_trial = partial(create_graphed_trial, Sahc)


def measure_epoch_rate(trials: Sequence[Any], seconds: float) -> float:
    """Return the epochs an hour of `trials` together, over at least `seconds`. `step` waits for the device."""
    start_time = time.monotonic()
    epoch_count = 0
    while not epoch_count or time.monotonic() - start_time < seconds:
        if len(trials) > 1:
            for trial in trials:
                trial.enqueue_epoch()
        for trial in trials:
            trial.step()
        epoch_count += len(trials)
    return 3600 * epoch_count / (time.monotonic() - start_time)


def start_trial(create_trial: Any, config: Config, context: Context) -> Any:
    trial = create_trial(config, context)
    trial.step()
    return trial


def time_epochs(workload: Workload, wait_for_gpu: Callable[[], object]) -> Iterator[Result]:
    context = Context(build_random_data(workload), workload.device)
    wait_for_gpu()
    rates = {}
    for name, create_trial in {"plain": PlainTrial, "tuned": create_tuned_trial}.items():
        for label in ("first", "second"):
            trial = None  # frees the previous trial's stream
            start_time = time.monotonic()
            trial = start_trial(create_trial, Config(), context)
            yield Result(f"The {label} {name} trial: seconds to the end of epoch 1", time.monotonic() - start_time)
        rates[name] = measure_epoch_rate([trial], workload.timed_seconds)
        yield Result(f"One {name} trial: epochs an hour", rates[name])
    yield _compare_rates("One tuned trial over the plain one", rates["tuned"] / rates["plain"], 15, workload)


def time_full_gpu(workload: Workload, wait_for_gpu: Callable[[], object]) -> Iterator[Result]:
    """A sweep packs processes, each with a stream per fold. `confirm` has one process, with a stream per trial."""
    context = Context(build_random_data(workload), workload.device)
    count = workload.process_count
    with TrialProcesses(create_tuned_trial, workload) as processes:
        wait_for_gpu()
        plain_rate = measure_epoch_rate([start_trial(PlainTrial, Config(), context)], workload.timed_seconds)
        for label, config in {"with the recipe": Config(**RECIPE), "with defaults": Config()}.items():
            trials = [start_trial(create_tuned_trial, config, replace(context, seed=seed)) for seed in range(count)]
            single_rate = measure_epoch_rate(trials[:1], workload.timed_seconds / 2)
            stream_rate = measure_epoch_rate(trials, workload.timed_seconds / 2)
            yield Result(f"{count} streams {label}: epochs an hour", stream_rate)
            yield Result(f"{count} streams {label}, over one stream", stream_rate / single_rate)
            del trials
        rates = [stream_rate]
        for stream_count in (1, 2 if workload.is_small else 5):
            rates.append(processes.measure_rate(count, stream_count))
            yield Result(f"{count} processes of {stream_count} streams: epochs an hour", rates[-1])
    yield _compare_rates("The full GPU at its best, over one plain trial", max(rates) / plain_rate, 50, workload)


def time_compiled(workload: Workload, wait_for_gpu: Callable[[], object]) -> Iterator[Result]:
    """Inductor needs a C++ compiler and minutes on the CPU, so there only Dynamo runs."""
    context = Context(build_random_data(workload), workload.device)
    config = Config(scales=0) if workload.is_small else Config()
    options: Any = {"backend": "eager"} if workload.device == "cpu" else {"mode": "reduce-overhead"}
    start_time = time.monotonic()
    compiled = PlainTrial(config, context)
    compiled.model.compile(dynamic=True, **options)
    for _ in range(COMPILE_WARM_UP_EPOCHS):
        compiled.step()
    yield Result("torch.compile: seconds to compile and warm up", time.monotonic() - start_time)
    wait_for_gpu()
    compiled_rate = measure_epoch_rate([compiled], workload.timed_seconds)
    yield Result("torch.compile: epochs an hour", compiled_rate)
    tuned_rate = measure_epoch_rate([start_trial(create_tuned_trial, config, context)], workload.timed_seconds)
    yield _compare_rates("One tuned trial over torch.compile", tuned_rate / compiled_rate, 2, workload)


def time_sweep(workload: Workload, wait_for_gpu: Callable[[], object]) -> Iterator[Result]:
    """The stock stack runs once, at the fraction of a GPU that gives its trials the most epochs an hour."""
    from benchmarks.stacks import SAHC_SPACE, run_searchlab, run_stock
    from searchlab.space.yaml_loader import load_yaml

    space, _ = load_yaml(Path(SAHC_SPACE).read_text(), SAHC_SPACE)
    space |= {"data": "sized"} | ({"trials": 1, "epochs": 1} if workload.is_small else {"epochs": SWEEP_EPOCHS})
    videos = cholec80_sized.generate_videos(0.02 if workload.is_small else 1, workload.feature_count)
    with TemporaryDirectory() as directory:
        store = Store(Path(directory))
        video_count = cholec80_sized.VIDEO_COUNTS["train"] + cholec80_sized.VIDEO_COUNTS["val"]
        store.publish_dataset("sized", cholec80_sized.DESCRIPTION, islice(videos, video_count))
        with TrialProcesses(PlainTrial, workload) as processes:
            wait_for_gpu()
            rates = {}
            for count in (2**exponent for exponent in range(workload.process_count.bit_length())):
                rates[count] = processes.measure_rate(count)
                yield Result(f"Plain trials at 1/{count} of a GPU: epochs an hour", rates[count])
        best_count = max(rates, key=rates.__getitem__)
        resources = {"cpu": 1, "gpu": 0 if workload.device == "cpu" else 1 / best_count}
        stock_space = space | {"trainable": "benchmarks.plain_trial:PlainTrial", "resources": resources}
        seconds = []
        for name, run_sweep in {
            "searchlab": partial(run_searchlab, space),
            f"the stock stack at 1/{best_count} of a GPU": partial(run_stock, "stock stack", stock_space),
        }.items():
            run = run_sweep(store)
            seconds.append(run.seconds)
            yield Result(f"A sweep by {name}: seconds", run.seconds)
            yield Result(f"A sweep by {name}: epochs", len(run.reports))
            yield Result(f"A sweep by {name}: best Jaccard", max(report.value for report in run.reports))
    yield _compare_rates("The whole sweep over the stock stack's", seconds[1] / seconds[0], 10, workload)


class TrialProcesses(ProcessPoolExecutor):
    """Processes that start at once, and use the GPU only in `measure_rate`."""

    def __init__(self, create_trial: Any, workload: Workload) -> None:
        spawn = multiprocessing.get_context("spawn")
        barrier = spawn.Barrier(workload.process_count)
        super().__init__(workload.process_count, spawn, _prepare_process, (create_trial, workload, barrier))
        self._process_count = workload.process_count
        self.measure_rate(0)

    def measure_rate(self, process_count: int, stream_count: int = 1) -> float:
        """Return the epochs an hour of `process_count` processes together, each with `stream_count` trials."""
        idle_count = self._process_count - process_count
        return sum(self.map(_measure_in_process, [stream_count] * process_count + [0] * idle_count))


_process_state: dict[str, Any] = {}


def _prepare_process(create_trial: Any, workload: Workload, barrier: Any) -> None:
    torch.set_num_threads(1)
    context = Context(build_random_data(workload), workload.device)
    start = partial(start_trial, create_trial, Config(), context)
    _process_state.update(start_trial=start, seconds=workload.timed_seconds, barrier=barrier, trials=[])


def _measure_in_process(trial_count: int) -> float:
    """The barrier also gives each process exactly one of these calls."""
    trials = _process_state["trials"]
    try:
        trials += [_process_state["start_trial"]() for _ in range(trial_count - len(trials))]
    finally:
        _process_state["barrier"].wait()
    return measure_epoch_rate(trials[:trial_count], _process_state["seconds"]) if trial_count else 0.0


def _compare_rates(label: str, ratio: float, target: float, workload: Workload) -> Result:
    return Result(label, ratio, None if workload.is_small else target)
