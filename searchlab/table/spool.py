"""A table's batches in temporary files, so that several passes over them need only one batch in memory."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from searchlab.errors import UserError
from searchlab.table.files import map_table
from searchlab.table.reader import UNNAMED_PREFIX, TableReader

MAX_SAMPLE_ROWS = 50_000
MAX_SAMPLE_BYTES = 64 << 20


class Spool:
    def __init__(self, reader: TableReader, directory: Path) -> None:
        """Read the file again if a column's type widened after the first batch."""
        self._directory = directory
        while len(self._write_batches(reader)) > 1:
            pass
        if not self.row_count:
            raise UserError(f"{reader.path} has no rows.")

    def iterate_batches(self) -> Iterator[tuple[Path, pa.RecordBatch]]:
        """Omit columns with neither a name nor a value, which trailing delimiters produce."""
        names = [name for name, count in self._value_counts.items() if count or not name.startswith(UNNAMED_PREFIX)]
        for path in self._paths:
            yield path, map_table(path).select(names).to_batches()[0]

    def sample_rows(self) -> pa.Table:
        """Return rows from the whole table. They are drawn at random, because a table may be sorted or periodic."""
        fraction = min(1, MAX_SAMPLE_ROWS / self.row_count, MAX_SAMPLE_BYTES / max(self._byte_count, 1))
        rng = np.random.default_rng(0)
        return pa.Table.from_batches(
            batch.take(rng.choice(len(batch), math.ceil(fraction * len(batch)), replace=False))
            for _, batch in self.iterate_batches()
        )

    def _write_batches(self, reader: TableReader) -> set[tuple[pa.DataType, ...]]:
        """Return the distinct lists of column types."""
        self._paths: list[Path] = []
        self._value_counts = dict.fromkeys(reader.names, 0)
        self._byte_count = 0
        self.row_count = 0
        type_lists = set()
        for batch in reader.read_batches():
            path = self._directory / f"{len(self._paths)}.arrow"
            with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
            for name, column in zip(reader.names, batch.columns, strict=True):
                self._value_counts[name] += len(column) - column.null_count
            self._paths.append(path)
            self._byte_count += batch.nbytes
            self.row_count += len(batch)
            type_lists.add(tuple(batch.schema.types))
        return type_lists
