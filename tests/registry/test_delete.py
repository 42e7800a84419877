"""Deleting a sweep: what goes with it, and what must stay."""

import shutil
from pathlib import Path

import pytest
import toy
from inline import run_inline, use_inline_executor
from typer.testing import CliRunner

from searchlab import Failure, UserError, confirm, delete_sweep, evaluate, list_sweeps, promote, refit
from searchlab.cli.main import app
from searchlab.registry.evaluation_log import read_evaluations
from searchlab.study.origin import list_nested_paths
from searchlab.study.sweep import Sweep
from searchlab.tracking.client import create_client
from searchlab.tracking.process import sync_sweep

AVERAGED = f"{Path(__file__).with_name('phase_centroids.py')}:Averaged"


def list_run_ids():
    client = create_client()
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return {run.info.run_id for run in client.search_runs(experiment_ids)}


def test_registered_model_and_its_evaluations_outlive_the_sweep(run_sweep, monkeypatch, tmp_path):
    use_inline_executor(monkeypatch)
    sweep = run_sweep({"blur": 0.0}, trainable=AVERAGED, storage=str(tmp_path / "shared"))
    confirm(seeds=3, top=1)
    promotion = promote()
    refit()
    for path in [sweep.path, *list_nested_paths(sweep.path)]:
        sync_sweep(Sweep(path))
    record = evaluate("s").record
    run_ids = list_run_ids()
    linked_ids = {sweep.read_run_ids()[key] for key in ("parent", str(promotion.manifest.trial))}

    deletion = delete_sweep("s")
    assert (deletion.models, len(deletion.storage)) == (["s/1"], 3)
    assert list_run_ids() >= {promotion.run_id, *linked_ids}
    assert len(run_ids - list_run_ids()) == deletion.run_count > 0
    assert not sweep.path.exists()
    assert not list((tmp_path / "shared/sweeps").iterdir())
    assert read_evaluations() == [record]
    repeated = evaluate("s").record
    assert (repeated.scores, len(repeated.seeds.seeds), repeated.seeds) == (record.scores, 3, record.seeds)


def test_delete_asks_first_and_frees_the_name(home):
    sweep = run_inline(toy.make_space(trials=1))
    sync_sweep(sweep)
    assert list(home.rglob("checkpoint/epoch"))
    for answer, error_type in [("", UserError), ("\n", Failure), ("no\n", Failure)]:
        with pytest.raises(error_type, match=r"Nothing was deleted|--yes"):
            CliRunner().invoke(app, ["delete", "sweep"], input=answer, catch_exceptions=False)
    assert len(list_run_ids()) == 2
    assert "Deleted sweep sweep" in CliRunner().invoke(app, ["delete", "sweep"], input="Y\r\n").stdout
    assert (list_sweeps(), list_run_ids(), list(home.rglob("epoch"))) == ([], set(), [])
    sync_sweep(run_inline(toy.make_space(trials=1), crash_after=1))
    assert create_client().get_experiment_by_name("sweep").lifecycle_stage == "active"
    assert delete_sweep("sweep").run_count == 2


def test_deleting_a_copy_keeps_what_it_shares_and_the_users_files(tmp_path):
    sweep = run_inline(toy.make_space(trials=1, storage=str(tmp_path / "shared")))
    sync_sweep(sweep)
    copy = shutil.copytree(sweep.path, tmp_path / "copy")
    (copy / "notes.txt").touch()
    delete_sweep(copy)
    assert [path.name for path in copy.iterdir()] == ["notes.txt"]
    assert len(list_run_ids()) == 2
    assert sweep.best.checkpoint in sweep.storage.list_keys()


def test_corrupt_sweep_is_deleted_only_in_the_workspace(home, tmp_path):
    for directory in (tmp_path / "project", home / "sweeps/corrupt"):
        (directory / "logs").mkdir(parents=True)
        (directory / "sweep.json").write_text('{"method": "bayes"}')
    with pytest.raises(UserError, match="is corrupt"):
        delete_sweep(tmp_path / "project")
    delete_sweep("corrupt")
    assert (tmp_path / "project/logs").exists()
    assert not (home / "sweeps/corrupt").exists()
