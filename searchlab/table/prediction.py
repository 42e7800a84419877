"""Predict a CSV or Parquet file, one batch at a time, into a CSV file: `Row`, `Prediction`, and probabilities."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from searchlab.errors import UserError
from searchlab.formatting import escape_spreadsheet_cell, format_count
from searchlab.table.description import Description
from searchlab.table.encoding import check_columns, encode_features
from searchlab.table.model import PREDICTION_COLUMN, build_prediction_table
from searchlab.table.parsing import CsvOptions, DecimalMark
from searchlab.table.reader import TableReader
from searchlab.tasks import Batches

HEADER = ["Row", PREDICTION_COLUMN]


@dataclass(frozen=True)
class InputBatch:
    features: pd.DataFrame
    description: Description


def check_output_path(path: Path) -> None:
    if path.suffix.lower() in (".parquet", ".pq") or (path.exists() and not path.is_file()):
        raise UserError(f"Predictions are CSV, and {path} is not a CSV file. Set --out to a file such as out.csv.")
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            first_line = file.readline(1000)
        if first_line and first_line.rstrip("\n").split(",")[:2] != HEADER:
            raise UserError(f"{path} exists and is not an earlier prediction. Remove it, or set --out to another file.")


def read_inputs(
    description: Description,
    path: Path,
    note: Callable[[str], None],
    decimal: DecimalMark | None = None,
    date_format: str | None = None,
) -> Batches:
    text_columns = [feature.name for feature in description.features if feature.kind in ("category", "text")]
    reader = TableReader(path, description.feature_names, CsvOptions(decimal, date_format, text_columns))
    check_columns(reader.names, description.feature_names)
    row_count = 0
    unknown_counts: Counter[str] = Counter()
    for batch in reader.read_batches(description.feature_names):
        features = encode_features(batch, description.features)
        for name in features.select_dtypes("category"):
            unknown_counts[name] += features[name].isna().sum() - batch[name].null_count
        yield np.arange(row_count, row_count + len(batch)), InputBatch(features, description)
        row_count += len(batch)
    if not row_count:
        raise UserError(f"{path} has no rows.")
    for name, count in (+unknown_counts).items():
        note(f"Column {name!r} has {format_count(count, 'value')} that training did not have, read as missing.")


def write_predictions(model: Any, batches: Iterable[tuple[np.ndarray, InputBatch]], file: TextIO) -> int:
    writer = csv.writer(file, lineterminator="\n")
    row_count = 0
    for indices, inputs in batches:
        description = inputs.description
        table = build_prediction_table(model, inputs.features, description)
        class_names = [escape_spreadsheet_cell(name) for name in description.classes]
        if not row_count:
            writer.writerow([*HEADER, *class_names])
        columns = [values.tolist() for _, values in table.items()]
        if class_names:
            columns[0] = [class_names[index] for index in table.iloc[:, 1:].to_numpy().argmax(1)]
        writer.writerows(zip(indices.tolist(), *columns, strict=True))
        row_count += len(indices)
    return row_count
