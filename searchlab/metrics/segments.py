"""Segmental scores (Lea et al., 2017). Unlike frame-wise scores, they penalise over-segmentation."""

from typing import NamedTuple

import numpy as np

OVERLAP_PERCENTAGES = (10, 25, 50)


class Segments(NamedTuple):
    """The maximal runs of equal labels."""

    starts: np.ndarray
    ends: np.ndarray
    """Exclusive."""
    labels: np.ndarray


def find_segments(labels: np.ndarray) -> Segments:
    starts = np.flatnonzero(np.diff(labels, prepend=np.nan))
    ends = np.flatnonzero(np.diff(labels, append=np.nan)) + 1
    return Segments(starts, ends, labels[starts])


def compute_edit_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return 1 minus the Levenshtein distance between the two segment sequences, divided by the longer's length."""
    shorter, longer = sorted((find_segments(truth).labels, find_segments(predicted).labels), key=len)
    indices = np.arange(len(longer) + 1)
    distances = indices
    for row, label in enumerate(shorter, 1):
        without_insertions = np.append(row, np.minimum(distances[1:] + 1, distances[:-1] + (longer != label)))
        distances = np.minimum.accumulate(without_insertions - indices) + indices
    return 1 - int(distances[-1]) / len(longer) if len(longer) else np.nan


def count_segment_matches(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the numbers of matched, predicted and true segments at each of OVERLAP_PERCENTAGES: [overlaps, 3].

    A predicted segment matches the true segment of its class with the highest IoU. Each true segment counts once.
    """
    true_starts, true_ends, _ = find_segments(truth)
    predicted_starts, predicted_ends, _ = find_segments(predicted)
    # Each interval between two boundaries is the whole intersection of one true and one predicted segment.
    boundaries = np.union1d(true_starts, predicted_starts)
    intersections = np.diff(boundaries, append=len(truth)) * (truth[boundaries] == predicted[boundaries])
    true_indices = np.searchsorted(true_starts, boundaries, side="right") - 1
    predicted_indices = np.searchsorted(predicted_starts, boundaries, side="right") - 1
    true_lengths = (true_ends - true_starts)[true_indices]
    predicted_lengths = (predicted_ends - predicted_starts)[predicted_indices]
    unions = true_lengths + predicted_lengths - intersections
    order = np.lexsort((-intersections / unions, predicted_indices))
    best = order[np.diff(predicted_indices[order], prepend=-1) > 0]
    counts = []
    for percentage in OVERLAP_PERCENTAGES:
        matches = best[100 * intersections[best] >= percentage * unions[best]]
        counts.append((len(np.unique(true_indices[matches])), len(predicted_starts), len(true_starts)))
    return np.array(counts)


def compute_f1(matched_count: int, predicted_count: int, true_count: int) -> float:
    return 2 * matched_count / (predicted_count + true_count) if true_count else np.nan
