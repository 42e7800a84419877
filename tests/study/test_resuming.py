import math
import shutil

import numpy as np
import pytest
import toy
from inline import run_inline

from searchlab import UserError, confirm, open_sweep, promote
from searchlab.execution import trial_runner
from searchlab.store import Store
from searchlab.video.data import Description, Video

NOISY_SPACE = toy.make_space(trials=4, sampler="grid", params={"x": {"choices": [0, 1, 2, 3]}, "noise": 1.0})


def get_results(sweep):
    return [
        (trial.state, trial.params, [(epoch.number, epoch.metrics) for epoch in trial.history])
        for trial in sweep.trials
    ]


@pytest.fixture
def save_first_epoch(monkeypatch):
    monkeypatch.setattr(trial_runner, "FIRST_SAVE_INTERVAL_SECONDS", 0)


@pytest.mark.parametrize("trainable", ["Toy", "NoCheckpoints"])
@pytest.mark.parametrize("crash_after", [1, 5, 9, 12])
def test_crash_and_resume_match_an_uninterrupted_sweep(save_first_epoch, trainable, crash_after):
    space = NOISY_SPACE | {"trainable": f"{toy.__file__}:{trainable}"}
    assert run_inline(space, workers=1, crash_after=crash_after).state == "interrupted"
    assert get_results(run_inline(space, workers=1)) == get_results(run_inline(space, "uninterrupted", workers=1))


def test_trial_resumes_from_its_checkpoint(save_first_epoch, tmp_path):
    space = toy.make_space(trials=1, params={"log_directory": str(tmp_path)})
    saved_epoch = run_inline(space, crash_after=4).trials[0].resume.epoch
    run_inline(space)
    steps = [int(line.split()[0]) for line in (tmp_path / "steps-0.0").read_text().splitlines()]
    assert steps == [1, 2, 3, 4, *range(saved_epoch + 1, 10)]


@pytest.mark.parametrize(
    ("damage", "expected_reason"),
    [(lambda path: (path / "epoch").write_text("7"), "its file epoch has changed"), (shutil.rmtree, "missing")],
)
def test_trial_with_corrupt_checkpoint_restarts(save_first_epoch, damage, expected_reason):
    sweep = run_inline(NOISY_SPACE, workers=1, crash_after=4)
    damage(sweep.fetch_directory(sweep.trials[0].resume.checkpoint))
    assert get_results(run_inline(NOISY_SPACE, workers=1)) == get_results(
        run_inline(NOISY_SPACE, "uninterrupted", workers=1)
    )
    assert expected_reason in (sweep.path / "logs" / "trial-0.log").read_text()


@pytest.mark.parametrize("pattern", ["*", "*best*"])
def test_running_trial_replaces_its_lost_best_checkpoint(save_first_epoch, monkeypatch, pattern):
    monkeypatch.setattr(trial_runner, "MAX_SAVE_TIME_FRACTION", math.inf)
    monkeypatch.setattr(trial_runner, "MAX_SAVE_BYTES_PER_SECOND", math.inf)
    space = toy.make_space(trials=1)
    sweep = run_inline(space, crash_after=8)
    assert sweep.trials[0].best.number == 6 < sweep.trials[0].resume.epoch
    for directory in (sweep.path / "checkpoints").glob(f"trial{pattern}"):
        shutil.rmtree(directory)
    assert run_inline(space).load_best().epoch == 6


def test_load_incompatible_with_save_stops_the_sweep_after_one_trial():
    with pytest.raises(UserError, match=r"(?s)BrokenLoad\.load cannot read what its save wrote.*epock"):
        run_inline(toy.make_space(trainable=f"{toy.__file__}:BrokenLoad"), workers=1)
    assert [trial.epochs for trial in open_sweep().trials if trial.history] == [9]


def test_no_winner_while_the_best_trial_is_paused():
    space = toy.make_space(start=[{"x": 1}], asha=False)
    sweep = run_inline(space, workers=1, crash_after=12)
    assert [(trial.state, trial is sweep.best) for trial in sweep.trials] == [("completed", False), ("running", True)]
    for function in (promote, confirm, type(sweep).load_best):
        with pytest.raises(UserError, match=r"its best trial, 1, has not ended.*--time 1s"):
            function(sweep)
    finished = run_inline(space | {"time": 1e-6})
    assert (len(finished.trials), finished.get_winner().number) == (2, 1)


def test_journal_truncated_at_any_offset_resumes():
    space = NOISY_SPACE | {"trainable": f"{toy.__file__}:NoCheckpoints"}
    uninterrupted = run_inline(space, workers=1)
    journal = (uninterrupted.path / "journal.log").read_bytes()
    for size in np.random.default_rng(0).integers(len(journal), size=15):
        (uninterrupted.path / "journal.log").write_bytes(journal[:size])
        assert get_results(run_inline(space, workers=1)) == get_results(uninterrupted)


def test_larger_budget_extends_a_moved_sweep(tmp_path):
    first = run_inline(toy.make_space())
    moved = shutil.move(first.path, tmp_path / "elsewhere")
    extended = run_inline(toy.make_space(trials=14), moved)
    for before, after in zip(first.trials, extended.trials[:8], strict=True):
        assert (after.params, after.history[: before.epochs]) == (before.params, before.history)
        if before.state == "completed":  # With more trials, the scheduler may promote a stopped one.
            assert (after.state, after.epochs) == ("completed", before.epochs)
    assert len(extended.trials) == 14
    assert open_sweep(str(moved)).load_best().epoch == extended.best.best.number


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"epochs": 5}, "epochs was 9, and is now 5"),
        ({"params": {"x": {"low": -3, "high": 2}}}, 'params.x was {"high": 3.0'),
        ({"asha": False}, "asha was not set, and is now false"),
        ({"trainable": f"{toy.__file__}:NoCheckpoints"}, "trainable was"),
    ],
)
def test_changed_space_is_rejected(change, expected_message):
    expected = get_results(run_inline(toy.make_space()))
    with pytest.raises(UserError, match="--name NEW --warm-start sweep") as error:
        run_inline(toy.make_space(**change))
    assert expected_message in str(error.value)
    assert get_results(run_inline(toy.make_space())) == expected


def test_changed_data_is_rejected():
    def publish_dataset(value):
        Store().publish_dataset("d", Description(), [Video("v", "train", np.arange(1), np.full((1, 2), value))])

    publish_dataset(0)
    run_inline(toy.make_space(data="d"))
    Store().remove("d")
    publish_dataset(1)
    with pytest.raises(UserError, match="data was d"):
        run_inline(toy.make_space(data="d"))


def test_code_change_in_an_imported_file_is_rejected_unless_cosmetic(tmp_path):
    (tmp_path / "parts").mkdir()
    shutil.copy(toy.__file__, tmp_path / "parts" / "base.py")
    (tmp_path / "parts" / "middle.py").write_text("from .base import Toy\n")
    (tmp_path / "my-model.py").write_text("from parts.middle import Toy as Mine\n")
    space = toy.make_space(trainable=f"{tmp_path}/my-model.py:Mine")
    run_inline(space)
    (tmp_path / "parts" / "middle.py").write_text("# A note\nfrom .base import (Toy)\n")
    run_inline(space)
    (tmp_path / "parts" / "middle.py").write_text("from .base import NoCheckpoints as Toy\n")
    with pytest.raises(UserError, match=r"code changed, in parts/middle\.py"):
        run_inline(space)
    shutil.rmtree(tmp_path / "parts")
    assert open_sweep().load_best().epoch == 6  # loaded from the sweep's code snapshot


def test_directory_with_unrelated_files_is_rejected(tmp_path):
    (tmp_path / "checkpoints" / "unrelated").mkdir(parents=True)
    with pytest.raises(UserError, match="not a sweep's"):
        run_inline(toy.make_space(), tmp_path)
    assert (tmp_path / "checkpoints" / "unrelated").exists()


def test_cmaes_resumes_at_its_generation_without_unpickling(monkeypatch):
    def get_generations(sweep):
        return [trial.system_attrs.get("cma:generation", 0) for trial in sweep.study().trials]

    monkeypatch.delattr("pickle.loads")
    space = toy.make_space(
        sampler="cmaes", epochs=1, params={"x": {"low": -3, "high": 3}, "lambda": {"low": 0, "high": 1}}
    )
    last_generation = get_generations(run_inline(space | {"trials": 30}))[-1]
    assert get_generations(run_inline(space | {"trials": 31}))[-1] >= last_generation >= 3
