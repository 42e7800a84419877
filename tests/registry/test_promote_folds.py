"""Promoting a sweep with folds: as an ensemble, or as a refit."""

from pathlib import Path

import numpy as np
import pytest
from inline import use_inline_executor

from searchlab import Predictor, UserError, confirm, evaluate, load_registered, promote
from searchlab.cli.leaderboard import display_progress, render_leaderboard
from searchlab.cli.output import get_console
from searchlab.registry.client import fetch_model
from searchlab.report.builder import build_report
from searchlab.selection.refit import refit
from searchlab.trainable.folds import REFIT_OBJECTIVE

TRAINABLES_PATH = Path(__file__).with_name("phase_centroids.py")
AVERAGED = f"{TRAINABLES_PATH}:Averaged"
EXACT = {"blur": 0.0, "memory": 0.6}


@pytest.fixture(autouse=True)
def train_inline(monkeypatch):
    use_inline_executor(monkeypatch)


def get_outcomes(promotion):
    return {check.name: check.outcome for check in promotion.manifest.checks}


def compute_centroids(videos):
    rows = np.concatenate([video.inputs for video in videos])
    phases = np.concatenate([video.phases for video in videos])
    return np.array([rows[phases == phase].mean(0) for phase in range(3)])


def test_ensemble_is_the_default_and_a_finished_refit_replaces_it(run_sweep, publish_dataset, capsys):
    from mlflow import pyfunc

    sweep = run_sweep(EXACT, trainable=AVERAGED, folds="auto")
    dataset = sweep.open_dataset()
    videos = [*dataset.videos("train"), *dataset.videos("val")]
    members = [sweep.load_best(fold=fold) for fold in range(4)]
    for member, held_out in zip(members, sweep.list_held_out_groups(dataset).values(), strict=True):
        names = {video.name for video in held_out}
        np.testing.assert_allclose(member.centroids, compute_centroids([v for v in videos if v.name not in names]))

    promotion = promote()
    manifest = promotion.manifest
    assert (manifest.method, manifest.causal, manifest.estimate) == ("ensemble", True, sweep.estimate)
    assert [get_outcomes(promotion)[name] for name in ("score", "causality", "streaming")] == ["passed"] * 3
    registered = fetch_model("s")
    assert f"{sweep.estimate.value:.4g}" in registered.read_card().partition("Estimate for new data")[2]
    inputs = dataset.videos("test")[0].inputs
    expected = np.mean([member.predict(inputs) for member in members], 0)
    np.testing.assert_allclose(sweep.load_best().predict(inputs), expected)
    np.testing.assert_allclose(pyfunc.load_model(str(registered.path)).predict(inputs).iloc[:, 1:], expected)
    predictor = Predictor("s")
    np.testing.assert_allclose([list(predictor.push(row).probabilities.values()) for row in inputs], expected)
    accuracy = sweep.load_best().score(dataset.videos("test"))["accuracy"]
    assert evaluate("s").record.scores["strict"]["accuracy"]["mean"] == pytest.approx(100 * accuracy)
    publish_dataset("other", seed=1, splits=["test"], names=[dataset.videos("val")[0].name])
    with pytest.raises(UserError, match=r"Data leakage: .* training split of model"):
        evaluate("s", data="other")

    with display_progress() as show_progress:
        refitted = refit(progress=show_progress)
    get_console(stderr=True).print(render_leaderboard(refitted))
    output = capsys.readouterr().err
    assert "refit completed at epoch 1" in output
    assert REFIT_OBJECTIVE not in output
    promotion = promote()
    assert (promotion.version, promotion.manifest.method, get_outcomes(promotion)["score"]) == (2, "refit", "passed")
    assert promotion.manifest.metrics == manifest.metrics
    np.testing.assert_allclose(load_registered("s").centroids, compute_centroids(videos))
    assert set(promotion.manifest.data.train) == {video.name for video in videos}

    with pytest.raises(UserError, match="has folds, and so no single model"):
        promote(method="single")

    run_sweep(EXACT, name="plain", trainable=AVERAGED)
    with pytest.raises(UserError, match="has no folds, and so no ensemble"):
        promote("plain", method="ensemble")
    with pytest.raises(UserError, match="was scored on 4 folds, and this model on the val split"):
        promote("plain", model="s", method="single")


@pytest.mark.parametrize(
    ("fault", "method", "check"),
    [("scrambled", "ensemble", "score"), ("scrambled", "refit", "score"), ("peek", "ensemble", "causality")],
)
def test_checks_reject_a_faulty_model(run_sweep, fault, method, check):
    run_sweep(trainable=AVERAGED, folds=2, params=EXACT | {"fault": fault})
    with pytest.raises(UserError, match=f"The {check} check failed"):
        promote(method=method)


@pytest.mark.parametrize("changes", [{}, {"trainable": f"{TRAINABLES_PATH}:Checkpointed"}], ids=["encoder", "no-model"])
def test_promote_refits_models_that_cannot_be_averaged(run_sweep, changes):
    run_sweep(EXACT, folds=2, **changes)
    with pytest.raises(UserError, match="cannot be averaged"):
        promote(method="ensemble")
    assert promote().manifest.method == "refit"
    model = load_registered("s")
    if changes:
        assert len(model.inner.data.train) == 7


def test_confirm_and_the_report_score_each_video_out_of_fold(run_sweep):
    sweep = run_sweep(EXACT, trainable=AVERAGED, folds=7)
    confirmation = confirm(seeds=3, top=1)
    assert sorted(confirmation.groups) == [f"d{index}" for index in range(7)]
    assert confirmation.winner.score.mean == pytest.approx(sweep.best.value)
    (difference,) = confirmation.differences
    assert difference.over_groups.mean == pytest.approx(difference.over_seeds.mean)
    report = build_report(sweep)
    assert next(iter(report.summary)) == "Estimate for new data"
    assert report.tables_by_name["baselines"].rows[0][1].mean == pytest.approx(sweep.best.value)
