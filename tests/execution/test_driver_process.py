"""The driver's process: its helper processes die, its output closes, and its CPUs are limited."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import toy
from filelock import FileLock
from inline import INLINE_PROGRAM, run_inline
from running import BackgroundCommand, wait_for_sweep, wait_until

from searchlab import Failure, open_sweep
from searchlab.execution.ray.monitored_executor import MonitoredExecutor
from searchlab.execution.signals import SignalHandler
from searchlab.tracking.process import LOCK_FILE

pytestmark = pytest.mark.usefixtures("database")

RAY_TIMEOUT_SECONDS = 45
"""Ray itself gives up on a dead GCS after 60 s."""


@pytest.fixture
def endless_space(tmp_path):
    return toy.write_space(tmp_path, trials=1, epochs=10**5, params={"sleep": 0.05, "checkpoint_bytes": 20_000_000})


def wait_for_first_epoch():
    wait_for_sweep(lambda sweep: any(trial.epochs for trial in sweep.trials))


def find_processes(processes, name):
    """`name` is the program's, or the module that it runs."""
    matches = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name() == name or process.cmdline()[3:4] == [name]:
                matches.append(process)
    return matches


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("raylet", "its raylet exited with code -9"),
        ("gcs_server", "its gcs_server exited with code -9"),
        ("searchlab.execution.ray.supervisor", "its supervisor died"),
    ],
)
def test_sweep_stops_resumably_when_ray_dies(endless_space, name, expected):
    """Where possible the driver's parent is pid 1, as in a container, in which case Ray tends to exit by itself."""
    prefix = ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit $?', "sh"]
    can_unshare = name == "raylet" and shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    with BackgroundCommand("sweep", endless_space, prefix=prefix if can_unshare else ()) as driver:
        wait_for_first_epoch()
        find_processes(driver.list_descendants(), name)[0].kill()
        stdout, stderr = driver.communicate(timeout=RAY_TIMEOUT_SECONDS)
        wait_until(lambda: not driver.list_descendants(), RAY_TIMEOUT_SECONDS)
    assert driver.returncode == 1
    assert "Sweep toy: interrupted" in stdout
    assert "To resume: searchlab resume toy\n" in stderr
    assert stderr.count(f"error: Ray has stopped on this machine: {expected}.\n") == 1
    sweep = open_sweep()
    assert expected in sweep.problem
    assert [trial.state for trial in sweep.trials] == ["running"]


def test_blocked_call_into_a_dead_ray_is_abandoned():
    release = threading.Event()

    class BlockedExecutor:
        step = release.wait

    def check_ray(is_blocked):
        if is_blocked:
            raise Failure("Ray is dead")

    with contextlib.closing(MonitoredExecutor(BlockedExecutor(), check_ray)) as executor:
        with pytest.raises(Failure, match="Ray is dead"):
            executor.step()
        release.set()


def test_killed_mirror_restarts_and_killed_supervisor_and_driver_leave_nothing(endless_space, tmp_path):
    temp_directory = tmp_path / "temp"
    temp_directory.mkdir()
    with BackgroundCommand("sweep", endless_space, env=os.environ | {"TMPDIR": str(temp_directory)}) as driver:

        def find_mirrors():
            return find_processes(driver.list_descendants(), "searchlab.tracking.process")

        (mirror,) = wait_until(find_mirrors)
        mirror.kill()
        wait_until(lambda: find_mirrors() not in ([], [mirror]), 60)
        wait_for_first_epoch()
        processes = driver.list_descendants()
        (supervisor,) = find_processes(processes, "searchlab.execution.ray.supervisor")
        directories = list(map(Path, supervisor.cmdline()[5:]))
        assert all(map(Path.exists, directories))
        driver.send_signal(signal.SIGSTOP)
        supervisor.kill()
        driver.kill()
        wait_until(lambda: not driver.list_descendants(), RAY_TIMEOUT_SECONDS)
    assert not any(map(Path.exists, directories))
    assert not list(temp_directory.iterdir())


def test_closed_terminal_saves_the_trials(endless_space):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "searchlab", "sweep", endless_space]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as driver:
        try:
            os.close(terminal)
            wait_for_sweep(lambda sweep: os.read(controller, 2**16) and any(trial.epochs > 9 for trial in sweep.trials))
            os.close(controller)
            driver.send_signal(signal.SIGHUP)
            assert driver.wait(60) == 1
        finally:
            driver.kill()
    sweep = open_sweep()
    assert sweep.problem == "Stopped by SIGHUP."
    assert sweep.trials[0].resume.epoch == sweep.trials[0].epochs


@pytest.mark.parametrize(("initial_handler", "expected_count"), [(signal.SIG_DFL, 1), (signal.SIG_IGN, 0)])
def test_sighup_counts_once_and_not_under_nohup(initial_handler, expected_count):
    previous_handler = signal.signal(signal.SIGHUP, initial_handler)
    try:
        with SignalHandler() as signals, signals.defer_signals():
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert len(signals.exceptions) == expected_count


def test_result_is_printed_before_mlflow_catches_up(tmp_path, home):
    space = toy.write_space(tmp_path, trials=2)
    with (
        FileLock(home / "sweeps/toy" / LOCK_FILE) as lock,
        BackgroundCommand("sweep", space, "--json", program=INLINE_PROGRAM) as driver,
    ):
        lines = []
        while "Waiting for MLflow." not in "".join(lines):
            lines.append(driver.stderr.readline())
            assert lines[-1], lines
        assert "Best: trial" in "".join(lines)
        lock.release()
        document = json.loads(driver.stdout.read())
    assert document["run_id"]
    assert all(trial["run_id"] for trial in document["trials"])


@pytest.mark.skipif(not shutil.which("taskset"), reason="taskset is not installed")
def test_sweep_with_one_cpu_and_closed_output_finishes(tmp_path):
    prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    space = toy.write_space(tmp_path, trials=2)
    with BackgroundCommand("sweep", space, prefix=prefix) as driver:
        driver.stdout.close()
        driver.stderr.close()
        assert driver.wait(300) == 0
    assert (open_sweep().state, open_sweep().resources["slots"]) == ("finished", 1)
    with BackgroundCommand("check", space, "--set=resources.cpu=2", prefix=prefix) as command:
        assert "asks for 2 CPUs, but this machine has 1" in command.stderr.read()


def test_terminal_codes_and_undecodable_text_in_an_error_are_not_printed(cli, tmp_path):
    failing_class = (
        "\nclass Failing(Toy):\n    def step(self):\n        raise ValueError('a\\x1b[2Jb\\x9b\\x07c\\udcff')\n"
    )
    (tmp_path / "failing.py").write_text(Path(toy.__file__).read_text() + failing_class)
    run_inline(toy.make_space(trainable=f"{tmp_path}/failing.py:Failing", trials=1))
    assert "ValueError: abc\\udcff\n" in cli("status").stdout
