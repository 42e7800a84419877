"""The fraction of a sweep that workers spend outside `step`, for a SAHC search at Cholec80's size."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import cholec80_sized
from benchmarks.stacks import SAHC_SPACE, run_searchlab
from benchmarks.table import Row, run_benchmark
from searchlab.space.document import SpaceDocument
from searchlab.store import Store


def measure_utilisation(trials, epochs):
    space = SpaceDocument.read(SAHC_SPACE).content | {"data": "sized", "trials": trials, "epochs": epochs}
    with TemporaryDirectory() as directory:
        store = Store(Path(directory))
        cholec80_sized.publish_dataset(store, "sized")
        search = run_searchlab(space, store)
    sweep = search.sweep
    slots = sweep.resources["slots"]
    step_seconds = sum(trial.seconds for trial in sweep.trials)
    # A worker counts as active from the sweep's first trial until no trial is left for it.
    last_end_times = sorted(trial.ended for trial in sweep.trials)[-slots:]
    active_seconds = sum(ended - sweep.trials[0].started for ended in last_end_times)
    description = f"{trials} trials of {epochs} epochs at Cholec80's size (synthetic)"
    yield Row(f"Workers' time, {description}", active_seconds, "s", "their time in `step`", step_seconds)
    yield Row("The same, from the command's start to its exit", slots * search.seconds, "s", "in `step`", step_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--epochs", type=int, default=16)
    run_benchmark(parser, measure_utilisation)
