"""A dataset of the store that holds a table, with one group for each split."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from searchlab.store import Dataset, Split
from searchlab.store.folds import UnitCounts
from searchlab.store.manifest import DatasetManifest, GroupEntry
from searchlab.table.data import Rows, TrialData
from searchlab.table.description import Description
from searchlab.table.files import SplitDigest, hash_table, map_table
from searchlab.table.partition import Partitioner, compute_buckets, compute_unit_keys, rank_classes

FOLD_SEED = -1


class TableEntry(GroupEntry, frozen=True):
    class_counts: list[int]


class TableDataset(Dataset):
    description: Description
    entries: Sequence[TableEntry]

    def __init__(self, path: Path, manifest: DatasetManifest) -> None:
        super().__init__(path, manifest)
        self.description = Description.from_json(manifest.description)
        self.entries = [TableEntry.model_validate(entry.model_dump()) for entry in manifest.groups]

    def get_groups(self, split: Split) -> list[Rows]:
        self.verify_files([split])
        files = [entry.file for entry in self.entries if entry.split == split]
        return [Rows(split, self.description, map_table(self.path / file)) for file in files]

    def read_trial_table(self) -> pa.Table:
        """Return the train split and then the val split, without copying them."""
        return pa.concat_tables(rows.table for rows in [*self.get_groups("train"), *self.get_groups("val")])

    def build_trial_data(self, train: Sequence[Rows], val: Sequence[Rows]) -> TrialData:
        return TrialData(self.name, self.fingerprint, self.description, train[0], val[0])

    def count_units(self) -> UnitCounts:
        val_start = sum(entry.rows for entry in self.entries if entry.split == "train")
        return UnitCounts(len(np.unique(self._buckets)), len(np.unique(self._buckets[val_start:])))

    def split_fold(self, fold: int, fold_count: int) -> tuple[list[Rows], list[Rows]]:
        table = self.read_trial_table()
        is_held_out = self._partitioner.assign_parts(range(fold_count), train_part=fold_count)[self._buckets] == fold
        train = Rows("train", self.description, table, ~is_held_out)
        val = Rows("val", self.description, table, is_held_out)
        return [train], [val]

    def split_refit(self) -> tuple[list[Rows], list[Rows]]:
        return [Rows("train", self.description, self.read_trial_table())], self.get_groups("val")

    def get_input_metadata(self) -> dict[str, Any]:
        return {"description": asdict(self.description) | {"provenance": {}}}

    def normalize_group_name(self, name: str) -> str:
        """Every table has a group named `test`, and another split of the same table is not new test data."""
        return f"{self.description.table_digest}/{name}"

    def compute_digests(self, entry: GroupEntry) -> dict[str, str]:
        digest = SplitDigest()
        digest.add_rows(hash_table(map_table(self.path / entry.file), self.description.feature_names))
        return digest.get_digests()

    @cached_property
    def _buckets(self) -> np.ndarray:
        return compute_buckets(compute_unit_keys(self.read_trial_table(), self.description), FOLD_SEED)

    @cached_property
    def _partitioner(self) -> Partitioner:
        strata = np.zeros(len(self._buckets), np.uint16)
        if self.description.classes:
            targets = Rows("train", self.description, self.read_trial_table()).y
            strata = rank_classes(np.bincount(targets))[targets]
        partitioner = Partitioner()
        partitioner.add_rows(self._buckets, strata)
        return partitioner
