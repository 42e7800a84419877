"""How far MLflow is behind the journal, sampled during a sweep of trials that do no work, in a new workspace."""

import argparse
import bisect
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.orchestration import SPACE
from benchmarks.stacks import run_searchlab
from benchmarks.table import Row, run_benchmark

SAMPLE_INTERVAL_SECONDS = 0.25
COUNT_QUERY = (
    "SELECT (SELECT count(*) FROM metrics WHERE key = 'loss'), "
    "(SELECT count(*) FROM tags WHERE key = 'outcome' AND value IN ('completed', 'stopped'))"
)


@dataclass(frozen=True)
class Sample:
    time: float
    epoch_count: int
    ended_count: int
    mirror_cpu_seconds: float


def find_mirror() -> psutil.Process | None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "searchlab.tracking.process" in process.cmdline():
                return process
    return None


def sample_mirror(mirror: psutil.Process) -> list[Sample]:
    """Sample until the mirror exits."""
    path = Path(mirror.cmdline()[-1]).parents[1] / "mlflow.db"
    samples = []
    while True:
        time.sleep(SAMPLE_INTERVAL_SECONDS)
        counts = (0, 0)  # until the database has its tables
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
            counts = database.execute(COUNT_QUERY).fetchone()
        try:
            samples.append(Sample(time.time(), *counts, sum(mirror.cpu_times()[:2])))
        except psutil.NoSuchProcess:
            return samples


def compute_lag(event_times: list[float], mirrored_count: int, now: float) -> float:
    """Return the age of the oldest event that MLflow lacks. `event_times` is sorted."""
    return now - event_times[mirrored_count] if mirrored_count < bisect.bisect(event_times, now) else 0.0


def measure_lag(trials: int):
    with ThreadPoolExecutor() as executor:
        search = executor.submit(run_searchlab, SPACE | {"trials": trials})
        while not (mirror := find_mirror()) and not search.done():
            time.sleep(SAMPLE_INTERVAL_SECONDS)
        samples = sample_mirror(mirror) if mirror else []
        sweep = search.result().sweep
    epoch_times = sorted(epoch.time for trial in sweep.trials for epoch in trial.history)
    end_times = sorted(trial.ended for trial in sweep.trials)
    lags = {
        sample: max(
            compute_lag(epoch_times, sample.epoch_count, sample.time),
            compute_lag(end_times, sample.ended_count, sample.time),
        )
        for sample in samples
    }
    started = [sample for sample in lags if sample.epoch_count] or samples[-1:]
    trial_cpu_seconds = (samples[-1].mirror_cpu_seconds - started[0].mirror_cpu_seconds) / trials
    yield Row(f"MLflow's longest lag behind {trials} trials that do no work", max(lags.values()), "s")
    yield Row("The same, after its first epoch has arrived", max(map(lags.get, started)), "s")
    yield Row("The mirror's CPU time until then", started[0].mirror_cpu_seconds, "s")
    yield Row("Its CPU time from then on, for each trial", 1000 * trial_cpu_seconds, "ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3000)
    run_benchmark(parser, measure_lag)
