"""`compare`, and the confirmed seeds in `evaluate`."""

import json
import statistics
from dataclasses import replace
from pathlib import Path

import pytest
import toy
from inline import run_inline, use_inline_executor
from scipy import stats
from typer.testing import CliRunner

from searchlab import Sweep, UserError, compare, confirm, evaluate, promote
from searchlab.cli.main import app
from searchlab.registry.evaluation_log import read_evaluations
from searchlab.store import SPLITS, Store
from searchlab.study.checkpoints import delete_orphans, set_finalist_count

ENSEMBLE_TRAINABLE = f"{Path(__file__).parents[1]}/registry/phase_centroids.py:Averaged"

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture(autouse=True)
def run_without_ray(monkeypatch):
    use_inline_executor(monkeypatch)


def copy_dataset(name, transform):
    dataset = Store().open("d")
    Store().publish_dataset(
        name, dataset.description, [transform(video) for split in SPLITS for video in dataset.videos(split)]
    )


def list_retrainings(sweep):
    return sorted(path.name.split("-")[1] for path in sweep.path.glob("confirm/*"))


def test_winners_are_compared_with_corrections_and_runs_are_reused(run_centroids):
    copy_dataset("shifted", lambda video: replace(video, inputs=video.inputs + 1))
    good = run_centroids({"blur": 0.1}, name="good")
    bad = run_centroids(name="bad", params={"blur": 30}, seed=7)
    other = run_centroids(name="other", params={"blur": 0.1}, data="shifted")
    confirmation = confirm(good, seeds=6, top=1)

    comparison = compare([bad, "good", other.path])

    results = {result.label: result for result in comparison.configurations}
    assert comparison.configurations[-1].label == "bad"
    assert (results["good"].params, results["good"].values) == ({"blur": 0.1}, confirmation.winner.values)
    assert comparison.groups == ["d3", "d4", "d5", "d6"]
    pairs = {frozenset([pair.first, pair.second]): pair for pair in comparison.differences}
    assert not pairs[frozenset(["good", "other"])].detected
    for label, test_count in [("other", 3), ("good", 3 * 2)]:  # three pairs; confirm chose from two configurations
        pair = pairs[frozenset([label, "bad"])]
        expected = stats.ttest_rel(results[label].values, results["bad"].values).confidence_interval(
            1 - 0.05 / test_count
        )
        assert (pair.over_seeds.low, pair.over_seeds.high) == pytest.approx(expected)
        assert pair.detected_over_seeds

    notes = []
    assert compare(["bad", "good", "other"], note=notes.append) == comparison
    assert not any("Retraining" in note for note in notes)
    assert [list_retrainings(sweep) for sweep in (good, bad)] == [["confirm"], ["compare"]]
    assert "is better than bad" in CliRunner().invoke(app, ["compare", "good", "bad"]).stdout
    assert json.loads(CliRunner().invoke(app, ["compare", "bad", "good", "--json"]).stdout)["winner"] == "good"


def test_incomparable_sweeps_are_refused_before_any_training(run_centroids, tmp_path):
    copy_dataset("relabelled", lambda video: replace(video, phases=2 - video.phases))
    sweep = run_centroids()
    for name, overrides, expected in [
        ("metric", {"metric": "val/jaccard"}, "objectives are max val/accuracy and max val/jaccard"),
        ("mode", {"mode": "min"}, "objectives are max val/accuracy and min val/accuracy"),
        ("folds", {"folds": 2}, "one validation split and 2 folds"),
        ("labels", {"data": "relabelled"}, "whose validation groups or labels differ"),
    ]:
        with pytest.raises(UserError, match=expected):
            compare([sweep, run_centroids(name=name, **overrides)])
    for sweeps, expected in [(["s"], "at least two"), ("ss", "at least two"), (["s", sweep.path], "given twice")]:
        with pytest.raises(UserError, match=expected):
            compare(sweeps)
    assert list_retrainings(sweep) == []

    for name in ("a", "b"):
        (tmp_path / name).write_text(name)
        run_inline(toy.make_space(trials=1, epochs=1, inputs=[str(tmp_path / name)]), name)
    with pytest.raises(UserError, match="different input files"):
        compare(["a", "b"])


@pytest.mark.parametrize(
    ("overrides", "scored_folds", "unit"),
    [
        ({}, [None], "one model that trained on the train split"),
        ({"folds": 2, "trainable": ENSEMBLE_TRAINABLE}, [None], "the ensemble of its 2 fold models"),
        ({"folds": 2}, [0, 1], "its 2 fold models, scored separately and averaged"),
    ],
)
def test_evaluate_averages_the_confirmed_seeds_in_one_evaluation(run_centroids, overrides, scored_folds, unit):
    sweep = run_centroids(**overrides)
    promote(sweep)
    assert evaluate("s").record.seeds is None
    confirmation = confirm(sweep, seeds=3)

    record = evaluate("s").record

    retraining = Sweep(sweep.path / confirmation.directory)
    videos = sweep.open_dataset().videos("test")
    expected = [
        statistics.fmean(100 * retraining.load_trial(run, fold=fold).score(videos)["accuracy"] for fold in scored_folds)
        for run in retraining.trials
    ]
    accuracy = record.seeds.scores["strict/accuracy"]
    assert accuracy.values == pytest.approx(expected)
    assert (accuracy.mean, accuracy.std) == pytest.approx((statistics.fmean(expected), statistics.stdev(expected)))
    assert accuracy.std > 0
    assert (record.seeds.seeds, record.seeds.unit) == (confirmation.seeds, unit)
    assert read_evaluations()[1:] == [record]
    seeds_text = f"{accuracy.mean / 100:.4g} ± {accuracy.std / 100:.2g}"
    assert seeds_text in CliRunner().invoke(app, ["evaluate", "s"]).stdout
    assert seeds_text in CliRunner().invoke(app, ["models", "s/1"]).stdout

    delete_orphans(set_finalist_count(retraining, 1))  # as earlier versions of confirm did
    notes = []
    assert evaluate("s", note=notes.append).record.seeds is None
    assert "did not keep all" in notes[-1]
    if not overrides:
        assert compare([sweep, run_centroids(name="again")], seeds=3).groups
        assert list_retrainings(sweep) == ["compare", "confirm"]
