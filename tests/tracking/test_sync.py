"""`sync` with deleted runs, shared names and text that MLflow does not accept."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inline import invoke_command, run_inline
from tracking.reporting import COLLIDING_METRICS, make_space

from searchlab.cli.report import write_report
from searchlab.tracking.links import replace_section
from searchlab.tracking.process import sync_sweep
from searchlab.tracking.text import sanitize_key

DESCRIPTIONS = st.lists(st.sampled_from(["a", "\n", "## b", "\\1", "<!-- c -->"]), max_size=6).map("".join)


def run_and_sync(space, name="sweep"):
    sweep = run_inline(space, name)
    sync_sweep(sweep)
    return sweep


def get_run(client, sweep, key="parent"):
    return client.get_run(sweep.read_run_ids()[str(key)])


def list_active_run_ids(client, sweep):
    return {run.info.run_id for run in client.search_runs([get_run(client, sweep).info.experiment_id])}


@pytest.mark.parametrize("deleted", ["experiment", "parent"])
def test_sync_restores_what_was_deleted(client, deleted):
    sweep = run_and_sync(make_space(0, 1, 2, trials=2))
    run_ids = sweep.read_run_ids()
    if deleted == "experiment":
        client.delete_experiment(get_run(client, sweep).info.experiment_id)
    else:
        client.delete_run(run_ids["parent"])

    sweep = run_and_sync(make_space(0, 1, 2, trials=3))

    assert sweep.read_run_ids().items() > run_ids.items()
    assert list_active_run_ids(client, sweep) == set(sweep.read_run_ids().values())


def test_report_restores_a_deleted_experiment(client):
    sweep = run_and_sync(make_space(0))
    client.delete_experiment(get_run(client, sweep).info.experiment_id)

    write_report([sweep.name])

    run = get_run(client, sweep)
    assert run.info.lifecycle_stage == "active"
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["report.html"]


def test_sync_recreates_a_parent_run_that_was_garbage_collected(client):
    sweep = run_and_sync(make_space(0, 1))
    parent_run_id = sweep.read_run_ids()["parent"]
    client.delete_run(parent_run_id)
    client._tracking_client.store._hard_delete_run(parent_run_id)

    new_parent_run_id = sync_sweep(sweep).parent_run_id

    assert new_parent_run_id != parent_run_id
    assert {get_run(client, sweep, number).data.tags["mlflow.parentRunId"] for number in (0, 1)} == {new_parent_run_id}


def test_undecodable_text_is_escaped_in_mlflow_and_in_the_report(client, tmp_path):
    sweep = run_and_sync(make_space(0, 9))

    assert r"cannot read caf\udce9.png\x00" in get_run(client, sweep, 1).data.tags["error"]
    assert invoke_command("report", "--json")["run_id"] == sweep.read_run_ids()["parent"]
    assert r"caf\udce9.png" in (sweep.path / "report.html").read_text()


def test_runs_are_found_beyond_the_first_page_of_experiments(client, home):
    sweep = run_and_sync(make_space(0))
    run_ids = sweep.read_run_ids()
    with closing(sqlite3.connect(home / "mlflow.db")) as database, database:
        database.executemany(
            "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, last_update_time) "
            "VALUES (?, '/none', 'active', 4e12, 4e12)",
            [(f"newer-{index}",) for index in range(1001)],
        )
    assert "sweep" not in {experiment.name for experiment in client.search_experiments()}

    sync_sweep(sweep)

    assert sweep.read_run_ids() == run_ids


def test_directories_of_one_name_have_separate_experiments_and_views(client, tmp_path):
    sweeps = [run_and_sync(make_space(0), tmp_path / parent / "net") for parent in ("a", "b")]

    experiments = [client.get_experiment(get_run(client, sweep).info.experiment_id) for sweep in sweeps]
    assert [experiment.name for experiment in experiments] == ["net", f"net-{sweeps[1].id[:8]}"]
    for sweep, experiment in zip(sweeps, experiments, strict=True):
        assert list_active_run_ids(client, sweep) == set(sweep.read_run_ids().values())
        assert sweep.read_run_ids()["parent"] in experiment.tags["mlflow.sharedViewState.trials"]


def test_a_sweep_that_starts_again_keeps_its_experiment(client):
    failed = run_and_sync(make_space(9, params={"k": 9}))
    experiment_id = get_run(client, failed).info.experiment_id

    sweep = run_and_sync(make_space(0))

    assert sweep.id != failed.id
    assert get_run(client, sweep).info.experiment_id == experiment_id


def test_reused_trial_numbers_get_new_runs(client, tmp_path):
    sweep = run_and_sync(make_space(0, 1, trials=1))
    shutil.copytree(sweep.path, tmp_path / "backup")
    shutil.copytree(sweep.path, tmp_path / "copy")
    first_run_id = run_and_sync(make_space(0, 1)).read_run_ids()["1"]

    copy_run_id = run_and_sync(make_space(0, 1), tmp_path / "copy").read_run_ids()["1"]
    shutil.rmtree(sweep.path)
    (tmp_path / "backup").rename(sweep.path)
    restored = run_and_sync(make_space(0, 1))

    assert len({first_run_id, copy_run_id, restored.read_run_ids()["1"]}) == 3
    assert list_active_run_ids(client, restored) == {copy_run_id, *restored.read_run_ids().values()}


def test_no_two_metrics_or_params_share_a_key(client):
    sweep = run_and_sync(make_space(seeds=2, params={"k": 3, "seed": 41}))

    run = get_run(client, sweep, 1)
    curves = {
        key: [metric.value for metric in client.get_metric_history(run.info.run_id, key)] for key in run.data.metrics
    }
    expected = {sanitize_key(name): [value] * 2 for name, value in COLLIDING_METRICS.items()}
    expected |= {"score": [3, 3], "step/best/score": [7, 7], "best/score": [3], "best/epoch": [1]}
    assert len(expected) == len(COLLIDING_METRICS) + 3
    assert curves.items() >= expected.items()
    assert (run.data.params["seed"], run.data.params["trial/seed"]) == ("41", "1")
    assert get_run(client, sweep, sweep.best.number).data.metrics["assessment/score"] == -1


def test_a_corrupt_checkpoint_does_not_block_sync(client, caplog):
    sweep = run_inline(make_space(0, 1))
    (sweep.fetch_checkpoint(sweep.trials[0]) / "k").write_text("changed")

    sync_sweep(sweep)

    assert "MLflow lacks files of trial 0" in caplog.text
    assert [len(client.list_artifacts(sweep.read_run_ids()[key], "checkpoint")) for key in "01"] == [0, 1]


@given(st.sets(st.text("a_./<(é:\udce9 ", max_size=4) | st.text("ab", max_size=2).map(("x" * 400).__add__)))
def test_sanitized_keys_are_valid_and_distinct(names):
    from mlflow.utils.validation import _validate_metric

    for name in names:
        _validate_metric(sanitize_key(name), 1.0, 1, 1)
    assert len(set(map(sanitize_key, names))) == len(names)


@given(DESCRIPTIONS, DESCRIPTIONS, DESCRIPTIONS)
def test_replacing_a_section_keeps_all_other_text(text, first, second):
    def write_sections(content):
        return replace_section(replace_section(text, "one", content), "two", "")

    assert replace_section(write_sections("## x"), "one", "## y") == write_sections("## y")
    result = replace_section(replace_section(text, "one", first), "one", second)
    assert result == replace_section(text, "one", second)
    assert set(text.splitlines()) <= set(result.splitlines()) | {""}
