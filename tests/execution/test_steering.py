"""`sweep --detach`, `sweeps`, `logs`, `stop`, `enqueue` and `delete`: on a live sweep, and after a kill."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import psutil
import pytest
import toy
from inline import SimulatedCrash, invoke_command, run_inline, use_inline_executor
from running import wait_for_sweep, wait_until

import searchlab
from searchlab import Failure, UserError, enqueue_trial, open_sweep, read_log, stop_trial
from searchlab.execution import driver
from searchlab.execution.signals import SignalHandler
from searchlab.study import trial_logs
from searchlab.study.driver_lock import acquire_driver_lock
from searchlab.study.journal import JOURNAL_FILE
from searchlab.study.origin import list_nested_paths
from searchlab.study.requests import REQUEST_DIRECTORY, Request, request_stop, write_request
from searchlab.tracking import process

RANGE = {"low": -3, "high": 3}


@pytest.fixture(autouse=True)
def sync_in_process(monkeypatch, database):
    """Starting the mirror's process takes seconds."""

    class Mirror:
        def __init__(self, path):
            self.finish = lambda: process.sync_sweep(open_sweep(path))

    monkeypatch.setattr(process, "MirrorProcess", Mirror)


def find_driver(sweep):
    log_path = str(trial_logs.get_log_path(sweep, None))
    for candidate in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(file.path == log_path and file.fd == 2 for file in candidate.open_files()):
                return candidate
    return None


def test_detached_sweep_is_steered_killed_and_steered_again(tmp_path):
    params = {"x": RANGE, "sleep": 0.1, "fault": "print"}
    space = toy.write_space(tmp_path, trials=50, epochs=10**5, asha=False, params=params, resources={"cpu": 2})
    assert invoke_command("sweep", space, "--detach", "--json")["state"] == "running"
    detached = find_driver(open_sweep())
    try:
        assert [row["state"] for row in invoke_command("sweeps", "--json")["sweeps"]] == ["running"]
        with pytest.raises(UserError, match="Sweep toy is running"):
            invoke_command("delete", "toy", "--yes")
        assert invoke_command("enqueue", "x=2.5", "--json")["params"]["x"] == 2.5
        wait_for_sweep(lambda sweep: any(trial.epochs for trial in sweep.trials))
        with ThreadPoolExecutor(1) as pool:
            followed = pool.submit(lambda: "".join(searchlab.follow_log(trial=0)))
            stopped = invoke_command("stop", "--trial", 0, "--json")["trial"]
            assert f"epoch {stopped['epochs']}\n" in followed.result(60)
        assert (stopped["state"], stopped["value"] is None) == ("stopped", False)
        wait_for_sweep(lambda sweep: any(trial.params["x"] == 2.5 and trial.epochs for trial in sweep.trials))
    finally:
        detached.kill()
    wait_until(lambda: open_sweep().state == "interrupted")

    assert "interrupted" in invoke_command("sweeps")
    assert "Trial 0 stopped at epoch" in invoke_command("logs", "--follow")
    assert invoke_command("logs", "toy", "--trial", 0, "--json")["text"].startswith("epoch 1\n")
    assert "is not running. To resume: searchlab resume toy" in invoke_command("stop")
    assert "To train it: searchlab resume toy" in invoke_command("enqueue", "toy", "x=-2")
    for trial in open_sweep().trials:
        stop_trial("toy", trial.number)
    assert "running" not in [trial.state for trial in open_sweep().trials]

    assert "Sweep toy: running" in invoke_command("resume", "--detach")
    try:
        wait_for_sweep(lambda sweep: any(trial.params["x"] == -2 and trial.epochs for trial in sweep.trials))
    finally:
        assert invoke_command("stop", "--json") == {"sweep": "toy", "was_running": True, "state": "interrupted"}
    (enqueued,) = (trial for trial in open_sweep().trials if trial.params["x"] == -2)
    assert enqueued.resume.epoch == enqueued.epochs
    assert searchlab.read_log().count("Stopped by `searchlab stop`.") == 1
    trial_count = len(open_sweep().trials)
    assert invoke_command("delete", "toy", "--json", input="y\n")["run_count"] == trial_count + 1
    assert invoke_command("sweeps", "--json") == {"sweeps": []}


def test_error_in_a_detached_space_reaches_the_caller():
    with pytest.raises(UserError, match=r"params\.y: .* has no such field"):
        searchlab.run_sweep(toy.make_space(params={"y": RANGE}), name="sweep", detach=True)


def test_version():
    assert invoke_command("--version") == f"searchlab {version('searchlab')}\n"
    assert invoke_command("--version", "--json") == {"version": version("searchlab")}


@pytest.mark.parametrize("lost_bytes", [0, 5])
def test_request_applies_once_whenever_the_driver_is_killed(lost_bytes):
    """The kill precedes the deletion of the request's file. With `lost_bytes`, it also cuts the commit short."""
    sweep = run_inline(toy.make_space(trials=2))
    path = write_request(sweep.path, Request(sweep_id=sweep.id, params_to_enqueue={"x": 1.25}))
    with pytest.MonkeyPatch.context() as monkeypatch:

        def simulate_crash(recorder):
            raise SimulatedCrash

        monkeypatch.setattr(driver.StudyRecorder, "sync_journal", simulate_crash)
        assert run_inline(toy.make_space(trials=2)).enqueued_params == [{"x": 1.25}]
    assert path.exists()
    content = (sweep.path / JOURNAL_FILE).read_bytes()
    (sweep.path / JOURNAL_FILE).write_bytes(content[: len(content) - lost_bytes])
    sweep = run_inline(toy.make_space(trials=2))
    assert [trial.params for trial in sweep.trials[2:]] == [{"x": 1.25}]
    assert not path.exists()


def test_requests_to_an_earlier_run_or_sweep_have_no_effect(caplog):
    space = toy.make_space(trials=2, params={"x": RANGE, "sleep": 0.03})
    sweep = run_inline(space, crash_after=1)
    request_stop(sweep.path)
    write_request(sweep.path, Request(sweep_id="other", trial_to_stop=0))
    (sweep.path / REQUEST_DIRECTORY / "0.json").write_text("{")
    sweep = run_inline(space)
    assert (sweep.state, sweep.trials[0].state) == ("finished", "completed")
    assert not list((sweep.path / REQUEST_DIRECTORY).iterdir())
    assert "is corrupt" in caplog.text


def test_stop_interrupts_a_wait_outside_the_loop():
    with pytest.raises(Failure, match="searchlab stop"), SignalHandler() as signals, signals.poll_for_stop(lambda: 1):
        threading.Event().wait(60)


def test_stop_reaches_a_running_confirmation(monkeypatch):
    sweep = run_inline(toy.make_space(trials=1, params={"x": RANGE, "sleep": 0.02}))
    use_inline_executor(monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        confirmation = pool.submit(searchlab.confirm, sweep, seeds=50)
        wait_until(lambda: list_nested_paths(sweep.path))
        assert searchlab.stop_sweep()
        assert "searchlab stop" in str(confirmation.exception(60))
    with pytest.raises(UserError, match="its trials cannot be changed"):
        stop_trial(list_nested_paths(sweep.path)[0], 0)


def test_default_sweep_is_the_running_one_and_is_ambiguous_if_several_run():
    older = run_inline(toy.make_space(trials=1), name="older")
    newer = run_inline(toy.make_space(trials=1), name="newer")
    with acquire_driver_lock(older.path):
        assert invoke_command("stop", "--trial=0", "--json")["sweep"] == "older"
        with acquire_driver_lock(newer.path):
            for arguments in (["stop"], ["stop", "--trial=0"], ["enqueue", "x=1"]):
                with pytest.raises(UserError, match="Name one of: newer, older"):
                    invoke_command(*arguments)
    assert invoke_command("enqueue", "x=1", "--json")["sweep"] == "newer"
    assert "Enqueued: x=1" in invoke_command("status")


def test_log_has_the_end_of_a_trial_that_is_stopped_without_a_driver():
    sweep = run_inline(toy.make_space(trials=1), crash_after=2)
    trial = stop_trial(sweep, 0)
    assert f"Trial 0 stopped at epoch {trial.epochs}: loss" in read_log(sweep).splitlines()[-1]


def test_stop_of_a_trial_that_has_ended_or_does_not_exist():
    run_inline(toy.make_space(trials=1))
    assert "had already ended (completed) at epoch 9" in invoke_command("stop", "--trial=0")
    for number in (-1, 1):
        with pytest.raises(UserError, match=f"no trial {number}. Its trials are 0 to 0"):
            stop_trial(None, number)


@pytest.fixture
def mixed_sweep():
    params = {
        "x": RANGE,
        "n": {"low": 2, "high": 8, "step": 2},
        "kind": {"choices": ["a", "b"]},
        "deep": {"choices": [True, False]},
        "widths": {"choices": [[8, 4], [2]]},
        "lambda": {"low": 0.1, "high": 2, "when": {"kind": "b"}},
        "fault": {"choices": ["none", "*.png", "1.10"]},
        "noise": 0.0,
    }
    return run_inline(toy.make_space(trials=1, epochs=1, params=params, constraints=["x < n"]))


def test_enqueue_reads_values_as_users_type_them(mixed_sweep):
    typed = ["params.x=1e-1", "n=6.0", "kind='b'", "deep=False", "widths=[2]", " lambda = 1 ", "noise=0"]
    expected = {"x": 0.1, "n": 6, "kind": "b", "deep": False, "widths": [2], "lambda": 1.0, "noise": 0.0}
    configurations = [expected | {"fault": text} for text in ("*.png", "1.10")]
    for params in configurations:
        assert invoke_command("enqueue", *typed, f"fault={params['fault']}", "--json")["params"] == params
    enqueue_trial(mixed_sweep, configurations[0])
    assert json.dumps(open_sweep().enqueued_params, sort_keys=True) == json.dumps(configurations, sort_keys=True)


def test_enqueue_names_the_cause_of_an_invalid_value(mixed_sweep):
    messages = {
        "x=4": "x: 4.0 is outside the range -3.0 to 3.0",
        "x=0,5": "x: '0,5' is invalid",
        "x=nan": "x: nan is outside",
        "x=true": "x: expected a number",
        "n=5": "n: the values from 2 are 2 apart, and the nearest to 5 is",
        "kind=A": "kind: A is not among the choices: a, b",
        "kinds=a": "does not search this parameter. Did you mean 'kind'",
        "noise=1": "noise: the space fixes it at 0.0",
        "lambda=1": "lambda: it applies only when kind is b",
        "x=3 n=2": "it violates `x < n`",
        "x=0": "Trial 0 already has this configuration",
        "x=1 x=2": "x is given twice",
        "x = 1": "no spaces around =",
        "x=": "not 'x='",
        "sweep": "takes KEY=VALUE",
    }
    for typed, message in messages.items():
        with pytest.raises(UserError, match=message):
            invoke_command("enqueue", *typed.split())
    assert open_sweep().journal_offset == mixed_sweep.journal_offset


def test_enqueue_says_how_to_pass_a_reached_target(monkeypatch):
    run_inline(toy.make_space(trials=1, target=9))
    assert "searchlab resume sweep --set target=null" in invoke_command("enqueue", "x=2")
    use_inline_executor(monkeypatch)
    assert invoke_command("resume", "--set", "target=null", "--json")["trials"][-1]["params"] == {"x": 2}


def test_followed_log_survives_its_truncation(monkeypatch):
    sweep = run_inline(toy.make_space(), crash_after=1)
    monkeypatch.setattr(trial_logs, "MAX_LOG_BYTES", 100)
    monkeypatch.setattr(trial_logs, "KEPT_BYTES", 10)
    with driver.acquire_driver_lock(sweep.path):
        texts = searchlab.follow_log(sweep, trial=0)
        for output, expected in [(b"a" * 90, "a" * 90), (b"b" * 90, "output omitted"), (b"c", "c")]:
            trial_logs.append_output(sweep, 0, output)
            assert expected in next(texts)


def test_fatal_error_is_shown_before_the_wait_for_mlflow(monkeypatch, caplog):
    use_inline_executor(monkeypatch)
    messages = []

    class Mirror:
        def restart_if_dead(self):
            pass

        def finish(self, progress):
            messages.append(caplog.text)

    monkeypatch.setattr(driver, "run_mirror", lambda path: contextlib.nullcontext(Mirror()))
    with pytest.raises(UserError) as raised:
        searchlab.run_sweep(toy.make_space(metric="los"))
    assert f"error: {raised.value}" in messages[0]
