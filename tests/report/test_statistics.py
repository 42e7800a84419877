import statistics
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inline import run_inline
from report.fake_trainables import make_space
from scipy import stats

from searchlab.report.builder import build_report, build_report_table
from searchlab.report.importance import compute_importance, compute_win_rates
from searchlab.report.sections.configurations import compute_tukey_hsd
from searchlab.space.schema import Distribution
from searchlab.study.trial import Epoch, Trial
from searchlab.video.data import Video
from searchlab.video.report.phase_baselines import predict_with_lda

UNIT_RANGE = {"low": 0, "high": 1}


@given(st.lists(st.lists(st.integers(0, 4), max_size=5), min_size=2, max_size=8), st.sampled_from([1, -1]))
def test_win_rate_compares_pairs_at_their_last_common_epoch(curves, sign):
    """An empty curve represents a diverged trial."""
    trials = [
        Trial(number, {}, 0, 0, "stopped" if curve else "diverged", values=tuple(curve[:1]))
        for number, curve in enumerate(curves)
    ]
    for trial, curve in zip(trials, curves, strict=True):
        trial.history = [Epoch(0, {"m": sign * score}, 0, 0) for score in curve]

    def compare_curves(curve, other):
        length = min(len(curve), len(other))
        gap = max(curve[:length]) - max(other[:length]) if length else bool(curve) - bool(other)
        return (np.sign(gap) + 1) / 2

    expected = []
    for index, curve in enumerate(curves):
        expected.append(np.mean([compare_curves(curve, other) for other in curves[:index] + curves[index + 1 :]]))
    sweep = SimpleNamespace(trials=trials, space=SimpleNamespace(metric=["m"], signs=[sign]))
    assert list(compute_win_rates(sweep).values()) == pytest.approx(expected)


def test_early_stopping_preserves_win_rates_and_importance():
    params = {
        "unused": UNIT_RANGE,
        "x": UNIT_RANGE,
        "kind": {"choices": ["a", "b"]},
        "child": UNIT_RANGE | {"when": {"kind": "b"}},
    }
    settings = make_space("LogCurve", trials=60, epochs=27, sampler="random", params=params)
    stopped = run_inline(settings, "stopped")
    unpruned = run_inline(settings | {"asha": False}, "unpruned")
    assert sum(trial.state == "stopped" for trial in stopped.trials) > 40
    assert list(compute_win_rates(stopped).values()) == list(compute_win_rates(unpruned).values())
    percentages = dict(build_report_table(stopped, "importance").rows)
    assert percentages["kind"] > percentages["x"] > 15
    assert percentages["unused"] + percentages["child"] < 3  # child is active only if kind is b, but has no effect


def test_random_target_has_no_importance():
    rng = np.random.default_rng(0)
    distributions = dict.fromkeys("abc", Distribution(low=0, high=1))
    for _ in range(6):
        configurations = [dict(zip("abc", row, strict=True)) for row in rng.random((24, 3))]
        assert not compute_importance(distributions, configurations, rng.random(24)).fractions


def test_tukey_hsd_has_a_false_positive_rate_of_5_percent():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 6, 4)) + 5 * rng.normal(size=(20_000, 1, 4))  # noise plus a seed effect
    residual_std = np.sqrt(((scores - scores.mean(1, keepdims=True)).var(2, ddof=1)).mean(1))
    factor = compute_tukey_hsd(scores[0]) / residual_std[0]
    assert compute_tukey_hsd(scores[1]) == pytest.approx(factor * residual_std[1])
    assert np.mean(np.ptp(scores.mean(2), axis=1) > factor * residual_std) == pytest.approx(0.05, abs=0.006)


def test_tukey_hsd_of_two_rows_equals_the_paired_t_interval():
    scores = np.random.default_rng(1).normal(size=(2, 5))
    low, high = stats.ttest_rel(*scores).confidence_interval()
    assert compute_tukey_hsd(scores) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(
    ("mode", "expected_verdicts"), [("max", ["close", "worse", "close"]), ("min", ["worse", "close", "worse"])]
)
def test_grid_rows_follow_the_order_of_the_space(mode, expected_verdicts):
    params = {
        "kind": {"choices": ["b", "a", "nan"]},
        "unused": {"choices": [1.0, 0.0], "when": {"kind": "b"}},
        "noise": 0.05,
    }
    sweep = run_inline(make_space("LogCurve", mode=mode, sampler="grid", seeds=3, asha=False, params=params))
    table = build_report_table(sweep)
    assert table.columns == ["kind", "unused", "score", "cost", "seeds", "against the best"]
    assert [(kind.value, unused and unused.value) for kind, unused, *_ in table.rows] == [
        ("b", 1),
        ("b", 0),
        ("a", None),
        ("nan", None),
    ]
    values = [trial.value for trial in sweep.trials if trial.params["kind"] == "a"]
    assert vars(table.rows[2][2]) == {"mean": pytest.approx(np.mean(values)), "sd": statistics.stdev(values)}
    actual = [{"best mean": "close", "within noise": "close"}.get(row[-1], row[-1]) for row in table.rows]
    assert [actual[0], actual[2], actual[1]] == expected_verdicts
    assert table.rows[3][2:] == [None, None, "0 (3 diverged)", None]
    assert "over seeds" in table.caption and "best epoch" in table.caption


def test_grid_omits_scores_of_stopped_trials():
    params = {"x": {"choices": [0.0, -1.0, -2.0, -3.0]}}
    table = build_report(run_inline(make_space("LogCurve", sampler="grid", epochs=27, params=params))).tables_by_name[
        "configurations"
    ]
    assert table.rows[-1][1:] == [None, None, "0 (1 stopped)"]
    assert "cannot be distinguished from seed noise" in table.caption


@pytest.mark.parametrize("feature_count", [6, 90])
def test_linear_baseline_matches_reference_lda(feature_count):
    rng = np.random.default_rng(0)
    phases = rng.choice([0, 2, 3], 260, p=[0.6, 0.3, 0.1])
    inputs = (100 + rng.normal(size=(260, feature_count)) + np.eye(feature_count)[phases]) * rng.uniform(
        0.1, 10, feature_count
    )
    inputs[:, -1] = 3
    train, val = (
        Video("v", "train", phases[index], inputs[index].astype(np.float32), phases[index])
        for index in (np.s_[:60], np.s_[60:])
    )
    rows = (inputs - inputs[:60].mean(0))[:, :-1] / inputs[:60, :-1].std(0)
    classes, labels, counts = np.unique(train.phases, return_inverse=True, return_counts=True)
    means = np.array([rows[:60][labels == index].mean(0) for index in range(3)])
    covariance = np.cov((rows[:60] - means[labels]).T, bias=True) + np.eye(feature_count - 1)
    densities = np.array([stats.multivariate_normal(mean, covariance).logpdf(rows[60:]) for mean in means])
    assert predict_with_lda([train], [val])[0].tolist() == classes[(densities.T + np.log(counts)).argmax(1)].tolist()
