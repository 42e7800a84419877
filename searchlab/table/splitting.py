"""Assign a new table's rows to the train, val and test splits."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from searchlab.cells import parse_split
from searchlab.errors import UserError
from searchlab.store import SPLITS
from searchlab.table.description import Description
from searchlab.table.encoding import encode_labels
from searchlab.table.files import hash_table
from searchlab.table.hashing import hash_rows
from searchlab.table.partition import Partitioner, compute_buckets, rank_classes
from searchlab.table.spool import Spool

TRAIN, VAL, TEST = range(3)
SPLIT_PATTERN = (TRAIN, VAL, TEST, TRAIN, TRAIN)


class Splitter:
    """Reads the spool once when created. Each batch's hashes, buckets and classes are kept beside its file."""

    def __init__(self, spool: Spool, description: Description, class_counts: Mapping[str, int], seed: int) -> None:
        self._description = description
        self._split_column = next((column.name for column in description.columns if column.role == "split"), None)
        self._given_splits: set[int] = set()
        self._split_by_group: dict[str, int] = {}
        stratum_by_class = rank_classes(list(class_counts.values()) or [0])
        partitioner = Partitioner()
        row_count = 0
        for path, batch in spool.iterate_batches():
            hashes = hash_table(batch, description.feature_names)
            keys = hashes[0]
            if description.unit == "group":
                keys = hash_rows([batch[description.group_column]], len(batch))
            elif description.unit == "row":
                keys = np.arange(row_count, row_count + len(batch))
            buckets = compute_buckets(keys, seed)
            targets = np.zeros(len(batch), np.uint16)
            if description.classes:
                targets[:] = encode_labels(batch[description.target.name], description.classes)
            partitioner.add_rows(buckets, stratum_by_class[targets])
            if self._split_column:
                self._record_given_splits(batch)
            with path.with_suffix(".npy").open("wb") as file:
                for array in (hashes, buckets, targets):
                    np.save(file, array)
            row_count += len(batch)
        self._split_by_bucket = partitioner.assign_parts(SPLIT_PATTERN, train_part=TRAIN)

    def assign_rows(self, path: Path, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's index in SPLITS, the result of `hash_table`, and each row's class."""
        with path.with_suffix(".npy").open("rb") as file:
            hashes, buckets, targets = (np.load(file) for _ in range(3))
        splits = self._split_by_bucket[buckets]
        if self._split_column:
            given = self._parse_splits(batch)
            needs_val = VAL not in self._given_splits
            splits = np.where(needs_val & (given == TRAIN) & (splits == VAL), VAL, given)
        return splits, hashes, targets

    def _parse_splits(self, batch: pa.RecordBatch) -> np.ndarray:
        cells = batch[self._split_column].cast(pa.string()).dictionary_encode()
        splits = []
        for cell in cells.dictionary.to_pylist():
            split = parse_split(cell)
            if not split:
                raise UserError(f"Column {self._split_column!r} must hold train, val or test, got {cell!r}.")
            splits.append(SPLITS.index(split))
        return np.array(splits)[np.asarray(cells.indices)]

    def _record_given_splits(self, batch: pa.RecordBatch) -> None:
        """Raise UserError if the split column divides a group."""
        splits = self._parse_splits(batch)
        for split in np.unique(splits).tolist():
            self._given_splits.add(split)
            if self._description.group_column:
                groups = pc.unique(batch[self._description.group_column].filter(splits == split))
                for group in groups.to_pylist():
                    other_split = self._split_by_group.setdefault(group, split)
                    if other_split != split:
                        raise UserError(
                            f"Data leakage: column {self._split_column!r} puts group {group!r} in both "
                            f"{SPLITS[other_split]} and {SPLITS[split]}. Keep each group in one split."
                        )


def report_shared_rows(feature_hashes: Mapping[str, list[np.ndarray]], note: Callable[[str], None]) -> None:
    """`feature_hashes` holds each split's batches. Only a split column or a group column can divide identical rows."""
    train = np.sort(np.concatenate(feature_hashes["train"]))
    for split in feature_hashes.keys() - {"train"}:
        hashes = np.sort(np.concatenate(feature_hashes[split]))
        shared_count = (train.searchsorted(hashes, "right") > train.searchsorted(hashes)).sum()
        if shared_count:
            note(f"{shared_count:,} {split} rows have the same features as a train row, so its scores are optimistic.")
