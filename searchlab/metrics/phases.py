"""Phase-recognition scores, as fractions from 0 to 1. Each video is one array of class indices.

A row whose truth is negative is unlabelled. Every score is that of the video with those rows removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from searchlab.metrics import segments
from searchlab.metrics.surgical import is_surgical

ScoringProtocol = Literal["strict", "relaxed", "legacy"]
PHASE_METRICS = ("precision", "recall", "jaccard")
METRICS = ("accuracy", *PHASE_METRICS)
TOLERANCE_SECONDS = 10


@dataclass(frozen=True, eq=False)
class Scores:
    """One protocol's scores. NaN marks a phase that a video lacks, or a ratio of 0 / 0."""

    accuracy: np.ndarray
    """[videos]. NaN for a video with no labelled row."""
    precision: np.ndarray
    """[videos, phases], as are `recall` and `jaccard`."""
    recall: np.ndarray
    jaccard: np.ndarray

    def compute_video_means(self, metric: str) -> np.ndarray:
        """Average over each video's phases. The mean of the result is not `mean(metric)`."""
        return self.accuracy if metric == "accuracy" else _compute_nanmean(getattr(self, metric), axis=1)

    def compute_phase_means(self, metric: str) -> np.ndarray:
        """Average one of PHASE_METRICS over videos."""
        return _compute_nanmean(getattr(self, metric), axis=0)

    def mean(self, metric: str) -> float:
        """Average accuracy over videos, and the others over phases. Return 0 if no phase has a defined value."""
        values = self._get_defined_values(metric)
        return float(values.mean()) if len(values) else 0.0

    def std(self, metric: str) -> float:
        """Return the sample standard deviation of the values that `mean` averages, or NaN for a single value."""
        values = self._get_defined_values(metric)
        return float(values.std(ddof=1)) if len(values) > 1 else np.nan

    def _get_defined_values(self, metric: str) -> np.ndarray:
        values = self.accuracy if metric == "accuracy" else self.compute_phase_means(metric)
        return values[~np.isnan(values)]


def compute_protocol_scores(
    truths: Sequence[np.ndarray],
    predictions: Sequence[np.ndarray],
    class_count: int,
    protocol: ScoringProtocol = "strict",
    fps: float | Sequence[float] = 1.0,
) -> Scores:
    """`fps` is rows per second, for all videos or for each. The strict protocol ignores it."""
    counts = []
    accuracy = []
    truths, predictions = _select_labelled_rows(truths, predictions)
    for truth, predicted, video_fps in zip(truths, predictions, np.broadcast_to(fps, len(truths)), strict=True):
        is_equal = truth == predicted
        is_correct = is_equal
        if protocol != "strict":
            is_correct = _compute_relaxed_mask(truth, predicted, class_count, video_fps, is_legacy=protocol == "legacy")
        # A row that is correct only within the tolerance is a hit for both its true and its predicted phase.
        subsets = (truth, predicted, truth[is_equal], truth[is_correct], predicted[is_correct & ~is_equal])
        counts.append([np.bincount(labels, minlength=class_count) for labels in subsets])
        accuracy.append(is_correct.mean() if len(truth) else np.nan)
    true_counts, predicted_counts, intersections, true_hits, predicted_hits = np.moveaxis(np.array(counts), 1, 0)
    unions = true_counts + predicted_counts - intersections
    hits = np.where(true_counts > 0, true_hits + predicted_hits, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall, jaccard = (np.minimum(hits / total, 1) for total in (predicted_counts, true_counts, unions))
    return Scores(np.array(accuracy), precision, recall, jaccard)


def compute_strict_means(
    truths: Sequence[np.ndarray], predictions: Sequence[np.ndarray], class_count: int
) -> dict[str, float]:
    """Return the mean of each of METRICS under the strict protocol."""
    scores = compute_protocol_scores(truths, predictions, class_count)
    return {metric: scores.mean(metric) for metric in METRICS}


def compute_confusion_matrix(
    truths: Sequence[np.ndarray], predictions: Sequence[np.ndarray], class_count: int
) -> np.ndarray:
    """Return frame counts over all videos: [true class, predicted class]."""
    truths, predictions = _select_labelled_rows(truths, predictions)
    flat_indices = np.concatenate(truths).astype(np.int64) * class_count + np.concatenate(predictions)
    return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)


def score_document(
    videos: Sequence[str],
    truths: Sequence[np.ndarray],
    predictions: Sequence[np.ndarray],
    classes: Sequence[str],
    fps: float | Sequence[float] | None = None,
) -> dict[str, Any]:
    """Return what `searchlab score --json` prints: every score, in percent, with None where one is undefined.

    The relaxed and legacy protocols are included if `fps` is given and `classes` are Cholec80's or M2CAI16's.
    """
    truths, predictions = _select_labelled_rows(truths, predictions)
    protocols: list[ScoringProtocol] = ["strict", "relaxed", "legacy"] if fps and is_surgical(classes) else ["strict"]
    scores = {name: compute_protocol_scores(truths, predictions, len(classes), name, fps or 1.0) for name in protocols}
    edit_scores = np.array(list(map(segments.compute_edit_score, truths, predictions)))
    match_counts = np.array(list(map(segments.count_segment_matches, truths, predictions)))
    per_video: dict[str, dict[str, Any]] = {
        video: {"frames": len(truth), **_build_segmental_scores(edit_score, counts)}
        for video, truth, edit_score, counts in zip(videos, truths, edit_scores, match_counts, strict=True)
    }
    per_phase: dict[str, dict[str, Any]] = {phase: {} for phase in classes}
    summaries: dict[str, Any] = {}
    for protocol, result in scores.items():
        _add_protocol_scores(per_video, protocol, {name: result.compute_video_means(name) for name in METRICS})
        _add_protocol_scores(per_phase, protocol, {name: result.compute_phase_means(name) for name in PHASE_METRICS})
        summaries[protocol] = {
            name: {"mean": _to_percent(result.mean(name)), "std": _to_percent(result.std(name))} for name in METRICS
        }
    return {
        "videos": len(videos),
        **summaries,
        "segmental": _build_segmental_scores(float(_compute_nanmean(edit_scores, axis=0)), match_counts.sum(axis=0)),
        "classes": list(classes),
        "per_phase": per_phase,
        "per_video": per_video,
        "confusion": compute_confusion_matrix(truths, predictions, len(classes)).tolist(),
    }


def _select_labelled_rows(
    truths: Sequence[np.ndarray], predictions: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    labelled_predictions = []
    for truth, predicted in zip(truths, predictions, strict=True):
        if truth.shape != predicted.shape:
            raise ValueError(
                f"`truth` and `predicted` must have the same shape, got {truth.shape} and {predicted.shape}."
            )
        labelled_predictions.append(predicted[truth >= 0])
    return [truth[truth >= 0] for truth in truths], labelled_predictions


def _compute_relaxed_mask(
    truth: np.ndarray, predicted: np.ndarray, class_count: int, fps: float, *, is_legacy: bool
) -> np.ndarray:
    """Return which rows are correct if a transition between adjacent phases may be TOLERANCE_SECONDS late or early."""
    offsets = predicted.astype(np.int64) - truth.astype(np.int64)
    for start, end, phase in zip(*segments.find_segments(truth), strict=True):
        window = min(round(TOLERANCE_SECONDS * fps), end - start)
        head = offsets[start : start + window]
        tail = offsets[end - window : end]
        is_late = (head == -1) | ((head == -2) & (phase >= class_count - 2))
        head[is_late] = 0
        is_early = (tail == 1) | ((tail == 2) & (phase >= class_count - 4))
        # The M2CAI16 challenge's script tests the segment's tail, but clears its head.
        cleared = head if is_legacy else tail
        cleared[is_early] = 0
    return offsets == 0


def _add_protocol_scores(rows: dict[str, dict[str, Any]], protocol: str, columns: dict[str, np.ndarray]) -> None:
    for index, row in enumerate(rows.values()):
        row[protocol] = {metric: _to_percent(column[index]) for metric, column in columns.items()}


def _build_segmental_scores(edit_score: float, match_counts: np.ndarray) -> dict[str, float | None]:
    scores = {"edit": _to_percent(edit_score)}
    for percentage, counts in zip(segments.OVERLAP_PERCENTAGES, match_counts, strict=True):
        scores[f"f1@{percentage}"] = _to_percent(segments.compute_f1(*counts))
    return scores


def _compute_nanmean(values: np.ndarray, axis: int) -> np.ndarray:
    """Like `np.nanmean`, without its warning for a slice that is all NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def _to_percent(fraction: float) -> float | None:
    return None if np.isnan(fraction) else 100 * float(fraction)
