"""The overhead of a sweep whose trials do no work: ASHA over 9 epochs, on every core. Also the driver's load."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.stacks import STOCK_VARIANTS, run_searchlab, run_stock
from benchmarks.table import Row, run_benchmark
from searchlab import run_sweep
from searchlab.execution.dispatcher import UNSCALED_WORKER_COUNT
from searchlab.execution.environment import override_environment
from searchlab.execution.trial_runner import REPORT_INTERVAL_SECONDS

SPACE = {
    "trainable": "benchmarks.no_work:NoWork",
    "metric": "loss",
    "mode": "min",
    "epochs": 9,
    "seed": 0,
    "params": {name: {"low": -3.0, "high": 3.0} for name in "xy"},
}
REPORTS_PER_SECOND = 2000


def compute_milliseconds_per_trial(search):
    return 1000 * (search.reports[-1][0] - search.reports[0][0]) / len(search.sweep.trials)


def measure_milliseconds_per_report(epochs_per_result, result_count=1000):
    """Return the CPU time of the driver's process, with Ray's threads, for each epoch that two workers report."""
    samples = []

    def record_sample(sweep):
        if all(trial.epochs and trial.state == "running" for trial in sweep.trials) and sweep.trials:
            samples.append((time.process_time(), sum(trial.epochs for trial in sweep.trials)))

    space = SPACE | {
        "trainable": f"{Path(__file__).with_name('batches.py')}:FixedBatches",
        "trials": 2,
        "epochs": epochs_per_result * result_count,
        "asha": False,
        "params": {"x": SPACE["params"]["x"], "size": epochs_per_result},
    }
    with TemporaryDirectory() as home, override_environment({"SEARCHLAB_HOME": home, "MLFLOW_TRACKING_URI": ""}):
        run_sweep(space, address="local", progress=record_sample)
    (first_seconds, first_count), *_, (last_seconds, last_count) = samples
    return 1000 * (last_seconds - first_seconds) / (last_count - first_count)


def measure_driver():
    """The dispatcher limits the results a second, so the rate of reports on a large cluster sets the batch size."""
    batch_size = round(REPORTS_PER_SECOND * REPORT_INTERVAL_SECONDS / UNSCALED_WORKER_COUNT)
    for size, case in [(batch_size, f"at {REPORTS_PER_SECOND:,} a second"), (1, "that travels alone")]:
        yield Row(f"The driver's CPU time for a report {case}", measure_milliseconds_per_report(size), "ms")


def measure_overhead(trials):
    yield from measure_driver()
    if not trials:
        return
    space = SPACE | {"trials": trials}
    ours = run_searchlab(space)
    large = run_searchlab(space | {"trials": 10 * trials})
    for name in STOCK_VARIANTS:
        stock = run_stock(name, space)
        yield Row(f"{trials} trials that do no work", ours.seconds, "s", name, stock.seconds)
        yield Row("To their first result", ours.reports[0][0], "s", name, stock.reports[0][0])
    description = f"A trial on warm workers, in a sweep of {10 * trials}"
    yield Row(
        description,
        compute_milliseconds_per_trial(large),
        "ms",
        f"in a sweep of {trials}",
        compute_milliseconds_per_trial(ours),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="0 measures only the driver.")
    run_benchmark(parser, measure_overhead)
