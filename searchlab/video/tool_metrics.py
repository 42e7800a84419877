"""Tool-presence metrics: how well scores or encodings rank frames with a tool above frames without one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from searchlab.errors import UserError
from searchlab.video.data import TrialData, Video

RECALL_LEVELS = np.linspace(0.01, 1, 100)
MAX_QUERIES = 2000
_BLOCK_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Ranking:
    ap: float
    auroc: float
    precision: np.ndarray
    """The precision at each of `RECALL_LEVELS`."""


def compute_scores(rankings: Mapping[str, Ranking], has_tool: np.ndarray) -> dict[str, float]:
    """Return each ranking's AP, AUROC and `share`: its AP rescaled so that chance is 0 and the maximum is 1."""
    if not rankings:
        return {}
    chance_ap = float(has_tool.mean())
    scores = {"ap_chance": chance_ap}
    for name, ranking in rankings.items():
        scores[f"ap_{name}"] = ranking.ap
        scores[f"auroc_{name}"] = ranking.auroc
        scores[f"share_{name}"] = (ranking.ap - chance_ap) / (1 - chance_ap)
    return scores


def get_labelled_videos(videos: Iterable[Video]) -> list[Video]:
    return [video for video in videos if video.tools is not None]


def get_labelled_inputs(videos: Iterable[Video]) -> np.ndarray:
    return np.concatenate([video.inputs for video in get_labelled_videos(videos)])


def get_tool_presence(videos: Sequence[Video]) -> np.ndarray:
    """Return whether each frame of the labelled videos contains any tool."""
    flags = [video.tools.any(axis=1) for video in videos if video.tools is not None]
    return np.concatenate([np.zeros(0, bool), *flags])


def is_scorable(has_tool: np.ndarray) -> bool:
    """Return whether a query frame with a tool leaves at least one positive and one negative frame to rank."""
    return bool(has_tool.sum() >= 2 and not has_tool.all())


def check_validation_labels(data: TrialData) -> None:
    """Raise UserError if the val split has tool labels that cannot be scored. A split without labels is valid."""
    has_tool = get_tool_presence(data.val)
    if len(has_tool) and not is_scorable(has_tool):
        cause = "only one class" if has_tool.all() or not has_tool.any() else "one tool frame"
        raise UserError(
            f"The val split of {data.name!r} has {cause}: {has_tool.sum()} of its {len(has_tool)} labelled frames "
            "contain a tool. Average precision needs at least two frames with a tool and one without. "
            "Ingest it again with another --split."
        )


def rank_by_score(scores: np.ndarray, has_tool: np.ndarray) -> Ranking:
    """`has_tool` must contain both classes. Tied scores share one threshold, as in scikit-learn."""
    return _compute_ranking(scores[has_tool], scores[~has_tool])


def rank_by_cosine(encodings: np.ndarray, has_tool: np.ndarray) -> Ranking:
    """Use each tool frame as a query against all other frames, and return the mean over the queries."""
    return rank_by_sequence(encodings, np.arange(len(has_tool)), 1, has_tool)


def rank_by_sequence(states: np.ndarray, starts: np.ndarray, length: int, has_tool: np.ndarray) -> Ranking:
    """Use each sequence with a tool as a query. A frame's score is the maximum cosine of the sequences that contain it.

    Sequence i covers `length` frames from `starts[i]`. A query's own frames are excluded from its ranking, and frames
    in no sequence rank last. `find_queries` must return at least one query. Non-finite `states` give NaN.
    """
    if not np.isfinite(states).all():
        return Ranking(np.nan, np.nan, np.full_like(RECALL_LEVELS, np.nan))
    queries = find_queries(starts, length, has_tool)
    if len(queries) > MAX_QUERIES:  # the seed is fixed, so every model gets the same queries
        queries = np.random.default_rng(0).choice(queries, MAX_QUERIES, replace=False)
    indices_by_class = (np.flatnonzero(has_tool), np.flatnonzero(~has_tool))
    cosine_by_start = np.full(len(has_tool), -np.inf)
    rankings = []
    for query, cosines in zip(queries, _iter_cosines(states, queries), strict=True):
        cosine_by_start[starts] = cosines
        scores = cosine_by_start.copy()
        for shift in range(1, length):
            np.maximum(scores[shift:], cosine_by_start[:-shift], out=scores[shift:])
        query_range = [starts[query], starts[query] + length]
        positives, negatives = (
            np.delete(scores[indices], slice(*indices.searchsorted(query_range))) for indices in indices_by_class
        )
        rankings.append(_compute_ranking(positives, negatives))
    return Ranking(
        ap=float(np.mean([ranking.ap for ranking in rankings])),
        auroc=float(np.mean([ranking.auroc for ranking in rankings])),
        precision=np.mean([ranking.precision for ranking in rankings], axis=0),
    )


def find_queries(starts: np.ndarray, length: int, has_tool: np.ndarray) -> np.ndarray:
    """Return the indices of the sequences that contain a tool and leave frames of both classes to rank."""
    cumulative_counts = np.concatenate([[0], np.cumsum(has_tool)])
    tool_counts = cumulative_counts[starts + length] - cumulative_counts[starts]
    leaves_positive = tool_counts < has_tool.sum()
    leaves_negative = length - tool_counts < (~has_tool).sum()
    return np.flatnonzero((tool_counts > 0) & leaves_positive & leaves_negative)


def _iter_cosines(states: np.ndarray, queries: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each query's cosine with every state, computed in blocks to bound memory."""
    # Equal states must tie exactly, which a matrix product does not guarantee for equal columns.
    unique_states, inverse = np.unique(states.astype(np.float64), axis=0, return_inverse=True)
    unit_vectors = unique_states / np.linalg.norm(unique_states, axis=1, keepdims=True).clip(1e-300)
    block_size = max(1, _BLOCK_ELEMENTS // len(unit_vectors))
    for start in range(0, len(queries), block_size):
        for cosines in unit_vectors[inverse[queries[start : start + block_size]]] @ unit_vectors.T:
            yield cosines[inverse]


def _compute_ranking(positives: np.ndarray, negatives: np.ndarray) -> Ranking:
    """Use each positive frame's score as a threshold."""
    positives = np.sort(positives)
    negatives = np.sort(negatives)
    tie_starts = np.arange(len(positives))
    tie_starts[1:][positives[1:] == positives[:-1]] = 0
    true_positives = len(positives) - np.maximum.accumulate(tie_starts)
    negatives_below = _count_cumulatively(positives.searchsorted(negatives, "right"), len(positives))
    negatives_not_above = _count_cumulatively(positives.searchsorted(negatives, "left"), len(positives))
    precision = true_positives / (true_positives + len(negatives) - negatives_below)
    auroc = (negatives_below.sum() + negatives_not_above.sum()) / (2 * len(positives) * len(negatives))
    recalled_counts = np.ceil(RECALL_LEVELS * len(positives) - 1e-9).astype(int)
    return Ranking(float(precision.mean()), float(auroc), precision[-recalled_counts])


def _count_cumulatively(indices: np.ndarray, size: int) -> np.ndarray:
    """Return, for each i below `size`, how many `indices` are at most i."""
    return np.bincount(indices, minlength=size)[:size].cumsum()
