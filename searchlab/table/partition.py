"""Divide rows into splits or folds, stratified, in constant memory. Stored sweeps depend on this assignment."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from searchlab.table.description import Description
from searchlab.table.hashing import hash_rows, mix_values

BUCKET_BITS = 22
EMPTY = np.iinfo(np.uint16).max


def compute_buckets(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return each key's bucket. A bucket is never divided, so rows with equal keys stay together."""
    hashes = mix_values(np.array(keys, np.uint64), mix_values(np.array([seed % 2**64], np.uint64), np.uint64(1)))
    return (mix_values(hashes, np.uint64(0)) >> np.uint64(64 - BUCKET_BITS)).astype(np.uint32)


def compute_unit_keys(table: pa.Table, description: Description) -> np.ndarray:
    """Return a key for each row that is equal within a `description.unit`."""
    if description.unit == "row":
        return np.arange(len(table), dtype=np.uint64)
    names = [description.group_column] if description.unit == "group" else description.feature_names
    return hash_rows(table.select(names).columns, len(table))


def rank_classes(class_counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return each class's stratum: 0 for the rarest."""
    return np.argsort(np.argsort(class_counts, kind="stable")).astype(np.uint16)


class Partitioner:
    """A bucket's stratum is the lowest among its rows, so the rarest classes are divided most evenly."""

    def __init__(self) -> None:
        self._strata = np.full(2**BUCKET_BITS, EMPTY, np.uint16)

    def add_rows(self, buckets: np.ndarray, strata: np.ndarray) -> None:
        np.minimum.at(self._strata, buckets, strata)

    def assign_parts(self, pattern: Sequence[int], train_part: int) -> np.ndarray:
        """Return each bucket's part: `pattern`, repeated over the used buckets in order of stratum.

        A stratum with one or two buckets goes to `train_part`, unless too few buckets would remain for `pattern`.
        """
        buckets = np.flatnonzero(self._strata != EMPTY)
        strata = self._strata[buckets]
        is_divisible = (np.bincount(strata) > 2)[strata]
        if is_divisible.sum() >= len(pattern):
            buckets = buckets[is_divisible]
            strata = strata[is_divisible]
        parts = np.full(2**BUCKET_BITS, train_part, np.min_scalar_type(max(train_part, *pattern)))
        repeated = np.tile(np.array(pattern, parts.dtype), len(buckets) // len(pattern) + 1)
        parts[buckets[np.argsort(strata, kind="stable")]] = repeated[: len(buckets)]
        return parts
