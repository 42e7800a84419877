"""Run sweeps in the test's own process: the real driver loop and trial runners, with an in-process executor."""

import contextlib
import json
import os
import sys
import tempfile
import time
import types
from pathlib import Path

import pytest
from typer.testing import CliRunner

from searchlab import Failure, check_space
from searchlab.cli.main import app, main
from searchlab.execution import driver, trial_runner
from searchlab.execution.dispatcher import WorkerAction
from searchlab.execution.isolation.subprocesses import configure_subprocesses
from searchlab.execution.isolation.trial_worker import TrialWorker
from searchlab.execution.programs import runner as program_runner
from searchlab.execution.runner_factory import create_runner
from searchlab.provenance.file_access import log_file_accesses
from searchlab.provenance.input_tracker import InputTracker
from searchlab.study import recorder
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import resolve_sweep_path

INLINE_PROGRAM = (sys.executable, __file__)
"""`searchlab` in a subprocess, with the inline executor in place of Ray and with the real mirror."""


class SimulatedCrash(BaseException):
    """Stands for SIGKILL: the driver does not handle it, so it records nothing more."""


class SimulatedClock:
    """Replaces the `time` module. Only epochs and saves advance it, so a sweep does not depend on the machine's speed.

    An epoch takes EPOCH_SECONDS, and is therefore reported on its own. The first periodic save follows a trial's
    fourth epoch, and the later ones are 50 epochs apart.
    """

    EPOCH_SECONDS = 1 / 16

    def __init__(self):
        self._seconds = 0.0

    def __getattr__(self, name):
        return getattr(time, name)

    def monotonic(self):
        return self._seconds

    def thread_time(self):
        return 0.0

    def perf_counter(self):
        """TrialRunner calls this before and after each epoch."""
        self._seconds += self.EPOCH_SECONDS / 2
        return self._seconds

    def patch_modules(self, monkeypatch):
        save_state = trial_runner.TrialRunner._save_state

        def save_and_advance(runner, directory):
            self._seconds += self.EPOCH_SECONDS
            save_state(runner, directory)

        monkeypatch.setattr(trial_runner.TrialRunner, "_save_state", save_and_advance)
        for module in (driver, program_runner, recorder, trial_runner):
            monkeypatch.setattr(module, "time", self)


class InlineWorker:
    """A TrialWorker without processes, and so without isolation, time limits or captured output."""

    def __init__(self, config):
        self._temp_directory = tempfile.TemporaryDirectory()
        self._runner = create_runner(config, Path(self._temp_directory.name))
        self._inputs = InputTracker(config.inputs, config.source.root)
        self._log_directory = None if config.source.is_built_in else self._inputs.log_directory
        self._python_path = None
        if config.source.command:
            with pytest.MonkeyPatch.context() as monkeypatch:
                monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
                configure_subprocesses(Path(self._temp_directory.name), None, {}, self._log_directory)
                self._python_path = os.environ["PYTHONPATH"]

    def set_task(self, task):
        self._inputs.start_trial()
        self._runner.set_task(task)

    def run_step(self):
        return self._track_inputs(self._runner.run_step)

    def save_checkpoint(self):
        return self._track_inputs(self._runner.save_checkpoint)

    def end_task(self):
        with contextlib.chdir(Path.cwd()):
            self._runner.release_trainable()

    def _track_inputs(self, get_result):
        log_file_accesses(self._log_directory)
        try:
            with contextlib.chdir(Path.cwd()), pytest.MonkeyPatch.context() as monkeypatch:  # A function moves.
                if self._python_path:
                    monkeypatch.setenv("PYTHONPATH", self._python_path)
                result = get_result()
        finally:
            log_file_accesses(None)
        result.inputs = self._inputs.collect_digests()
        return result


class InlineExecutor:
    """Each step runs one step of the next worker, in round-robin order."""

    def __init__(self, worker_count, crash_after, create_worker=InlineWorker):
        self._create_worker = create_worker
        self._worker_count = worker_count
        self._steps_until_crash = crash_after
        self._trial_numbers = {}
        """By worker index."""
        self._next_index = 0

    def list_node_resources(self):
        return [{"CPU": os.cpu_count()}]

    def start(self, config, dispatcher):
        self._dispatcher = dispatcher
        self._runners = [self._create_worker(config) for _ in range(self._worker_count)]
        self._crash_if_due()

    def count_slots(self, resources):
        return self._worker_count

    def step(self):
        index = self._next_index
        self._next_index = (index + 1) % self._worker_count
        runner = self._runners[index]
        if index not in self._trial_numbers:
            task = self._dispatcher.get_next_task()
            if not task:
                return
            self._trial_numbers[index] = task.number
            runner.set_task(task)
            self._dispatcher.handle_start(task.number)
        action = self._dispatcher.handle_result(self._trial_numbers[index], runner.run_step())
        if action is WorkerAction.SAVE:
            action = self._dispatcher.handle_result(self._trial_numbers[index], runner.save_checkpoint())
        if action is WorkerAction.RELEASE:
            del self._trial_numbers[index]
            runner.end_task()
        if self._steps_until_crash is not None:
            self._steps_until_crash -= 1
        self._crash_if_due()

    def kill_task(self, trial_number):
        self._trial_numbers = {index: number for index, number in self._trial_numbers.items() if number != trial_number}

    def _crash_if_due(self):
        if self._steps_until_crash == 0:
            for runner in self._runners:
                runner.end_task()
            raise SimulatedCrash


def use_inline_executor(monkeypatch, workers=2, crash_after=None, is_isolated=False, has_mirror=False):
    """Make `execute_sweep` train in this process, without Ray and by default without the MLflow mirror's process.

    Each call of `execute_sweep` raises SimulatedCrash after `crash_after` training or assessment steps. If
    `is_isolated`, trials run in processes of their own, as they do under Ray. Otherwise they use a SimulatedClock.
    """

    @contextlib.contextmanager
    def launch_executor(address):
        with contextlib.ExitStack() as stack:

            def start_worker(config):
                return stack.enter_context(contextlib.closing(TrialWorker(config)))

            yield lambda: InlineExecutor(workers, crash_after, start_worker if is_isolated else InlineWorker)

    monkeypatch.setattr(driver, "launch_executor", launch_executor)
    if not is_isolated:
        SimulatedClock().patch_modules(monkeypatch)
    if not has_mirror:
        mirror = types.SimpleNamespace(restart_if_dead=lambda: None, finish=lambda progress: None)
        monkeypatch.setattr(driver, "run_mirror", lambda path: contextlib.nullcontext(mirror))


def run_inline(space, name="sweep", overrides=None, workers=2, crash_after=None, is_isolated=False):
    """Return the sweep, even if it crashed after `crash_after` steps or finished with no successful trial."""
    plan = check_space(space, overrides=overrides)
    path = resolve_sweep_path(name)
    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.suppress(SimulatedCrash):
        use_inline_executor(monkeypatch, workers, crash_after, is_isolated)
        try:
            driver.execute_sweep(lambda: plan, path)
        except Failure as error:
            if not str(error).startswith("No trial succeeded"):
                raise
    return Sweep(path)


def invoke_command(*arguments, **options):
    """Run a command in this process, and let its errors propagate. With --json, return the parsed document."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


if __name__ == "__main__":
    use_inline_executor(pytest.MonkeyPatch(), has_mirror=True)
    main()
