import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from searchlab.selection import statistics

RUN_COUNT = 2000


def simulate_confirmation(
    rng,
    *,
    searched_count=24,
    seed_count=5,
    group_count=8,
    noise_scales=(1,),
    interaction_std=0.0,
    true_gain=0.0,
    use_groups=True,
):
    """Simulate a search, and a confirmation of its top three and the defaults, which are configuration 0.

    All configurations have the same expected score, except that configuration 1 adds `true_gain`. `interaction_std`
    scales the effect of each (configuration, group) pair, which is the same in the search and the confirmation.
    """
    noise_scale = np.resize(noise_scales, searched_count)[:, None, None]
    group_effects = interaction_std * rng.normal(size=(searched_count, 1, group_count))
    group_effects += 5 * rng.normal(size=group_count)
    group_effects[1] += true_gain
    run_noise = rng.normal(size=(searched_count, 1 + seed_count, 1))
    noise = run_noise + rng.normal(size=(searched_count, 1 + seed_count, group_count))
    scores = group_effects + noise_scale * noise + rng.normal(size=(1 + seed_count, 1))
    selected = np.argsort(-scores[:, 0].mean(1))[:3].tolist()
    candidates = np.array(sorted({0, *selected}))
    candidates = candidates[statistics.rank_by_mean(scores[candidates, 1:].mean(2), 1)]
    retrained = scores[candidates, 1:]
    differences = statistics.compare_pairs(
        list(map(str, candidates)),
        retrained.mean(2),
        retrained if use_groups else None,
        1,
        unselected_label=None if 0 in selected else "0",
        searched_count=searched_count,
    )
    return differences, retrained.mean(2)


@pytest.mark.parametrize(
    "scenario",
    [
        {"use_groups": False},
        {"use_groups": False, "seed_count": 3},
        {"use_groups": False, "noise_scales": (0.1, 1, 5)},
        {},
        {"interaction_std": 2},
        {"interaction_std": 10},
        {"interaction_std": 10, "group_count": 3, "searched_count": 100},
    ],
    ids=str,
)
def test_false_positive_rate_is_at_most_error_rate(scenario):
    rng = np.random.default_rng(0)
    false_count = sum(
        any(pair.detected for pair in simulate_confirmation(rng, **scenario)[0]) for _ in range(RUN_COUNT)
    )
    print(f"{scenario}: {false_count / RUN_COUNT:.2%} false positives")
    assert (
        stats.binomtest(false_count, RUN_COUNT, statistics.ERROR_RATE, "greater").pvalue > 0.1
    )  # within sampling error


def test_uncorrected_t_test_exceeds_error_rate():
    rng = np.random.default_rng(0)
    runs = (simulate_confirmation(rng, use_groups=False)[1] for _ in range(RUN_COUNT))
    false_rate = np.mean(
        [any(statistics.estimate_mean(values[0] - other).low > 0 for other in values[1:]) for values in runs]
    )
    print(f"uncorrected t-test: {false_rate:.2%} false positives")
    assert false_rate > 2 * statistics.ERROR_RATE


@pytest.mark.parametrize("scenario", [{"use_groups": False}, {"interaction_std": 0.5}], ids=str)
def test_true_gain_is_detected(scenario):
    rng = np.random.default_rng(0)
    runs = [simulate_confirmation(rng, true_gain=5, **scenario)[0] for _ in range(200)]
    power = np.mean([any(pair.detected and pair.first == "1" for pair in differences) for differences in runs])
    print(f"{scenario}: {power:.1%} detected")
    assert power > 0.95


@given(st.lists(st.floats(-10, 10), min_size=2, max_size=9, unique=True).filter(lambda values: np.ptp(values) > 1e-3))
def test_interval_matches_scipy_t_interval(values):
    estimate = statistics.estimate_mean(np.array([*values, np.nan]))
    expected = stats.ttest_1samp(values, 0)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected.confidence_interval()), abs=1e-9)


def test_crossed_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    samples = (rng.normal(size=(5, 1)) + rng.normal(size=8) + rng.normal(size=(5, 8)) for _ in range(2000))
    estimates = [statistics.estimate_crossed_mean(values, 0.05) for values in samples]
    assert 0.93 < np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) < 0.975


@pytest.mark.parametrize(("gap", "detected"), [(0.0, False), (1e-15, False), (0.01, True)])
def test_rounding_error_is_not_detected_at_zero_variance(gap, detected):
    values = np.array([[0.3 - gap] * 3, [0.3] * 3])
    (difference,) = statistics.compare_pairs(["a", "b"], values, values[..., None].repeat(4, 2), -1)
    assert difference.detected == detected


def test_configuration_with_failed_seed_ranks_last_and_is_never_better():
    values = np.array([[9, 9.01, np.nan, 9.02], [1, 1.01, 1.03, 1.02]])
    assert statistics.rank_by_mean(values, 1) == [1, 0]
    (difference,) = statistics.compare_pairs(["a", "b"], values, None, 1)
    assert difference.over_seeds.low > 0
    assert not difference.detected
