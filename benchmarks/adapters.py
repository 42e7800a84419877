"""What a trial costs as a function or a command, beyond a class and beyond the command's own run.

The first row compares whole sweeps. In the others, trials run in their own processes but without Ray and the driver,
and the kinds take turns. Elapsed times are medians, and CPU times are means.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.orchestration import SPACE, compute_milliseconds_per_trial
from benchmarks.stacks import run_searchlab
from benchmarks.table import Row, run_benchmark
from searchlab import check_space
from searchlab.execution.isolation.trial_worker import TrialWorker
from searchlab.execution.worker_config import WorkerConfig
from searchlab.study.messages import TrialTask
from searchlab.study.storage import Storage

EPOCHS = 9
CODE = f"""\
from dataclasses import dataclass

import torch


class Net:
    @dataclass
    class Config:
        x: float = 0.0

    def __init__(self, config, context):
        self.epoch = 0

    def step(self):
        self.epoch += 1
        return {{"loss": 1 / self.epoch}}


def train(x: float = 0.0):
    for epoch in range(1, {EPOCHS + 1}):
        yield {{"loss": 1 / epoch}}
"""
SCRIPT = f"import argparse\nfor epoch in range(1, {EPOCHS + 1}):\n    print(f'loss={{1 / epoch}}')\n"
COMMAND = [sys.executable, "script.py"]
CODE_KEYS = {
    "class": {"trainable": "train.py:Net"},
    "function": {"trainable": "train.py:train"},
    "command": {"command": COMMAND},
}


def start_worker(keys):
    source = check_space(keys | {"metric": "loss", "mode": "min", "epochs": EPOCHS}).source
    storage = Storage(str(Path("checkpoints").absolute()))
    return TrialWorker(WorkerConfig(source, None, storage, ("loss",), -1, EPOCHS, {}, 1, 0))


def run_trial(worker):
    worker.set_task(TrialTask(0, {}, seed=0))
    result = worker.run_step()
    while not result.is_complete:
        assert not result.failure, result.failure.message
        result = worker.run_step()


def get_cpu_seconds(process):
    """Include the children that have ended."""
    return sum(process.cpu_times()[:4])


def find_template(worker):
    """Run a trial, and return the process whose forks run the others."""
    run_trial(worker)
    client = worker._template
    client.wait_until(lambda: client.connection, 60)
    return psutil.Process(client.pid).parent()


def measure_adapters(trials):
    function_cost, class_cost = (
        compute_milliseconds_per_trial(
            run_searchlab(SPACE | {"trainable": f"benchmarks.no_work:{name}", "trials": trials})
        )
        for name in ("train", "NoWork")
    )
    yield Row("A function's trial in a sweep", function_cost, "ms", "a class's", class_cost)
    yield from measure_workers(trials)


def measure_workers(trials):
    with TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        project = Path(directory, "project")
        project.mkdir()
        stack.enter_context(contextlib.chdir(project))
        Path("train.py").write_text(CODE)
        Path("script.py").write_text(SCRIPT)
        workers = {
            kind: stack.enter_context(contextlib.closing(start_worker(keys))) for kind, keys in CODE_KEYS.items()
        }
        actions = {kind: lambda worker=worker: run_trial(worker) for kind, worker in workers.items()}
        actions["alone"] = lambda: subprocess.run(COMMAND, stdout=subprocess.DEVNULL, check=True)
        durations = {kind: [] for kind in actions}
        processes = {kind: find_template(worker) for kind, worker in workers.items()} | {"alone": psutil.Process()}
        start_seconds = {kind: get_cpu_seconds(process) for kind, process in processes.items()}
        start_seconds["alone"] -= time.process_time()
        for _ in range(trials):
            for kind, action in actions.items():
                start_time = time.perf_counter()
                action()
                durations[kind].append(1000 * (time.perf_counter() - start_time))
        start_seconds["alone"] += time.process_time()  # Only this process's children count.
        cpu_times = {kind: 1000 * (get_cpu_seconds(processes[kind]) - start_seconds[kind]) / trials for kind in actions}
    medians = {kind: statistics.median(values) for kind, values in durations.items()}
    for label, costs in {"elapsed": medians, "CPU": cpu_times}.items():
        yield Row(f"A function's trial, {label}", costs["function"], "ms", "a class's", costs["class"])
        yield Row(f"A command's trial, {label}", costs["command"], "ms", "the command alone", costs["alone"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    run_benchmark(parser, measure_adapters)
