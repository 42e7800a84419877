"""Time one search by searchlab or the stock stack: a whole process, from a cold start, with a new MLflow database."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import NamedTuple

from searchlab import open_sweep
from searchlab.store import Store
from searchlab.study.sweep import Sweep

SAHC_SPACE = str(Path(__file__).with_name("sahc_space.yaml"))
STOCK_VARIANTS = {"stock stack": [], "stock stack with reuse_actors": ["--reuse-actors"]}


class Report(NamedTuple):
    """The result of one epoch."""

    seconds: float
    """Since the command started."""
    value: float
    trial: int | str
    epoch: int
    params: dict


@dataclass(frozen=True)
class SearchRun:
    seconds: float
    reports: list[Report]
    """In order of time."""
    sweep: Sweep | None = None


def run_searchlab(space: dict, store: Store | None = None) -> SearchRun:
    with _create_workspace(space, store) as directory:
        start_time, seconds = _time_module(directory, "searchlab", "sweep", "space.yaml", "--name=space")
        sweep = open_sweep(directory / "sweeps" / "space")
        assert sum(trial.succeeded for trial in sweep.trials) == space["trials"] == _count_ended_runs(directory) - 1
    reports = (
        Report(epoch.time - start_time, epoch.metrics[space["metric"]], trial.number, epoch.number, trial.params)
        for trial in sweep.trials
        for epoch in trial.history
    )
    return SearchRun(seconds, sorted(reports), sweep)


def run_stock(name: str, space: dict, store: Store | None = None) -> SearchRun:
    if "start" in space:
        space = space | {"start": _list_initial_params(space)}
    with _create_workspace(space, store) as directory:
        start_time, seconds = _time_module(directory, "benchmarks.stock", *STOCK_VARIANTS[name])
        assert _count_ended_runs(directory) == space["trials"]
        reports = json.loads((directory / "reports.json").read_text())
    return SearchRun(seconds, [Report(timestamp - start_time, *fields) for timestamp, *fields in reports])


def _list_initial_params(space: dict) -> list[dict]:
    """Return the configurations that searchlab runs first: the defaults, and `start` completed with them."""
    defaults = {name.rstrip("_"): value for name, value in asdict(resolve_name(space["trainable"]).Config()).items()}
    names = [name for name, param in space["params"].items() if isinstance(param, dict)]
    return [{name: entry.get(name, defaults[name]) for name in names} for entry in ({}, *space["start"])]


@contextmanager
def _create_workspace(space: dict, store: Store | None) -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        Path(directory, "space.yaml").write_text(json.dumps(space))
        if store:
            Path(directory, "datasets").symlink_to(store.root.resolve())
        yield Path(directory)


def _time_module(directory: Path, module: str, *arguments: str) -> tuple[float, float]:
    """Return the start time and the duration of `python -m MODULE ARGUMENTS`."""
    environment = {
        "SEARCHLAB_HOME": str(directory),
        "MLFLOW_TRACKING_URI": "",
        "RAY_ADDRESS": "local",
        "PYTHONPATH": str(Path(__file__).parent.parent),
    }
    start_time = time.time()
    command = [sys.executable, "-m", module, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=directory, env=os.environ | environment)
    if result.returncode:
        sys.exit(result.stderr[-3000:])
    return start_time, time.time() - start_time


def _count_ended_runs(directory: Path) -> int:
    with closing(sqlite3.connect(directory / "mlflow.db")) as database:
        return database.execute("select count(*) from runs where status != 'RUNNING'").fetchone()[0]
