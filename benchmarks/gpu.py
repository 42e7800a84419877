"""Check a GPU against the CPU, and time SAHC on it, in under 8 minutes. Exit with code 1 if a result is out of bounds.

python -m benchmarks.gpu [--only PART...] [--json] [--processes N]
python -m benchmarks.gpu --device cpu --small       the same code without CUDA; ignore its timings

Only the part `sweep` needs Ray and MLflow. All data is synthetic.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import torch

from benchmarks import gpu_checks, gpu_timings
from benchmarks.gpu_workload import SMALL, Result, Workload
from searchlab.cpus import count_cpus

TIME_LIMIT_SECONDS = 460


class Part(NamedTuple):
    run: Callable[..., Iterator[Result]]
    is_timed: bool
    """A timed part runs alone, after the earlier parts. The others run concurrently."""
    deadline_seconds: float
    """Since the start. The last of the selected parts has until TIME_LIMIT_SECONDS."""


PARTS = {
    "sahc": Part(gpu_checks.check_sahc, False, 130),
    "recipe": Part(gpu_checks.check_recipe, False, 130),
    "models": Part(gpu_checks.check_pixel_models, False, 130),
    "scores": Part(gpu_checks.check_scores, False, 130),
    "epochs": Part(gpu_timings.time_epochs, True, 165),
    "streams": Part(gpu_timings.time_full_gpu, True, 230),
    "compile": Part(gpu_timings.time_compiled, True, 260),
    "sweep": Part(gpu_timings.time_sweep, True, TIME_LIMIT_SECONDS),
}


def run_part(part: Part, workload: Workload, connection: Connection) -> None:
    """Send each result, and then None unless the part fails."""
    os.setpgid(0, 0)  # so that its subprocesses can be killed with it
    os.dup2(2, 1)
    torch.set_num_threads(1 if part.is_timed else max(1, count_cpus() // 4))
    try:
        for result in part.run(workload, connection.recv) if part.is_timed else part.run(workload):
            connection.send(result)
        connection.send(None)
    except (Exception, SystemExit):
        traceback.print_exc()


def run_parts(parts: dict[str, Part], workload: Workload) -> Iterator[Result]:
    """Give each part a process, since a CUDA error or a hang would stop every later part in the same one."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([gpu_timings.__name__])
    start_time = time.monotonic()
    processes: dict[Connection, Any] = {}
    try:
        for name, part in parts.items():
            connection, child_connection = context.Pipe()
            process = context.Process(target=run_part, args=(part, workload, child_connection), name=name)
            process.start()
            processes[connection] = process
            child_connection.close()
        checks = [connection for connection, process in processes.items() if not parts[process.name].is_timed]
        stages = [checks] if checks else []
        stages += [[connection] for connection in processes if connection not in checks]
        for stage in stages:
            part = parts[processes[stage[0]].name]
            deadline = start_time + (TIME_LIMIT_SECONDS if stage is stages[-1] else part.deadline_seconds)
            if part.is_timed:
                with contextlib.suppress(ConnectionError):  # it has already failed
                    stage[0].send("start")
            yield from _collect_results({connection: processes[connection].name for connection in stage}, deadline)
            _kill_processes([processes.pop(connection) for connection in stage])
    finally:
        _kill_processes(list(processes.values()))


def _collect_results(names: dict[Connection, str], deadline: float) -> Iterator[Result]:
    while names:
        ready: Sequence[Any] = wait(list(names), max(0, deadline - time.monotonic()))
        if not ready:
            yield from (Result(f"Part {name} ran out of time: run it with --only", math.nan) for name in names.values())
            return
        for connection in ready:
            try:
                result = connection.recv()
            except (EOFError, ConnectionError):
                yield Result(f"Part {names.pop(connection)} crashed", math.nan)
                continue
            if result:
                yield result
            else:
                del names[connection]


def _kill_processes(processes: Sequence[Any]) -> None:
    for process in processes:
        process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="use a few short videos")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--processes", type=int, help="number of trials to pack (default: 8, or the CPU count)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To run the same code on the CPU, add --device cpu --small.")
    if options.device == "cpu" and not options.small:
        parser.error("--device cpu needs --small. To time the CPU, run benchmarks.sahc_epoch.")
    workload = SMALL if options.small else Workload()
    process_count = options.processes or min(workload.process_count, count_cpus())
    workload = replace(workload, device=options.device, process_count=process_count)
    device_name = "cpu" if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"{device_name}, torch {torch.__version__}, synthetic data", file=sys.stderr)
    results = []
    for result in run_parts({name: part for name, part in PARTS.items() if name in options.only}, workload):
        results.append(result)
        print(result.format_line(), file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps({"device": device_name, "results": [result.to_dict() for result in results]}, indent=1))
    return 0 if all(result.is_passing for result in results) else 1


if __name__ == "__main__":
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    sys.exit(main())
