"""Wall and CPU seconds of each command, as a whole process, through the CLI and the Python API.

On `demo-features` and at Cholec80's size, both synthetic. The baseline is the time that a process takes only to
import the libraries that the command requires. CPU seconds exclude Ray's own processes. It needs 5 GB of
temporary disk.
"""

import argparse
import functools
import hashlib
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import cholec80_sized
from benchmarks.table import Row, run_benchmark
from searchlab.metrics.surgical import CHOLEC80
from searchlab.video.demo import features


class Command(NamedTuple):
    cli: str
    api: str | None = None
    libraries: str = "typer"
    prerequisite: str | None = None


SIZES = {"demo": features, "cholec80": cholec80_sized}
SMALL_SWEEP = {"data": "data", "trials": 2, "epochs": 1}
COMMANDS = {
    "help": Command("--help"),
    "ingest": Command(
        "ingest data --features features --phases phases --split split.csv --source-fps 25 --fps {fps}",
        libraries="numpy, pyarrow",
    ),
    "datasets": Command("datasets data", libraries="numpy, pyarrow", prerequisite="ingest"),
    "check": Command("check sahc --data data", "check_space('sahc', overrides={'data': 'data'})", "torch", "ingest"),
    "sweep": Command(
        "sweep sahc --name cli --data data --trials 2 --set epochs=1",
        f"run_sweep('sahc', name='api', overrides={SMALL_SWEEP})",
        "torch, ray.tune, optuna",
        "ingest",
    ),
    "status": Command("status cli", "open_sweep('api').to_json()", "pydantic", "sweep"),
    "confirm": Command(
        "confirm cli --top 1 --seeds 3", "confirm('api', top=1, seeds=3)", "torch, ray.tune, optuna", "sweep"
    ),
    "promote": Command("promote cli", "promote('api')", "torch, mlflow", "sweep"),
    "models": Command("models", libraries="mlflow", prerequisite="promote"),
    "evaluate": Command("evaluate cli", "evaluate('api')", "torch, mlflow", "promote"),
    "predict": Command(
        "predict cli features/video24.npy --out video24.csv",
        "predict('api', 'features/video24.npy', 'video24.csv')",
        "torch, mlflow",
        "promote",
    ),
    "stream": Command(
        "predict cli features/video24.npy --out video24.csv --stream",
        "predict('api', 'features/video24.npy', 'video24.csv', stream=True)",
        "torch, mlflow",
        "promote",
    ),
    "score": Command("score --truth phases --pred predicted --source-fps 25", libraries="numpy"),
    "report": Command("report cli", libraries="torch, mlflow", prerequisite="sweep"),
    "sync": Command("sync cli", libraries="mlflow", prerequisite="sweep"),
    "doctor": Command("doctor", libraries="torch, mlflow, ray"),
}


def write_inputs(videos, directory):
    """Write features, true phases for every frame at 25 fps as in Cholec80, and predictions for the test videos."""
    for name in ("features", "phases", "predicted"):
        (directory / name).mkdir()
    splits = ["video,split"]
    for video in videos:
        step = video.frames[1]
        np.save(directory / f"features/{video.name}.npy", video.inputs)
        write_phases(directory / f"phases/{video.name}-phase.txt", range(step * len(video)), video.phases.repeat(step))
        if video.split == "test":
            write_phases(directory / f"predicted/{video.name}.txt", video.frames.tolist(), np.roll(video.phases, 9))
        splits.append(f"{video.name},{video.split}")
    (directory / "split.csv").write_text("\n".join(splits))


def write_phases(path, frames, phases):
    rows = (f"{frame}\t{CHOLEC80[phase]}\n" for frame, phase in zip(frames, phases.tolist(), strict=True))
    path.write_text("Frame\tPhase\n" + "".join(rows))


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_process(arguments, directory):
    """Return the wall seconds and the CPU seconds."""
    environment = {k: v for k, v in os.environ.items() if k not in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")}
    environment |= {"SEARCHLAB_HOME": str(directory / "home"), "MLFLOW_DISABLE_TELEMETRY": "true"}
    start_time = time.perf_counter()
    initial_cpu_seconds = get_child_cpu_seconds()
    process = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"{shlex.join(arguments)} failed:\n{process.stdout}{process.stderr}")
    return time.perf_counter() - start_time, get_child_cpu_seconds() - initial_cpu_seconds


@functools.cache
def time_imports(libraries):
    """Disable the garbage collector and skip interpreter shutdown, for a lower bound."""
    code = f"import gc, os; gc.disable(); import {libraries}; os._exit(0)"
    return time_process(["-c", code], Path(tempfile.gettempdir()))[0]


def time_feature_copy(directory):
    start_time = time.perf_counter()
    with tempfile.TemporaryFile(dir=directory) as copy:
        for path in (directory / "features").iterdir():
            content = np.memmap(path, mode="r").data
            hashlib.sha256(content)
            copy.write(content)
            os.fsync(copy.fileno())
        return time.perf_counter() - start_time


def add_prerequisites(names):
    required = set(names)
    for name in reversed(COMMANDS):
        if name in required:
            required.add(COMMANDS[name].prerequisite)
    return [name for name in COMMANDS if name in required]


def measure_costs(sizes, commands):
    for size in sizes:
        with tempfile.TemporaryDirectory() as temp_directory:
            directory = Path(temp_directory)
            write_inputs(SIZES[size].generate_videos(), directory)
            for name in add_prerequisites(commands):
                command = COMMANDS[name]
                interfaces = {"CLI": ["-m", "searchlab", *command.cli.format(fps=SIZES[size].DESCRIPTION.fps).split()]}
                if command.api:
                    interfaces["Python"] = ["-c", f"import searchlab; searchlab.{command.api}"]
                for interface, arguments in interfaces.items():
                    wall, cpu = time_process(arguments, directory)
                    label = f"{name}, {interface}, {size} size ({cpu:.2f} CPU s)"
                    if name == "ingest" and size == "cholec80":
                        yield Row(
                            label, wall, "s", "floor: hashing and copying the features", time_feature_copy(directory)
                        )
                    else:
                        libraries = command.libraries
                        yield Row(label, wall, "s", f"floor: importing {libraries}", time_imports(libraries))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    run_benchmark(parser, measure_costs)
