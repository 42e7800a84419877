"""Cross-validation folds. A unit is a set of rows that a fold never divides: a subject, a video or a single row."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_VAL_UNITS = 5
"""With fewer units in the val split, `folds: auto` cross-validates."""
MIN_AUTO_FOLDS = 3
MAX_AUTO_FOLDS = 4


class UnitCounts(NamedTuple):
    total: int
    """The units of the train and val splits that a fold may hold out."""
    val: int
    """Those of the val split."""


def choose_fold_count(units: UnitCounts) -> int | None:
    """Resolve `folds: auto`. Return None if the val split is large enough, or if folds would validate on no more."""
    if units.val >= MIN_VAL_UNITS or units.total == units.val or units.total < MIN_AUTO_FOLDS:
        return None
    return min(units.total, MAX_AUTO_FOLDS)


def assign_folds(sizes: Sequence[int] | np.ndarray, fold_count: int) -> np.ndarray:
    """Return each unit's fold, given its row count: largest unit first, each to the fold with the fewest rows.

    Stored sweeps depend on this assignment, so it must never change.
    """
    sizes = np.asarray(sizes)
    folds = np.empty(len(sizes), np.int64)
    heap = [(0, fold) for fold in range(fold_count)]
    for index in np.argsort(-sizes, kind="stable").tolist():
        row_count, fold = heap[0]
        folds[index] = fold
        heapq.heapreplace(heap, (row_count + int(sizes[index]), fold))
    return folds
