from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, jaccard_score, precision_score, recall_score

from searchlab.metrics.phases import (
    compute_confusion_matrix,
    compute_protocol_scores,
    compute_strict_means,
    score_document,
)
from searchlab.metrics.segments import OVERLAP_PERCENTAGES, compute_edit_score, count_segment_matches
from searchlab.metrics.surgical import CHOLEC80

CLASS_COUNT = 7


@st.composite
def draw_label_pair(draw):
    """Return true and predicted labels of equal length."""
    label = st.integers(0, CLASS_COUNT - 1)
    intervals = draw(st.lists(st.tuples(label, label, st.integers(1, 15)), min_size=1, max_size=12))
    true_labels, predicted_labels, lengths = zip(*intervals, strict=True)
    return np.repeat(true_labels, lengths), np.repeat(predicted_labels, lengths)


def list_segments(labels):
    """Return each segment's label and set of frame indices."""
    return [(label, set(indices)) for label, indices in groupby(range(len(labels)), key=labels.__getitem__)]


@given(draw_label_pair())
def test_strict_scores_match_scikit_learn(pair):
    truth, predicted = pair
    labels = np.unique(truth)
    precision = precision_score(truth, predicted, labels=labels, average=None, zero_division=np.nan)
    assert compute_strict_means([truth], [predicted], CLASS_COUNT) == pytest.approx(
        {
            "accuracy": (truth == predicted).mean(),
            "precision": 0 if np.isnan(precision).all() else np.nanmean(precision),
            "recall": recall_score(truth, predicted, labels=labels, average="macro"),
            "jaccard": jaccard_score(truth, predicted, labels=labels, average="macro"),
        }
    )
    expected_matrix = confusion_matrix(truth, predicted, labels=range(CLASS_COUNT))
    assert np.array_equal(compute_confusion_matrix([truth], [predicted], CLASS_COUNT), expected_matrix)


@given(draw_label_pair())
def test_relaxed_scores_are_at_least_strict_scores(pair):
    truth, predicted = pair
    strict = compute_protocol_scores([truth], [predicted], CLASS_COUNT, "strict")
    relaxed = compute_protocol_scores([truth], [predicted], CLASS_COUNT, "relaxed")
    for metric in ("accuracy", "recall", "jaccard"):
        assert strict.mean(metric) <= relaxed.mean(metric) <= 1


def test_phase_scores_are_averaged_over_videos_first():
    truths = [np.array([0, 0, 1, 1]), np.array([0, 0])]
    predictions = [np.array([0, 0, 0, 1]), np.array([0, 1])]
    document = score_document(["a", "b"], truths, predictions, "xyz")
    per_phase = document["per_phase"]
    assert per_phase["x"]["strict"] == pytest.approx({"precision": 250 / 3, "recall": 75, "jaccard": 175 / 3})
    assert per_phase["y"]["strict"] == {"precision": 100, "recall": 50, "jaccard": 50}
    assert per_phase["z"]["strict"]["recall"] is None
    assert document["strict"]["recall"] == pytest.approx({"mean": 62.5, "std": 25 / 2**0.5})


@pytest.mark.parametrize(("protocol", "error_count"), [("strict", 5), ("relaxed", 1), ("legacy", 4)])
def test_legacy_clears_segment_head_for_errors_in_its_tail(protocol, error_count):
    truth = np.repeat([0, 1], 30)
    predicted = np.repeat([0, 1], [26, 34])
    predicted[7] = 5
    (accuracy,) = compute_protocol_scores([truth], [predicted], CLASS_COUNT, protocol).accuracy
    assert round(60 * (1 - accuracy)) == error_count


@given(draw_label_pair())
def test_edit_score_matches_reference_implementation(pair):
    true_segments, predicted_segments = map(list_segments, pair)
    row = list(range(len(predicted_segments) + 1))
    for row_index, (true_label, _) in enumerate(true_segments, 1):
        previous_row = row
        row = [row_index]
        for index, (predicted_label, _) in enumerate(predicted_segments):
            substitution = previous_row[index] + (true_label != predicted_label)
            row.append(min(previous_row[index + 1] + 1, row[-1] + 1, substitution))
    assert compute_edit_score(*pair) == pytest.approx(1 - row[-1] / max(len(true_segments), len(predicted_segments)))


@given(draw_label_pair())
def test_segment_matches_match_reference_implementation(pair):
    true_segments, predicted_segments = map(list_segments, pair)

    def compute_ious(label, frames):
        return [len(frames & other) / len(frames | other) if label == name else 0 for name, other in true_segments]

    ious = [compute_ious(*segment) for segment in predicted_segments]
    expected = []
    for percentage in OVERLAP_PERCENTAGES:
        matched = {np.argmax(row) for row in ious if max(row) >= percentage / 100}
        expected.append([len(matched), len(predicted_segments), len(true_segments)])
    assert count_segment_matches(*pair).tolist() == expected


@given(draw_label_pair(), st.integers(0, 99))
def test_unlabelled_rows_change_no_score(pair, seed):
    generator = np.random.default_rng(seed)
    indices = generator.integers(0, len(pair[0]) + 1, 30)
    truth = np.insert(pair[0], indices, -1)
    predicted = np.insert(pair[1], indices, generator.integers(0, CLASS_COUNT, 30))
    expected = score_document(["a"], pair[:1], pair[1:], CHOLEC80, 0.5)
    assert score_document(["a"], [truth], [predicted], CHOLEC80, 0.5) == expected

    truths = [truth, np.full(3, -1)]
    predictions = [predicted, np.arange(3)]
    document = score_document(["a", "unlabelled"], truths, predictions, CHOLEC80, 0.5)
    for key in ("strict", "relaxed", "legacy", "segmental", "per_phase", "confusion"):
        assert document[key] == expected[key]
    assert compute_confusion_matrix(truths, predictions, CLASS_COUNT).tolist() == expected["confusion"]
    assert compute_strict_means(truths, predictions, CLASS_COUNT) == compute_strict_means(
        pair[:1], pair[1:], CLASS_COUNT
    )
