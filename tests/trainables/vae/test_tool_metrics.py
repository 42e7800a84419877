import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from searchlab.video import tool_metrics

SEEDS = st.integers(0, 2**32 - 1)


def sample_labels(rng, count):
    return rng.permutation(np.r_[True, True, False, rng.random(count - 3) < rng.random()])


def assert_matches_sklearn(ranking, queries):
    assert ranking.ap == pytest.approx(np.mean([average_precision_score(*query) for query in queries]), abs=1e-12)
    assert ranking.auroc == pytest.approx(np.mean([roc_auc_score(*query) for query in queries]), abs=1e-12)


@given(SEEDS, st.integers(3, 200), st.sampled_from([1, 2, 5, 10**9]))
def test_ap_auroc_and_precision_match_sklearn_with_ties(seed, count, level_count):
    rng = np.random.default_rng(seed)
    has_tool = sample_labels(rng, count)
    values = rng.integers(level_count, size=count).astype(float)
    ranking = tool_metrics.rank_by_score(values, has_tool)
    assert_matches_sklearn(ranking, [(has_tool, values)])
    precision, recall, _ = precision_recall_curve(has_tool, values)
    expected = [precision[recall >= level - 1e-9][-1] for level in tool_metrics.RECALL_LEVELS]
    np.testing.assert_allclose(ranking.precision, expected)


@given(SEEDS, st.integers(3, 14), st.integers(1, 14))
def test_cosine_ranking_matches_sklearn_with_repeated_frames(seed, count, unique_count):
    rng = np.random.default_rng(seed)
    has_tool = sample_labels(rng, count)
    unique_encodings = rng.normal(size=(unique_count, 20))
    indices = rng.integers(unique_count, size=count)
    cosines = cosine_similarity(unique_encodings)[indices][:, indices]
    queries = [(np.delete(has_tool, query), np.delete(cosines[query], query)) for query in np.flatnonzero(has_tool)]
    assert_matches_sklearn(tool_metrics.rank_by_cosine(unique_encodings[indices], has_tool), queries)


@pytest.mark.parametrize("length", [1, 2, 5])
def test_frame_score_is_maximum_over_its_sequences(length):
    rng = np.random.default_rng(length)
    has_tool = sample_labels(rng, 40)
    starts = np.r_[0:10, 22:30]
    states = rng.normal(size=(len(starts), 4))
    queries = []
    for start, cosines in zip(starts, cosine_similarity(states), strict=True):
        others = [frame for frame in range(40) if not start <= frame < start + length]
        scores = [max(cosines[(starts <= frame) & (frame < starts + length)], default=-9) for frame in others]
        if has_tool[start : start + length].any():
            queries.append((has_tool[others], scores))
    assert_matches_sklearn(tool_metrics.rank_by_sequence(states, starts, length, has_tool), queries)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_collapsed_encodings_score_no_better_than_chance(value):
    has_tool = np.arange(100) < 70
    ranking = tool_metrics.rank_by_cosine(np.full((100, 7), value), has_tool)
    assert (ranking.ap, ranking.auroc) == pytest.approx((69 / 99, 0.5))


def test_non_finite_encodings_score_nan():
    encodings = np.ones((5, 2))
    encodings[3, 0] = np.nan
    assert np.isnan(tool_metrics.rank_by_cosine(encodings, np.arange(5) < 3).ap)


def test_query_sampling_is_deterministic_and_accurate(monkeypatch):
    rng = np.random.default_rng(0)
    has_tool = rng.random(1500) < 0.7
    encodings = rng.normal(size=(1500, 8)) + has_tool[:, None]
    exact = tool_metrics.rank_by_cosine(encodings, has_tool).ap
    monkeypatch.setattr(tool_metrics, "MAX_QUERIES", 300)
    first, second = (tool_metrics.rank_by_cosine(encodings, has_tool).ap for _ in range(2))
    assert first == second != exact
    assert first == pytest.approx(exact, abs=0.01)


def test_peak_memory_is_bounded_on_cholec80_sized_split(monkeypatch):
    monkeypatch.setattr(tool_metrics, "MAX_QUERIES", 200)
    rng = np.random.default_rng(0)
    encodings = rng.standard_normal((98_000, 20), np.float32)
    has_tool = rng.random(98_000) < 0.85
    tracemalloc.start()
    tool_metrics.rank_by_cosine(encodings, has_tool)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6


def test_shares_of_paper_scores_match_reference_values():
    rankings = {
        name: tool_metrics.Ranking(ap, 0.5, tool_metrics.RECALL_LEVELS)
        for name, ap in {"direct": 0.7156, "future": 0.7618}.items()
    }
    scores = tool_metrics.compute_scores(rankings, np.arange(1000) < 674)
    assert [round(scores[name], 2) for name in ("ap_chance", "share_direct", "share_future")] == [0.67, 0.13, 0.27]
