"""Read a CSV or Parquet file as a stream of typed batches."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from searchlab.errors import UserError
from searchlab.table.parsing import ColumnParser, CsvOptions, detect_decimal_mark

BATCH_BYTES = 8 << 20
CSV_BLOCK_BYTES = 2 << 20
"""Also the limit for one row. pyarrow reads 32 blocks ahead."""
MAX_BATCH_ROWS = 1 << 16
HEAD_BYTES = 1 << 20
MAX_PREAMBLE_ROWS = 50
DELIMITERS = ",;\t|"
UNNAMED_PREFIX = "Unnamed: "
"""As pandas names a column without a title."""
NOT_A_TABLE = "is neither Parquet nor UTF-8 text. Save it as one of those (in Excel: CSV UTF-8)."


@dataclass(frozen=True)
class CsvHeader:
    delimiter: str
    line_count: int
    """Up to and including the header."""
    names: list[str]


class TableReader:
    """A CSV column's type widens when a batch does not fit it, so a later call of `read_batches` may differ."""

    def __init__(self, path: Path, known_names: Collection[str], options: CsvOptions) -> None:
        """`known_names` are some of the columns' names, which identify a CSV file's header."""
        self.path = path
        self._options = options
        self._parsers: dict[str, ColumnParser] = {}
        with self._translate_errors():
            with pa.input_stream(path) as stream:
                head = stream.read(HEAD_BYTES)
            self._header = None if head.startswith(b"PAR1") else self._find_header(head, known_names)
            self.names = self._header.names if self._header else pa.parquet.read_schema(path).names
        if len(set(self.names)) < len(self.names):
            repeated = max(self.names, key=self.names.count)
            raise UserError(f"{path} has several columns named {repeated!r}. Rename all but one.")

    def read_batches(self, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the columns `names`, or all columns, in batches of at least one row."""
        with self._translate_errors():
            if self._header:
                yield from self._read_csv(self._header, names or self.names)
            else:
                yield from self._read_parquet(names)

    def _read_parquet(self, names: list[str] | None) -> Iterator[pa.RecordBatch]:
        with pa.parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=HEAD_BYTES) as file:
            metadata = file.metadata
            byte_count = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
            batch_rows = min(MAX_BATCH_ROWS, BATCH_BYTES * metadata.num_rows // max(byte_count, 1) + 1)
            for batch in file.iter_batches(batch_rows, columns=names, use_threads=False):
                for name in set(self._options.text_columns) & set(batch.schema.names):
                    batch = batch.set_column(batch.schema.get_field_index(name), name, batch[name].cast(pa.string()))
                yield batch.replace_schema_metadata()

    def _read_csv(self, header: CsvHeader, names: list[str]) -> Iterator[pa.RecordBatch]:
        batches = pa.csv.open_csv(
            self.path,
            pa.csv.ReadOptions(
                use_threads=False, block_size=CSV_BLOCK_BYTES, skip_rows=header.line_count, column_names=header.names
            ),
            pa.csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank_row
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(header.names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        for batch in filter(len, map(_drop_empty_rows, batches)):
            self._check_last_cell(batch.columns[-1][-1].as_py() or "", header)
            batch = batch.select(names)
            if not self._parsers:
                decimal = self._options.decimal or detect_decimal_mark(batch, header.delimiter, self._options)
                self._parsers = {name: ColumnParser(name, decimal, self._options) for name in names}
            yield pa.record_batch([self._parsers[name].parse_cells(batch[name]) for name in names], names)

    def _check_last_cell(self, cell: str, header: CsvHeader) -> None:
        """pyarrow reads everything after an unclosed quote in the last column as one cell."""
        first_line, *lines = cell.strip().split("\n")
        are_rows = all(line.count(header.delimiter) >= len(header.names) - 1 for line in lines if line.strip())
        if cell.endswith("\n") and lines and are_rows:
            raise UserError(f"{self.path}: the quote before {first_line[:50]!r} is not closed. Close or remove it.")

    def _find_header(self, head: bytes, known_names: Collection[str]) -> CsvHeader:
        """Return the first row with the most `known_names`, and then the most cells, under any delimiter."""
        text = head.decode("utf-8-sig", errors="replace")
        if "\0" in text or "\ufffd" in text.partition("\n")[0]:
            raise UserError(f"{self.path} {NOT_A_TABLE}")
        candidates = []
        for delimiter in DELIMITERS:
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):  # under a wrong delimiter, a cell may exceed the csv module's limit
                for row in itertools.islice(rows, MAX_PREAMBLE_ROWS):
                    titles = [cell.strip() for cell in row]
                    rank = (len(set(titles) & set(known_names)), len(titles) - titles.count(""))
                    names = [title or f"{UNNAMED_PREFIX}{index}" for index, title in enumerate(titles)]
                    candidates.append((rank, CsvHeader(delimiter, rows.line_num, names)))
        if not any(cell_count for (_, cell_count), _ in candidates):
            raise UserError(f"{self.path} has no header and no rows.")
        return max(candidates, key=lambda candidate: candidate[0])[1]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if "invalid UTF8" in str(error):
                raise UserError(f"{self.path} {NOT_A_TABLE}") from None
            if "Empty CSV file" in str(error):
                raise UserError(f"{self.path} has no rows.") from None
            raise UserError(f"Cannot read {self.path}: {error}") from None


def _skip_blank_row(row: Any) -> str:
    """Handle a row whose cell count differs from the header's."""
    return "error" if row.text.strip(f' "{DELIMITERS}') else "skip"


def _drop_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(np.any([np.asarray(pc.is_valid(column)) for column in batch.columns], axis=0))
