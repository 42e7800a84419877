"""Create a dataset from a CSV or Parquet file."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from searchlab.errors import Failure, UserError, suggest_name
from searchlab.filesystem import compute_checksum
from searchlab.store import SPLITS, Split, Store
from searchlab.store.dataset import write_manifest
from searchlab.store.manifest import GroupEntry
from searchlab.table.dataset import TableDataset
from searchlab.table.description import Column, Description, Problem
from searchlab.table.files import SplitDigest
from searchlab.table.hashing import mix_values
from searchlab.table.parsing import CsvOptions, DecimalMark
from searchlab.table.profile import choose_unit, count_classes, describe_columns
from searchlab.table.reader import TableReader
from searchlab.table.splitting import Splitter, report_shared_rows
from searchlab.table.spool import Spool

LABEL_ROLES = ("target", "group", "split")


def ingest_table(
    name: str,
    table: str | Path,
    *,
    target: str,
    group_column: str | None = None,
    split_column: str | None = None,
    task: Problem | None = None,
    include_columns: Sequence[str] = (),
    exclude_columns: Sequence[str] = (),
    text_columns: Sequence[str] = (),
    decimal: DecimalMark | None = None,
    date_format: str | None = None,
    seed: int = 0,
    note: Callable[[str], None] = lambda message: None,
) -> TableDataset:
    """Store the file `table` as the dataset `name`. The options are those of `searchlab ingest --table`."""
    if task not in (None, "classification", "regression") or decimal not in (None, ".", ","):
        raise UserError(f"`task` must be classification or regression, and `decimal` . or , got {task} and {decimal}.")
    path = Path(table).expanduser()
    assignments = [
        (target, "target"),
        (group_column, "group"),
        (split_column, "split"),
        *((column, "feature") for column in include_columns),
        *((column, "unused: excluded") for column in exclude_columns),
    ]
    roles: dict[str, str] = {}
    for column, role in assignments:
        if column is not None and roles.setdefault(column, role) != role:
            raise UserError(f"Column {column!r} is given two roles: {roles[column]}, and {role}. Give it one.")
    reader = TableReader(path, roles, CsvOptions(decimal, date_format, text_columns))
    for column in [*roles, *text_columns]:
        if column not in reader.names:
            raise UserError(f"{path} has no column {column!r}. {suggest_name(column, reader.names)}")

    def write_files(directory: Path) -> None:
        with TemporaryDirectory(dir=directory) as temp_directory:
            spool = Spool(reader, Path(temp_directory))
            _check_labels(spool, roles)
            description, class_counts = _describe_table(spool, roles, task)
            provenance = {"source": str(path.absolute()), "split": split_column or f"seed {seed}"}
            description = dataclasses.replace(description, provenance=provenance)
            _write_splits(directory, name, spool, Splitter(spool, description, class_counts, seed), description, note)

    try:
        return Store().create_dataset(name, write_files)
    except OSError as error:
        raise Failure(f"Cannot store dataset {name}: {error}") from None


def _check_labels(spool: Spool, roles: Mapping[str, str]) -> None:
    row_count = 0
    for _, batch in spool.iterate_batches():
        for name, role in roles.items():
            if role in LABEL_ROLES:
                values = batch[name]
                is_valid = pc.is_finite(values) if pa.types.is_floating(values.type) else values.is_valid()
                if is_valid.true_count < len(batch):
                    row = row_count + is_valid.fill_null(False).index(False).as_py() + 1
                    raise UserError(
                        f"The {role} column {name!r} has a missing or infinite value in data row {row:,}. "
                        "Fill in or remove such rows."
                    )
        row_count += len(batch)


def _describe_table(spool: Spool, roles: Mapping[str, str], task: Problem | None) -> tuple[Description, dict[str, int]]:
    """Also return each class's row count."""
    sample = spool.sample_rows()
    description = Description(describe_columns(sample, roles), classes=[], unit="group")
    target = description.target
    class_counts = count_classes((batch[target.name] for _, batch in spool.iterate_batches()), target, task)
    unit = "group" if description.group_column else choose_unit(sample, description.feature_names, spool.row_count)
    return dataclasses.replace(description, classes=list(class_counts), unit=unit), class_counts


class _SplitWriter(contextlib.ExitStack):
    def __init__(self, directory: Path, split: Split, schema: pa.Schema, class_count: int) -> None:
        super().__init__()
        self.split = split
        self.path = directory / f"{split}-{SPLITS.index(split):04d}.arrow"
        self.digest = SplitDigest()
        self._row_count = 0
        self._class_counts = np.zeros(class_count, np.int64)
        self._file = self.enter_context(pa.OSFile(str(self.path), "wb"))
        self._writer = self.enter_context(pa.ipc.new_stream(self._file, schema))

    def write_rows(self, batch: pa.RecordBatch, hashes: np.ndarray, targets: np.ndarray) -> None:
        self._writer.write_batch(batch)
        self.digest.add_rows(hashes)
        self._row_count += len(batch)
        self._class_counts += np.bincount(targets, minlength=len(self._class_counts))[: len(self._class_counts)]

    def finish_file(self) -> str:
        """Make the file durable and read-only, and return its checksum."""
        self.close()
        with self.path.open("rb") as file:
            os.fsync(file.fileno())
        self.path.chmod(0o444)
        return compute_checksum(self.path)

    def build_entry(self) -> GroupEntry:
        label_counts: dict[str, Any] = {"class_counts": self._class_counts.tolist()}
        return GroupEntry(
            name=self.split,
            split=self.split,
            rows=self._row_count,
            file=self.path.name,
            digest=self.digest.get_digests()["inputs"],
            **label_counts,
        )


def _write_splits(
    directory: Path, name: str, spool: Spool, splitter: Splitter, description: Description, note: Callable[[str], None]
) -> None:
    writers: dict[Split, _SplitWriter] = {}
    categories: dict[str, dict[str, None]] = {
        column.name: {} for column in description.features if column.kind == "category"
    }
    has_split_column = any(column.role == "split" for column in description.columns)
    may_share_rows = description.unit == "group" or (has_split_column and description.unit == "features")
    feature_hashes: dict[str, list[np.ndarray]] = {}
    hash_sum = 0
    with contextlib.ExitStack() as stack:
        for path, batch in spool.iterate_batches():
            splits, hashes, targets = splitter.assign_rows(path, batch)
            for index, split in enumerate(SPLITS):
                indices = np.flatnonzero(splits == index)
                if not len(indices):
                    continue
                if split not in writers:
                    writer = _SplitWriter(directory, split, batch.schema, len(description.classes))
                    writers[split] = stack.enter_context(writer)
                rows = batch.take(indices)
                writers[split].write_rows(rows, hashes.take(indices, axis=1), targets[indices])
                if may_share_rows:
                    feature_hashes.setdefault(split, []).append(hashes[0, indices])
                if split != "test":
                    for column, values in categories.items():
                        values |= dict.fromkeys(_list_categories(rows[column]))
            hash_sum += int(mix_values(hashes[0], hashes[1]).sum())
            path.unlink()
        for split in SPLITS[:2] if has_split_column else SPLITS:
            if split not in writers:
                raise UserError(f"The {split} split would be empty. A table needs at least 3 distinct rows or groups.")
        with ThreadPoolExecutor() as executor:
            checksums = executor.map(_SplitWriter.finish_file, writers.values())
            if may_share_rows:
                report_shared_rows(feature_hashes, note)
    description = dataclasses.replace(
        description,
        columns=[_set_categories(column, list(categories.get(column.name, ()))) for column in description.columns],
        table_digest=f"{hash_sum % 2**64:016x}",
    )
    write_manifest(
        directory,
        name,
        description,
        input_shape=(len(description.features),),
        entries=[writer.build_entry() for writer in writers.values()],
        digests_by_file={writer.path.name: writer.digest.get_digests() for writer in writers.values()},
        checksums=dict(zip([writer.path.name for writer in writers.values()], checksums, strict=True)),
    )


def _list_categories(values: pa.Array) -> list[str]:
    """An ordered dictionary declares its categories, so they are listed even if unused."""
    is_ordered = pa.types.is_dictionary(values.type) and values.type.ordered
    return (values.dictionary if is_ordered else pc.unique(values)).cast(pa.string()).drop_null().to_pylist()


def _set_categories(column: Column, categories: list[str]) -> Column:
    return dataclasses.replace(column, categories=categories if "ordered=1" in column.type else sorted(categories))
