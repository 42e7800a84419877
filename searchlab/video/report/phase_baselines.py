"""Trivial phase predictors, as baselines for a model."""

import math
from collections.abc import Sequence

import numpy as np

from searchlab.video.data import TrialData, Video

MAX_LDA_FRAMES = 20_000


def predict_baselines(data: TrialData, videos: Sequence[Video]) -> dict[str, list[np.ndarray]]:
    """Return each baseline's phases for `videos`. Like an online model, no baseline uses a video's length."""
    train_videos = [video for video in data.train if video.phases is not None and video.phases.max() >= 0]
    if not train_videos:
        return {}
    counts = np.zeros((max(map(len, train_videos)), len(data.classes)), np.int32)  # [frames, phases]
    for video in train_videos:
        phases = np.asarray(video.phases)
        counts[np.flatnonzero(phases >= 0), phases[phases >= 0]] += 1
    mode = counts.sum(0).argmax()
    mode_by_row = np.where(counts.any(1), counts.argmax(1), mode)
    predictions = {
        "the commonest phase": [np.full(len(video), mode) for video in videos],
        "the commonest phase at that time": [mode_by_row.take(np.arange(len(video)), mode="clip") for video in videos],
    }
    if data.kind == "features":
        predictions["a linear classifier of single frames"] = predict_with_lda(train_videos, videos)
    return predictions


def predict_with_lda(train_videos: Sequence[Video], videos: Sequence[Video]) -> list[np.ndarray]:
    """Fit linear discriminant analysis to standardized features of `train_videos`, and classify frames of `videos`.

    The identity is added to the covariance as regularization, because consecutive frames are near duplicates.
    """
    labelled_rows = {video: np.flatnonzero(np.asarray(video.phases) >= 0) for video in train_videos}
    stride = math.ceil(sum(map(len, labelled_rows.values())) / MAX_LDA_FRAMES)
    phases = np.concatenate([np.asarray(video.phases)[labelled_rows[video][::stride]] for video in train_videos])
    classes, labels, counts = np.unique(phases, return_inverse=True, return_counts=True)
    rows = np.concatenate([video.inputs[labelled_rows[video][::stride]] for video in train_videos])
    row_count, feature_count = rows.shape
    center = rows.mean(0, float).astype(np.float32)
    rows -= center
    scale = np.sqrt(np.einsum("ij,ij->j", rows, rows) / row_count)
    scale = np.where(scale > 0, scale, 1)
    rows /= scale
    means = np.array([rows[labels == label].mean(0) for label in range(len(classes))])
    for label, mean in enumerate(means):
        rows[labels == label] -= mean
    rows /= row_count**0.5
    if feature_count <= row_count:
        weights = np.linalg.solve(rows.T @ rows + np.eye(feature_count), means.T)
    else:  # the Woodbury identity gives the same weights from a smaller matrix
        weights = means.T - rows.T @ np.linalg.solve(rows @ rows.T + np.eye(row_count), rows @ means.T)
    bias = np.log(counts) - (means.T * weights).sum(0) / 2
    weights = (weights / scale[:, None]).astype(np.float32)
    return [classes[((video.inputs - center) @ weights + bias).argmax(1)] for video in videos]
