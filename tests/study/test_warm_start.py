import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from inline import use_inline_executor
from optuna.distributions import FloatDistribution

from searchlab import UserError, ingest_table, open_sweep, run_sweep
from searchlab.store import Store
from searchlab.study.samplers.warm_process import WarmStartedProcess
from searchlab.study.transform import SearchSpaceTransform
from searchlab.video.data import Description, Video

SPACE = toy.make_space(epochs=2, trials=4)


@pytest.fixture(autouse=True)
def inline_executor(monkeypatch):
    use_inline_executor(monkeypatch)


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_best_earlier_configurations_in_range_run_first_and_stay_off_the_leaderboard(sampler):
    start = [{"x": x} for x in (1.0, 1.25, -2.0)]
    earlier = run_sweep(SPACE | {"start": start, "asha": False}, name="old")
    params = {"x": {"low": 1.125, "high": 3}, "n": {"low": 1, "high": 9}}
    space = SPACE | {"params": params, "epochs": 1, "trials": 9, "sampler": sampler}
    sweep = run_sweep(space, name="new", warm_start=earlier)
    assert sweep.trials[1].params == {"x": 1.25, "n": 4}
    assert [trial.epochs for trial in sweep.trials] == [1] * 9

    shutil.rmtree(earlier.path)
    assert len(run_sweep(space | {"trials": 10}, name="new", warm_start="old").trials) == 10


@pytest.mark.parametrize(
    ("changes", "name", "source", "expected_message"),
    [
        ({}, "new", "olde", "no sweep 'olde'. Did you mean"),
        ({}, "old", "old", "cannot be its own --warm-start"),
        ({"params": {"n": {"low": 1, "high": 9}}}, "new", "old", "searched none of this space's parameters"),
        ({"params": {"x": {"low": 4, "high": 9}}}, "new", "old", "no scored trial within"),
        ({"params": {"x": {"choices": [0, 1]}}, "sampler": "grid"}, "new", "old", "takes no --warm-start"),
    ],
)
def test_unusable_warm_start_is_rejected(changes, name, source, expected_message):
    run_sweep(SPACE, name="old")
    with pytest.raises(UserError, match=expected_message):
        run_sweep(SPACE | changes, name=name, warm_start=source)
    assert open_sweep().name == "old"


def test_weight_follows_how_well_the_earlier_sweep_predicts_new_targets():
    transform = SearchSpaceTransform({"x": FloatDistribution(0, 1)})
    earlier_trials = [({"x": x}, x) for x in np.linspace(0, 1, 9)]
    points = np.linspace(0, 1, 12)[:, None]
    weights = []
    for targets in (points[:, 0], np.abs(points[:, 0] - 0.5), -points[:, 0]):
        model = WarmStartedProcess(transform, earlier_trials)
        model.fit_targets(points, targets, np.zeros(len(points)))
        np.testing.assert_allclose(model.predict_targets(points, points[:0])[0], targets, atol=0.1)
        weights.append(model.weight)
    assert weights[0] > 0.8 > 0.3 > weights[1] > weights[2] == 0


def publish_videos(name, splits):
    """`splits` maps each video's name to its split and the value of its one feature."""
    videos = [Video(video, split, np.arange(1), np.full((1, 2), value)) for video, (split, value) in splits.items()]
    Store().publish_dataset(name, Description(), videos)


def test_sweep_that_used_the_test_videos_is_rejected_also_through_another_warm_start():
    publish_videos("first", {"a": ("train", 0), "b": ("val", 1), "c": ("test", 2)})
    publish_videos("second", {"d": ("train", 3), "c": ("test", 2)})
    publish_videos("third", {"d": ("train", 3), "renamed": ("test", 1)})
    run_sweep(SPACE | {"data": "first"}, name="first")
    run_sweep(SPACE | {"data": "second"}, name="second", warm_start="first")
    for source in ("first", "second"):
        with pytest.raises(UserError, match=r"Data leakage: .* of first, .* Both contain renamed"):
            run_sweep(SPACE | {"data": "third"}, name="third", warm_start=source)
    Store().remove("first")
    with pytest.raises(UserError, match="no longer in the store"):
        run_sweep(SPACE | {"data": "third"}, name="third", warm_start="first")


def test_sweep_that_read_input_files_cannot_guide_one_with_a_test_split(tmp_path):
    (tmp_path / "rows.csv").write_text("a")
    publish_videos("videos", {"a": ("train", 0), "b": ("test", 1)})
    run_sweep(SPACE | {"inputs": [str(tmp_path / "rows.csv")]}, name="files")
    run_sweep(SPACE, name="second", warm_start="files")
    for source in ("files", "second"):
        with pytest.raises(UserError, match="depends on sweep files, which read input files"):
            run_sweep(SPACE | {"data": "videos"}, name="new", warm_start=source)


def test_sweep_that_used_the_test_rows_is_rejected_even_if_a_column_is_dropped(tmp_path):
    rng = np.random.default_rng(0)
    first, other = (pd.DataFrame(rng.random((100, 3)), columns=["a", "b", "y"]) for _ in range(2))
    for name, table in {"first": first, "narrow": first.drop(columns="b"), "other": other}.items():
        table.to_parquet(tmp_path / f"{name}.parquet")
        ingest_table(name, tmp_path / f"{name}.parquet", target="y")
    run_sweep(SPACE | {"data": "first"}, name="old")
    assert run_sweep(SPACE | {"data": "other"}, name="other", warm_start="old").finished
    with pytest.raises(UserError, match=r"Data leakage: .* test rows of narrow have the same features"):
        run_sweep(SPACE | {"data": "narrow"}, name="narrow", warm_start="old")
