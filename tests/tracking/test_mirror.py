import json
import math

import toy
from inline import run_inline

from searchlab.study import events
from searchlab.study.journal import JOURNAL_FILE, append_event
from searchlab.study.trial import Epoch
from searchlab.tracking.mirror import Mirror
from searchlab.tracking.process import sync_sweep


def test_mlflow_follows_a_sweep_through_a_crash_and_an_extension(client):
    start = [{"x": 1, "fault": "nan"}, {"x": 1.1, "fault": "raise"}, {"x": -3}]
    space = toy.make_space(trainable=f"{toy.__file__}:Assessing", start=start, finalists=1, trials=4)
    space |= {"sampler": "random", "asha": {"grace": 4}}

    crashed = run_inline(space, crash_after=4)
    Mirror(crashed, client).sync_runs(is_running=True)
    assert client.get_run(crashed.read_run_ids()["0"]).info.status == "RUNNING"
    sync_sweep(crashed)
    assert client.get_run(crashed.read_run_ids()["0"]).data.tags["outcome"] == "interrupted"

    first = run_inline(space)
    sync_sweep(first)
    (first.path / "mlflow-runs.json").unlink()
    sweep = run_inline(space | {"trials": 20})
    sync_sweep(sweep)
    sync_sweep(sweep)  # a repeated sync changes nothing

    run_ids = sweep.read_run_ids()
    experiment_id = client.get_experiment_by_name("sweep").experiment_id
    assert {run.info.run_id for run in client.search_runs([experiment_id])} == set(run_ids.values())
    assert len(run_ids) == 21
    statuses = {"completed": "FINISHED", "stopped": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}
    assert {trial.state for trial in sweep.trials} == set(statuses)
    assert sweep.best.number != first.best.number
    for trial in sweep.trials:
        run = client.get_run(run_ids[str(trial.number)])
        assert (run.info.status, run.data.tags["outcome"]) == (statuses[trial.state], trial.state)
        assert run.data.tags["mlflow.parentRunId"] == run_ids["parent"]
        assert float(run.data.params["x"]) == trial.params["x"]
        score = run.data.metrics.get("best/loss", math.nan)
        assert math.isnan(score) if trial.value is None else score == trial.value
        curve = sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, "size"))
        assert curve == [(epoch.number, epoch.metrics["size"]) for epoch in trial.history]
        assert bool(client.list_artifacts(run.info.run_id, "checkpoint")) == (trial is sweep.best)
    assert "the toy broke" in client.get_run(run_ids["2"]).data.tags["error"]
    winner_run_id = run_ids[str(sweep.best.number)]
    assert client.get_run(winner_run_id).data.metrics["assessed"] == 18
    assert [file.path for file in client.list_artifacts(winner_run_id, "assessment")] == ["assessment/figure.txt"]
    assert client.get_run(run_ids["parent"]).data.metrics["best/loss"] == sweep.best.value


def test_run_follows_a_trial_that_pauses_ends_continues_and_fails(client):
    sweep = run_inline(toy.make_space(trials=1, epochs=1))
    mirror = Mirror(sweep, client)

    def report_epoch(number, loss, trial_number=1):
        return events.EpochReported(trial_number=trial_number, epoch=Epoch(number, {"loss": loss}, 1.0, float(number)))

    def end_trial(state, time, trial_number=1):
        return events.TrialEnded(trial_number=trial_number, state=state, error=None, out_of_time=False, time=time)

    def start_trial(number, **params):
        return events.TrialStarted(trial_number=number, params={"x": 1.0} | params, seed=0, started=1.0)

    def sync_events(*new_events, key="1"):
        for event in new_events:
            append_event(sweep.path / JOURNAL_FILE, event)
        sweep.read_journal()
        mirror.sync_runs(is_running=True)
        run = client.get_run(sweep.read_run_ids()[key])
        steps = sorted(metric.step for metric in client.get_metric_history(run.info.run_id, "loss"))
        return run.info.status, run.data.tags["outcome"], run.data.metrics["best/loss"], steps

    pause, promote = (events.PauseChanged(trial_number=1, is_paused=is_paused) for is_paused in (True, False))
    reopen = events.TrialReopened(trial_number=1, keeps_resume=True)
    assert sync_events(start_trial(1), report_epoch(1, 0.5)) == ("RUNNING", "running", 0.5, [1])
    assert sync_events(pause) == ("SCHEDULED", "paused", 0.5, [1])
    assert sync_events(promote, report_epoch(2, 0.4), pause) == ("SCHEDULED", "paused", 0.4, [1, 2])
    assert sync_events(end_trial("stopped", 3.0)) == ("FINISHED", "stopped", 0.4, [1, 2])
    mirror = Mirror(sweep, client)  # It finds the run in the same state, but with fewer epochs.
    continued = sync_events(reopen, report_epoch(3, 0.3), report_epoch(4, 0.6), end_trial("stopped", 5.0))
    assert continued == ("FINISHED", "stopped", 0.3, [1, 2, 3, 4])

    assert sync_events(start_trial(2, n=7), report_epoch(1, 0.1, 2), key="2")[2] == 0.1
    assert client.get_run(sweep.read_run_ids()["0"]).data.params["n"] == "default"
    status, _, score, _ = sync_events(end_trial("failed", 6.0, 2), key="2")
    assert status == "FAILED" and math.isnan(score)


def test_params_that_tell_trials_apart_have_a_column_and_a_value(client):
    params = {"kind": {"choices": ["a", "b"]}, "n": {"choices": [2], "when": {"kind": ["b"]}}, "deep": False}
    sweep = run_inline(toy.make_space(trials=2, epochs=1, params=params, start=[{"kind": "b", "lambda": 3.0}]))

    sync_sweep(sweep)

    assert [client.get_run(sweep.read_run_ids()[key]).data.params for key in "01"] == [
        {"kind": "a", "n": "inactive", "lambda": "1.0", "deep": "false"},
        {"kind": "b", "n": "2", "lambda": "3.0", "deep": "false"},
    ]
    view = json.loads(client.get_experiment_by_name("sweep").tags["mlflow.sharedViewState.trials"])
    columns = [column for column in json.loads(view["state"])["selectedColumns"] if column.startswith("params.")]
    assert columns == ["params.`kind`", "params.`n`", "params.`lambda`"]
    assert sweep.defaults == {"kind": "a", "n": 4, "lambda": 1.0}
