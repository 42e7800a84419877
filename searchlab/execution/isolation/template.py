"""The process that imports a trainable once, and forks a process for each trial."""

import atexit
import ctypes
import faulthandler
import gc
import importlib
import itertools
import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from searchlab.execution.isolation import fork_safety
from searchlab.execution.isolation.process_tree import adopt_orphans, wait_for_process_tree
from searchlab.execution.isolation.subprocesses import configure_subprocesses
from searchlab.execution.isolation.trial_process import (
    exit_process,
    find_buffered_files,
    flush_files,
    get_capture_directory,
    serve_tasks,
)
from searchlab.execution.programs.main_thread import lend_main_thread
from searchlab.provenance.file_access import log_file_accesses
from searchlab.trainable.mlflow_redirect import DIRECTORY_VARIABLE, start_import_capture, start_trial_capture

if TYPE_CHECKING:
    from searchlab.execution.trial_runner import TrialRunner

CONFIG_FILE = "config.pickle"
STACK_DUMP_SIGNAL = signal.SIGUSR2
LAZY_MODULE = "torch._dynamo"
"""torch imports it on the first use of an optimiser, which takes over a second."""
HUGE_PAGE_TRIAL_COUNT = 8
"""Moving to huge pages takes about as long as this many forks."""
MAX_HUGE_PAGE_REGION_BYTES = 2**28
MADV_COLLAPSE = 25


def run_template(control: Connection, directory: Path) -> NoReturn:
    """Report each trial's process and its exit code on `control`. If a fork is unsafe, run one trial here instead."""
    faulthandler.enable()
    faulthandler.register(STACK_DUMP_SIGNAL, chain=True)  # The default action then ends the process.
    inherited_descriptors = fork_safety.list_descriptors()
    runner = _import_trainable(directory)
    while not (hazard := fork_safety.find_hazard(inherited_descriptors)):
        _fork_trials(runner, control, directory)
        importlib.import_module(LAZY_MODULE)
    print(f"searchlab: each trial imports the trainable again, because its import {hazard}.", file=sys.stderr)
    worker_end, trial_end = Pipe()
    _announce_trial(control, os.getpid(), worker_end)
    _run_trial(runner, trial_end, directory, exit_process)


def _run_trial(
    runner: "TrialRunner", connection: Connection, directory: Path, exit_trial: Callable[[], NoReturn]
) -> NoReturn:
    def serve_until_exit() -> NoReturn:
        serve_tasks(runner, connection)
        exit_trial()

    if DIRECTORY_VARIABLE in os.environ:
        start_trial_capture(get_capture_directory(directory, os.getpid()))
    if runner.needs_main_thread:
        lend_main_thread(serve_until_exit)
    serve_until_exit()


def _fork_trials(runner: "TrialRunner", control: Connection, directory: Path) -> None:
    """Fork as soon as the previous trial's process tree has ended. Return once a trial has imported LAZY_MODULE."""
    adopt_orphans()
    offsets = fork_safety.get_read_offsets()
    files = find_buffered_files()
    flush_files(files)
    can_preload = "torch" in sys.modules and LAZY_MODULE not in sys.modules
    with mmap.mmap(-1, 1) as should_preload:  # shared with the trials

        def exit_trial() -> NoReturn:
            should_preload[0] = can_preload and LAZY_MODULE in sys.modules
            exit_process(files)

        for trial_count in itertools.count():
            if trial_count == HUGE_PAGE_TRIAL_COUNT:
                _use_huge_pages()
            gc.freeze()  # A collection in a trial would otherwise copy every page that holds an object.
            worker_end, trial_end = Pipe()
            pid = fork_safety.fork_process()
            if not pid:
                control.close()
                worker_end.close()
                os.setpgid(0, 0)
                atexit._clear()  # The import's handlers could delete what later trials need.
                fork_safety.restore_read_offsets(offsets)
                _run_trial(runner, trial_end, directory, exit_trial)
            trial_end.close()
            _announce_trial(control, pid, worker_end)
            control.send(("trial-exited", wait_for_process_tree(pid)))
            if should_preload[0]:
                break
    gc.unfreeze()


def _import_trainable(directory: Path) -> "TrialRunner":
    gc.disable()  # Collections would delay the first result.
    from searchlab.execution.rng_state import seed_generators
    from searchlab.execution.runner_factory import create_runner

    config, access_log_directory = pickle.loads((directory / CONFIG_FILE).read_bytes())
    source = config.source
    sys.argv = [f"{source.module}.py"]
    if not source.is_built_in:
        configure_subprocesses(directory, source.root, source.encode_files(), access_log_directory)
        start_import_capture(directory / ".mlflow-import")
        log_file_accesses(access_log_directory)
    seed_generators(0)  # What the import draws, such as a split of the data, must be the same on every worker.
    runner = create_runner(config, directory)
    seed_generators(0)  # torch's first call reads source files, which each trial would repeat.
    return runner


def _announce_trial(control: Connection, pid: int, connection: Connection) -> None:
    control.send(("trial-started", pid))
    send_handle(control, connection.fileno(), pid)
    connection.close()


def _use_huge_pages() -> None:
    """A fork and an exit take time for each page: together 20 ms with torch imported, and 5 ms after this."""
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        addresses, permissions, _, _, inode, *_ = line.split()
        start, end = (int(address, 16) for address in addresses.split("-"))
        if permissions == "rw-p" and inode == "0" and end - start <= MAX_HUGE_PAGE_REGION_BYTES:
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), MADV_COLLAPSE)  # It may fail harmlessly.
