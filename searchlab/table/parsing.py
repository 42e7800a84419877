"""Convert the cells of a CSV column to the narrowest Arrow type that keeps all its values."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from searchlab.cells import MISSING_VALUES
from searchlab.errors import UserError

DecimalMark = Literal[".", ","]

TYPES = (
    pa.int64(),
    pa.uint64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")),
    pa.string(),
)
"""In the order in which they are tried."""
SAMPLE_ROWS = 2000
MIN_MAJORITY = 0.8
"""If this fraction of a text column is numbers or dates, the other cells are reported as errors."""
_GROUP_SEPARATORS = "' \u00a0\u202f\u2019"
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_IDENTIFIER = r"^[-+]?(?:0[0-9xX]|\d{16,}$)|^\+\d{8,}$"
_NUMBER_LIKE = rf"^[-+(]?[$€£]? ?[-+]?(?:[1-9]\d*|0)(?:[.,{_GROUP_SEPARATORS}]\d{{3}})*(?:[.,]\d+)? ?[%$€£)]?$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_FORMS = (
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
    r"\d{1,2}/\d{1,2}/\d\d",
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    rf"\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
_DATE_LIKE = rf"^(?:{'|'.join(_DATE_FORMS)})(?:$|[ T]\d)"


@dataclass(frozen=True)
class CsvOptions:
    decimal: DecimalMark | None = None
    date_format: str | None = None
    """For dates that are not ISO 8601, as for `strptime`."""
    text_columns: Sequence[str] = ()


class ColumnParser:
    def __init__(self, name: str, decimal: DecimalMark, options: CsvOptions) -> None:
        self._name = name
        self._decimal = decimal
        self._date_format = options.date_format
        self._types = [pa.string()] if name in options.text_columns else list(TYPES)

    def parse_cells(self, cells: pa.StringArray) -> pa.Array:
        """Use the type of the previous batch, or else the first later one in TYPES that fits."""
        is_inferred = len(self._types) > 1
        values = None
        while self._types[0] != pa.string():
            with contextlib.suppress(pa.ArrowInvalid):
                return self._parse_as(self._types[0], cells, values)
            if values is None:
                values = _clean_cells(cells)
            elif self._types[0] == pa.uint64() and _is_identifier(values):
                self._types = [pa.string()]
                is_inferred = False
            else:
                del self._types[0]
        if is_inferred:
            self._check_is_text(values)
        cells = pc.ascii_trim_whitespace(cells)
        is_empty = pc.equal(pc.binary_length(cells), 0)
        return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells

    def _parse_as(self, arrow_type: pa.DataType, cells: pa.StringArray, values: pa.StringArray | None) -> pa.Array:
        """`values` is the result of `_clean_cells`, which is slow, or None to try `cells` as they are."""
        text = cells if values is None else values
        if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
            if values is not None or self._decimal == ",":
                text = _normalize_numbers(text, self._decimal)
            if pa.types.is_integer(arrow_type) and _has_leading_zeros(text):
                raise pa.ArrowInvalid
        elif self._date_format and arrow_type == pa.timestamp("us"):
            with contextlib.suppress(pa.ArrowInvalid):
                text = pc.strptime(text, self._date_format, "us").cast(pa.timestamp("us"))
        text.slice(0, 10).cast(arrow_type)  # a cast that fails for every cell is slow
        return text.cast(arrow_type)

    def _check_is_text(self, values: pa.StringArray) -> None:
        """Raise UserError if a few cells, or their format, keep a column of numbers or dates from being parsed."""
        values = values.drop_null()
        hint = f"or read the column as text with --text-column {self._name!r}."
        for noun, pattern in [("numbers", _NUMBER_LIKE), ("dates", _DATE_LIKE)]:
            matches = pc.match_substring_regex(values, pattern)
            if matches.true_count and matches.true_count >= MIN_MAJORITY * len(values):
                is_plain = pc.match_substring_regex(values, _get_number_pattern(self._decimal))
                examples = values.filter(pc.invert(matches)) or values.filter(pc.invert(is_plain)) or values
                fix = "Give their --date-format, such as %d/%m/%Y" if noun == "dates" else "Correct or empty such cells"
                raise UserError(
                    f"Column {self._name!r} holds {noun}, but {examples[0].as_py()!r} cannot be read as one. "
                    f"{fix}, {hint}"
                )


def detect_decimal_mark(batch: pa.RecordBatch, delimiter: str, options: CsvOptions) -> DecimalMark:
    """Decide by the numbers that are valid under only one mark. Raise UserError if 1,234 is all that there is."""
    counts = {".": 0, ",": 0}
    ambiguous_cells = []
    for name in batch.schema.names:
        cells = pc.utf8_trim_whitespace(batch[name].slice(0, SAMPLE_ROWS)).drop_null()
        point, comma = (pc.match_substring_regex(cells, _get_number_pattern(mark)) for mark in counts)
        if name not in options.text_columns and pc.or_(point, comma).true_count >= MIN_MAJORITY * len(cells):
            counts["."] += pc.and_not(point, comma).true_count
            counts[","] += pc.and_not(comma, point).true_count
            ambiguous_cells += cells.filter(pc.match_substring_regex(cells, _AMBIGUOUS_NUMBER)).to_pylist()
    if counts["."] or counts[","]:
        return "," if counts[","] > counts["."] else "."
    for cell in ambiguous_cells:
        if "," in cell or delimiter == ";":
            raise UserError(
                f"The separator in {cell!r} may mark decimals or thousands. Give --decimal . or --decimal ,"
            )
    return "."


def _get_separator_pattern(decimal: str) -> str:
    return f"[{_GROUP_SEPARATORS}{'.' if decimal == ',' else ','}]"


def _get_number_pattern(decimal: str) -> str:
    separator = _get_separator_pattern(decimal)
    return rf"^[-+]?(?:\d*|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+)(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?$"


def _clean_cells(cells: pa.StringArray) -> pa.StringArray:
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(MISSING_VALUES)))
    return pc.if_else(is_missing, None, pc.replace_substring(cells, "\u2212", "-"))


def _normalize_numbers(cells: pa.StringArray, decimal: DecimalMark) -> pa.StringArray:
    """Remove thousands separators, and use a decimal point. Raise ArrowInvalid for a misplaced separator."""
    separators = _get_separator_pattern(decimal)
    has_separator = pc.match_substring_regex(cells, separators)
    if has_separator.true_count:
        if pc.match_substring_regex(cells.filter(has_separator), _get_number_pattern(decimal)).false_count:
            raise pa.ArrowInvalid
        cells = pc.replace_substring_regex(cells, separators, "")
    return pc.replace_substring(cells, ",", ".") if decimal == "," else cells


def _has_leading_zeros(cells: pa.StringArray) -> bool:
    starts_with_zero = pc.starts_with(cells, "0")
    return bool(starts_with_zero.true_count and pc.and_(starts_with_zero, pc.not_equal(cells, "0")).true_count)


def _is_identifier(cells: pa.StringArray) -> bool:
    """Return whether `cells` are digits that float64 would change: leading zeros, a long number or a phone number."""
    is_digits = pc.match_substring_regex(cells, r"^[-+]?\w+$")
    return not is_digits.false_count and bool(pc.match_substring_regex(cells, _IDENTIFIER).true_count)
