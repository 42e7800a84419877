"""Read delimited text or JSON records into a `Table`, skipping title rows, comments and blank rows."""

import contextlib
import csv
import json
import re
import statistics
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from searchlab.errors import UserError
from searchlab.formatting import strip_control_characters
from searchlab.video.ingest.tables.cells import get_title_role, is_column_numbering

MAX_FILE_BYTES = 256 << 20
MAX_LINE_CHARACTERS = 50_000
MAX_JSON_KEYS = 100
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # #N/A and #REF! are spreadsheet error values, not comments
_UNIT_CELL = re.compile(r"-*|\(.*\)|\[.*\]|s|sec|seconds|ms|min|minutes|frames?|#", re.I)

Row = list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    titles: Row  # one per column, and empty where the file gives none
    columns: list[pa.Array]  # of strings
    line_numbers: np.ndarray  # or, in JSON, record numbers

    def find_columns(self, *roles: str) -> list[int]:
        return [column for column, title in enumerate(self.titles) if get_title_role(title) in roles]

    def parse_column[T](self, column: int, parse: Callable[[str], T]) -> tuple[list[T], np.ndarray]:
        """Return the column's distinct values, and each row's index into them. `parse` may raise ValueError."""
        encoded = self.columns[column].dictionary_encode()
        indices = np.from_dlpack(encoded.indices)
        codes_by_value: dict[T, int] = {}
        codes: list[int] = []
        for cell in encoded.dictionary.to_pylist():
            try:
                codes.append(codes_by_value.setdefault(parse(cell), len(codes_by_value)))
            except ValueError as error:
                raise self.create_error(np.argmax(indices == len(codes)), f"{cell!r} {error}") from None
        return list(codes_by_value), indices if len(codes) == len(codes_by_value) else np.take(codes, indices)

    def create_error(self, row: int | np.integer, message: str) -> UserError:
        noun = "record" if self.path.suffix.lower() == ".json" else "line"
        return UserError(f"{self.path}, {noun} {self.line_numbers[row]}: {message}")


def read_table(path: Path, is_value: Callable[[str], object], *, has_spaces_in_names: bool = False) -> Table:
    """Parse `path`. `is_value` is true for some cell of a data row, and false for the title of that cell's column."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB, the limit for a table of labels.")
        text = unicodedata.normalize("NFKC", path.read_bytes().decode("utf-8-sig"))
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        if any(character in text for character in "\0\x1b\x1f"):
            raise UnicodeError
        if path.suffix.lower() == ".json":
            return _parse_json(path, text)
        return _parse_text(path, text, is_value, has_spaces_in_names)
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from error
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def _parse_json(path: Path, text: str) -> Table:
    """Read a list of records, or an object of such lists, whose keys become the column `track`."""
    document = json.loads(text, parse_int=str, parse_float=str)
    records = []
    for key, items in document.items() if isinstance(document, dict) else [("", document)]:
        if isinstance(items, list):
            records += [{"track": key} | item for item in items if isinstance(item, dict)]
    if not records:
        raise ValueError('it has no list of records such as {"start": 0, "end": 1500, "label": "Incision"}')
    titles = list(dict.fromkeys(title for record in records for title in record))[:MAX_JSON_KEYS]
    rows = ([str(record.get(title) or "") for title in titles] for record in records)
    cleaned_rows = [[strip_control_characters(cell).strip() for cell in row] for row in rows]
    return _build_table(path, titles, dict(enumerate(cleaned_rows, 1)))


def _parse_text(path: Path, text: str, is_value: Callable[[str], object], has_spaces_in_names: bool) -> Table:
    if match := re.match(r"(### Frame level recognition: ###|(?=(\S++ ){20}.*+\s*+\Z))", text):
        text = "\n".join(["Phase", *text[match.end() :].split()])  # MS-TCN writes all labels on one line.
    offset = 0
    while len(text) - offset > MAX_LINE_CHARACTERS:
        offset = text.rfind("\n", offset, offset + MAX_LINE_CHARACTERS + 1) + 1
        if not offset:
            raise ValueError(f"it has a line of over {MAX_LINE_CHARACTERS:,} characters. Write one row per line")
    sample = list(islice((line for line in re.finditer(".+", text) if _has_cells(line[0])), 40))
    probes = [line[0].strip() for line in sample[-20:]]
    delimiter = next((symbol for symbol in "\t;,|" if 2 * sum(symbol in line for line in probes) > len(probes)), None)
    rows = [_split_line(line[0], delimiter, has_spaces_in_names) for line in sample]
    titles, start = _find_header(rows, is_value) if rows else ([], 0)
    if start == len(rows):
        raise ValueError("it has no rows")
    width = statistics.mode(map(len, rows[start:]))
    preamble = text[: sample[start].start()]
    if start == 0:  # numpy.savetxt and VIA write the header as a comment.
        comment = _split_line(re.sub(r"^# *(CSV_HEADER =)?", "", preamble.rstrip().rpartition("\n")[2]), delimiter)
        titles = comment if len(comment) == width > 1 and not any(map(is_value, comment)) else []
    if len(titles) == width - 1 > 1 and rows[start][-1]:
        titles = ["", *titles]  # R writes no title over its row names.
    titles = titles[: width + 10] + [""] * (width - len(titles))

    body = text[len(preamble) :]
    first_line = preamble.count("\n") + 1
    if not any(character in body for character in ' "#'):  # Cholec80 has 4.6 million rows that need no cleaning.
        with contextlib.suppress(pa.ArrowInvalid):
            columns = _parse_columns(body, delimiter or "\t", (rows[start] + titles)[: len(titles)], null_values=[""])
            if not any(column.null_count for column in columns):
                return Table(path, titles, columns, np.arange(first_line, first_line + len(columns[0]), dtype=np.int32))
    lines = {number: line for number, line in enumerate(body.split("\n"), first_line) if _has_cells(line)}
    rows_by_line = {number: _split_line(line, delimiter, has_spaces_in_names) for number, line in lines.items()}
    return _build_table(path, titles, rows_by_line)


def _find_header(rows: list[Row], is_value: Callable[[str], object]) -> tuple[Row, int]:
    """Return the titles and the index of the first data row. A malformed data row is not skipped as a title."""
    body_row = rows[3 * len(rows) // 4]
    column = next((index for index, cell in enumerate(body_row) if is_value(cell)), None)
    if column is None:
        start = next((index + 1 for index, row in enumerate(rows[:20]) if _has_titles(row) and rows.count(row) == 1), 0)
    else:
        start = next(index for index, row in enumerate(rows) if column < len(row) and is_value(row[column]))
    if start == 0:  # pandas writes 0, 1, 2 over unnamed columns. Over one or two numeric columns, it may be data.
        return [], int(is_column_numbering(rows[0]) and (len(rows[0]) > 2 or not all(map(is_value, body_row))))
    # A title row fills at most half of the columns. An empty first cell is the title of a data frame's index.
    wide = [index for index, row in enumerate(rows[:start]) if 2 * sum(map(bool, ["-", *row[1:]])) > len(body_row)]
    titled = [index for index in wide if _has_titles(rows[index])]
    if not wide:
        return [], start
    index = (titled or wide)[-1]
    if not titled and rows[index][0] and (any(map(is_value, rows[index])) or rows[index][-1] == rows[start][-1] != ""):
        return [], index
    if index + 1 < start and all(map(_UNIT_CELL.fullmatch, rows[index + 1])):
        pairs = zip_longest(rows[index], rows[index + 1], fillvalue="")
        return [f"{title} {unit}" if get_title_role(title + unit) else title for title, unit in pairs], index + 2
    return rows[index], index + 1


def _has_titles(row: Row) -> bool:
    roles = set(map(get_title_role, row)) - {None}
    return bool(roles if len(row) > 1 else roles & {"phase", "name"})


def _has_cells(line: str) -> bool:
    return bool(re.search(r'[^\s,;|"`]', line)) and not _COMMENT.match(line)


def _split_line(line: str, delimiter: str | None, has_spaces_in_names: bool = False) -> Row:
    if line.count('"') % 2:
        raise ValueError(f"a quote is not closed on the line {line[:80]!r}. Close or remove it")
    if delimiter:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    words = line.strip(" \t,;").replace('"', "").split()
    start = next((index for index, word in enumerate(words) if word[0].isalpha() and "." not in word), None)
    if not has_spaces_in_names or start is None or (start == 0 and len(words) > 1 and all(map(get_title_role, words))):
        return words
    # The name is the words before a start and an end, or else the rest of the line.
    if start == 0 and len(words) > 2 and words[-2][0].isdigit() and words[-1][0].isdigit():
        return [" ".join(words[:-2]), *words[-2:]]
    return [*words[:start], " ".join(words[start:])]


def _build_table(path: Path, titles: Row, rows_by_line: dict[int, Row]) -> Table:
    """Pad short rows, and drop the columns that have neither a title nor a cell."""
    for number, row in rows_by_line.items():
        if any(row[len(titles) :]):
            raise UserError(
                f"{path}, line {number}: this row has more columns than the others. Remove the extra cells."
            )
    rows = [row + [""] * (len(titles) - len(row)) for row in rows_by_line.values()]
    used = [column for column, title in enumerate(titles) if title or any(row[column] for row in rows)]
    text = "".join("\x1f".join(row[column] for column in used) + "\n" for row in rows)  # pa.array imports pandas.
    columns = _parse_columns(text, "\x1f", [rows[0][column] for column in used], null_values=[])
    return Table(path, [titles[column] for column in used], columns, np.array(list(rows_by_line)))


def _parse_columns(text: str, delimiter: str, first_row: Row, null_values: list[str]) -> list[pa.Array]:
    content = text.encode()
    name_type = pa.dictionary(pa.int32(), pa.string())
    types = {str(index): pa.string() if cell.isdecimal() else name_type for index, cell in enumerate(first_row)}
    table = pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=types),
        pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=null_values, strings_can_be_null=True
        ),
    )
    return table.combine_chunks().to_batches()[0].columns
