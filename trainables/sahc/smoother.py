"""A causal smoother: the forward filter of a hidden Markov model, whose observations are the network's outputs."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from searchlab.video.data import UNLABELLED
from searchlab.video.model import Stream

from .loss import count_labels

PSEUDOCOUNT = 1e-9
"""Added to every count, so that a transition or a first phase that no training video has remains possible."""
MIN_PROBABILITY = 1e-4
"""Added to the network's probabilities, which bounds the evidence of one row."""
PRIOR_EXPONENT = 0.5
"""The transitions already favour long phases, so the network's own class prior is partly divided out."""


@dataclass(frozen=True)
class Smoother:
    """Holds lists, so that it converts to JSON and back exactly."""

    initial: list[float]
    """[C]: the distribution of the first row's class."""
    transitions: list[list[float]]
    """[C, C]: from a row's class to the next row's."""
    class_weights: list[float]
    """[C]: converts the network's probabilities to likelihoods."""
    exponent: float
    """Of each row's likelihood. It is below 1 where neighbouring rows are too correlated to be separate evidence."""


def fit_smoother(label_sequences: Sequence[np.ndarray], class_count: int, window: float, is_balanced: bool) -> Smoother:
    """`window` is relative to the mean phase duration, so it has the same meaning at any frame rate.

    `is_balanced` is whether the network was trained with class weights, and so has learned no class prior.
    """
    initial = np.full(class_count, PSEUDOCOUNT)
    transitions = np.full((class_count, class_count), PSEUDOCOUNT)
    phase_count = 0
    for sequence in label_sequences:
        labels = sequence[sequence != UNLABELLED]
        initial[labels[:1]] += 1
        np.add.at(transitions, (labels[:-1], labels[1:]), 1)
        phase_count += int(np.count_nonzero(np.diff(labels, prepend=UNLABELLED)))
    label_counts = count_labels(label_sequences, class_count)
    mean_duration = int(label_counts.sum()) / phase_count
    # A class that never occurs gets one phase of the mean duration, and the lowest weight.
    transitions += np.diag((label_counts == 0) * mean_duration)
    frequencies = np.where(label_counts, label_counts / label_counts.max(), 1)
    return Smoother(
        initial=(initial / initial.sum()).tolist(),
        transitions=(transitions / transitions.sum(1, keepdims=True)).tolist(),
        class_weights=(frequencies ** -(0 if is_balanced else PRIOR_EXPONENT)).tolist(),
        exponent=min(1.0, 1 / (window * mean_duration)),
    )


def average_smoothers(smoothers: Sequence[Smoother]) -> Smoother:
    """A transition that any of `smoothers` has seen is likely in the result."""
    return Smoother(*(np.mean(values, axis=0).tolist() for values in zip(*map(astuple, smoothers), strict=True)))


class _Filter:
    """The filter's state in one video."""

    def __init__(self, smoother: Smoother) -> None:
        self._prior = np.array(smoother.initial)
        self._transitions = np.array(smoother.transitions)
        self._class_weights = np.array(smoother.class_weights)
        self._exponent = smoother.exponent

    def filter_rows(self, probabilities: np.ndarray) -> np.ndarray:
        """Map the next rows' `probabilities` [T, C] to their posteriors, given each row and the rows before it."""
        rows = ((probabilities + MIN_PROBABILITY) * self._class_weights) ** self._exponent
        for row in rows:
            row *= self._prior / row.dot(self._prior)
            self._prior = row.dot(self._transitions)
        return rows.astype(np.float32)


class SmoothedStream:
    def __init__(self, stream: Stream, smoother: Smoother) -> None:
        self._stream = stream
        self._filter = _Filter(smoother)

    def push(self, frame: np.ndarray) -> np.ndarray:
        return self._filter.filter_rows(self._stream.push(frame)[None])[0]


def smooth_probabilities(probabilities: np.ndarray, smoother: Smoother | None) -> np.ndarray:
    """Filter one whole video."""
    return _Filter(smoother).filter_rows(probabilities) if smoother else probabilities
