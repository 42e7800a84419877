"""Crashes, output, time limits and lack of RAM."""

from pathlib import Path

import inline
import pytest
import toy
from running import wait_until
from workers import get_loss, run_task, start_worker, write_trainable

from searchlab.cpus import count_cpus
from searchlab.execution.isolation import deadlines, exit_causes
from searchlab.execution.isolation.template_client import MAX_OUTPUT_BYTES
from searchlab.execution.trial_failures import classify_error
from searchlab.study import trial_logs
from searchlab.study.messages import StepResult, TimeLimits, TrialFailure

HANG = "time.sleep(600)"
CHECKPOINTS = """
    def save(self, directory):
        {save}

    def load(self, directory):
        {load}

    @staticmethod
    def assess(checkpoint, settings, context, artifacts):
        time.sleep(600)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("statement", "expected_cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "crashed with SIGSEGV"),
        ("os.abort()", "crashed with SIGABRT"),
        (HANG, "Exceeded trial_timeout (1 s)"),
        ("import re; re.match('(a*)*b', 'a' * 99)", "Exceeded trial_timeout (1 s)"),  # It holds the GIL.
    ],
)
def test_crash_or_timeout_keeps_the_output_and_names_the_cause_and_the_stack(statement, expected_cause):
    step = f"if self.k: print('unflushed', end=''); {statement}\nreturn {{'loss': 0}}"
    with start_worker(write_trainable(step)) as worker:
        result = run_task(worker, {"k": 1}, limits=TimeLimits(timeout=1 if "timeout" in expected_cause else 600))
        assert get_loss(run_task(worker)) == 0
    assert result.failure.kind == "failed"
    assert expected_cause in result.failure.message.splitlines()[-1]
    assert 'train.py", line 16 in step' in result.failure.message
    assert result.output.startswith(b"unflushed")


def test_error_with_a_note_ends_with_its_own_message():
    error = ValueError("the cause")
    error.add_note("a note")
    assert classify_error(error).message.splitlines()[-2:] == ["a note", "ValueError: the cause"]


def test_output_is_not_spooled_to_a_file_and_keeps_its_tail():
    step = "print('x' * 10**7, 'end'); return {'loss': os.fstat(1).st_size}"
    with start_worker(write_trainable(step)) as worker:
        result = run_task(worker)
    assert get_loss(result) == 0
    assert result.output == b"x" * (MAX_OUTPUT_BYTES - 5) + b" end\n"


def test_log_keeps_both_ends_within_its_limit():
    sweep = inline.run_inline(toy.make_space(trials=1))
    for index in range(100):
        trial_logs.append_output(sweep, 0, b"%d " % index * 100_000)
    log = (sweep.path / "logs" / "trial-0.log").read_bytes()
    assert len(log) <= trial_logs.MAX_LOG_BYTES
    assert (log[:4], log[-6:], log.count(trial_logs.OMISSION_MARKER)) == (b"0 0 ", b"99 99 ", 1)


@pytest.fixture(params=["trial_timeout", "`time`"])
def limit(request, monkeypatch):
    """Return a limit's name in the space, and TimeLimits in which only that one is set."""
    monkeypatch.setattr(deadlines, "MIN_OVERTIME_SECONDS", 1)
    return request.param, TimeLimits(timeout=1) if request.param == "trial_timeout" else TimeLimits(budget=0)


def test_hang_in_the_test_of_load_ends_and_keeps_the_last_epoch(limit):
    name, limits = limit
    with start_worker(
        write_trainable("return {'loss': 0}", methods=CHECKPOINTS.format(save="pass", load=HANG))
    ) as worker:
        result = run_task(worker, limits=limits, should_test_load=True)
        assessment = run_task(worker, limits=limits, checkpoint_to_assess=result.epochs[0].checkpoint)
    assert result.is_complete
    assert name in result.failure.message
    assert "in load" in result.failure.message
    assert name in assessment.failure.message
    assert "in assess" in assessment.failure.message


def test_hang_in_the_import_ends(limit, monkeypatch):
    name, limits = limit
    with start_worker(write_trainable("pass", module=f"Path('imported').touch(); {HANG}")) as worker:
        monkeypatch.setattr(deadlines, "IMPORT_ALLOWANCE_SECONDS", 0)
        wait_until(Path("imported").exists)
        message = run_task(worker, limits=limits).failure.message
    assert name in message
    assert "line 5 in <module>" in message


def test_import_does_not_use_up_a_short_timeout():
    with start_worker(write_trainable("return {'loss': 0}", module="time.sleep(2)")) as worker:
        assert get_loss(run_task(worker, limits=TimeLimits(timeout=1))) == 0


def test_failed_import_is_reported():
    with start_worker(write_trainable("pass", module="import no_such_module")) as worker:
        assert "No module named 'no_such_module'" in run_task(worker).failure.message


@pytest.mark.parametrize(("kill_count", "expected_kind"), [(5, "lost"), (6, "ram")])
def test_sigkill_means_lack_of_ram_only_if_the_kernel_counted_a_kill(monkeypatch, kill_count, expected_kind):
    monkeypatch.setattr(exit_causes, "VMSTAT_PATH", Path("vmstat"))
    Path("vmstat").write_text("oom_kill 5")
    step = f"Path('vmstat').write_text('oom_kill {kill_count}'); os.kill(os.getpid(), 9)"
    with start_worker(write_trainable(step)) as worker:
        assert run_task(worker).failure.kind == expected_kind


def test_trial_that_is_stopped_last_runs_its_exit_handlers_before_the_sweep_ends(cli, database, tmp_path):
    step = """
        if self.k:
            atexit.register(lambda: (time.sleep(1), Path("ended").touch()))
        return {"loss": self.k}
    """
    changes = {"params": {"k": {"choices": [0, 1]}}, "trials": 2, "epochs": 2, "asha": {"grace": 1}}
    space = toy.write_space(
        tmp_path, trainable=write_trainable(step, "import atexit"), resources={"cpu": count_cpus()}, **changes
    )
    assert [trial["state"] for trial in cli("sweep", space, "--json")["trials"]] == ["completed", "stopped"]
    assert Path("ended").exists()


def inject_failures(monkeypatch, get_failure):
    """`get_failure` takes the trial's number, its epoch and the number of running tasks."""
    run_step = inline.InlineWorker.run_step
    start = inline.InlineExecutor.start
    executors = []

    def run_step_or_fail(worker):
        runner = worker._runner
        failure = get_failure(runner._task.number, runner._epoch, len(executors[0]._trial_numbers))
        return StepResult(failure=failure) if failure else run_step(worker)

    monkeypatch.setattr(inline.InlineWorker, "run_step", run_step_or_fail)
    monkeypatch.setattr(
        inline.InlineExecutor, "start", lambda self, *args: (executors.append(self), start(self, *args))
    )


def test_trials_run_fewer_at_once_until_they_fit_in_ram(monkeypatch):
    inject_failures(monkeypatch, lambda number, epoch, count: count > 1 and TrialFailure("ram", "killed"))
    sweep = inline.run_inline(toy.make_space(asha=False), workers=8)
    assert [trial.state for trial in sweep.trials] == ["completed"] * 8


def test_trial_that_does_not_fit_alone_fails_and_the_concurrency_recovers(monkeypatch):
    counts = {}

    def get_failure(number, epoch, count):
        counts[number] = count
        return number == 0 and TrialFailure("ram", "killed")

    inject_failures(monkeypatch, get_failure)
    sweep = inline.run_inline(toy.make_space(asha=False), workers=2)
    assert [trial.state for trial in sweep.trials] == ["failed"] + ["completed"] * 7
    assert (counts[0], counts[5]) == (1, 2)


def test_trial_that_is_killed_for_time_keeps_its_best_epoch(monkeypatch):
    inject_failures(monkeypatch, lambda number, epoch, count: epoch == 2 * number and TrialFailure("time", "killed"))
    sweep = inline.run_inline(toy.make_space(trials=2))
    assert [(trial.state, trial.epochs, trial.out_of_time) for trial in sweep.trials] == [
        ("failed", 0, True),
        ("stopped", 2, True),
    ]
    assert sweep.load_best().epoch == 2
