"""Convert Arrow columns to a model's features and targets, identically for training, testing and serving."""

import contextlib
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from searchlab.errors import UserError
from searchlab.table.description import Column

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN_CODE = -1


def encode_features(table: pa.Table | pa.RecordBatch, features: Sequence[Column]) -> "pd.DataFrame":
    """Return `features`, in order. An unknown category is missing, as a null is."""
    import pandas as pd

    columns = {}
    for feature, values in zip(features, normalize_features(table, features), strict=True):
        if feature.kind == "category":
            categories = pd.Index(feature.categories, dtype=str)
            columns[feature.name] = pd.Categorical.from_codes(encode_labels(values, feature.categories), categories)
        else:
            columns[feature.name] = values.to_pandas()
    return pd.DataFrame(columns)


def normalize_features(table: pa.Table | pa.RecordBatch, features: Sequence[Column]) -> list[Any]:
    """Select `features` by name. Cast categories and text to string, and numbers, booleans and times to float64."""
    check_columns(table.schema.names, [feature.name for feature in features])
    return [normalize_column(table[feature.name], feature) for feature in features]


def check_columns(names: Collection[str], required_names: Sequence[str]) -> None:
    missing_names = [name for name in required_names if name not in names]
    if missing_names:
        raise UserError(
            f"The input lacks the model's columns {', '.join(map(repr, missing_names))}. Columns are matched by name."
        )


def normalize_column(values: Any, column: Column) -> Any:
    try:
        if column.kind == "other":
            return values
        if column.kind in ("category", "text"):
            return values.cast(pa.string())
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.float64())
        if column.kind == "timestamp":
            return pc.divide(_cast_to_timestamp(values).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
        if column.kind == "boolean" and is_string(values.type):
            values = values.cast(pa.bool_())
        return values.cast(pa.float64(), safe=False)
    except pa.ArrowException as error:
        raise UserError(f"Column {column.name!r} must hold {column.kind} values: {error}.") from None


def encode_labels(values: Any, names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each value's text, or UNKNOWN_CODE."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    distinct = pc.unique(values)
    texts = distinct.cast(pa.string())
    known = pa.array(names, pa.string())
    # The CSV reader trims cells, but a request that pandas read from the same file keeps their spaces.
    codes = pc.coalesce(pc.index_in(texts, known), pc.index_in(pc.ascii_trim_whitespace(texts), known), UNKNOWN_CODE)
    return np.asarray(codes, np.int64)[np.asarray(pc.index_in(values, distinct))]


def is_string(arrow_type: pa.DataType) -> bool:
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)


def _cast_to_timestamp(values: Any) -> Any:
    """Return microseconds. A time without an offset counts as UTC."""
    if is_string(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(pa.timestamp("us", "UTC"))
    elif not pa.types.is_temporal(values.type):
        raise pa.ArrowInvalid(f"got type {values.type}, whose unit is unknown. Write dates as in 2024-12-31")
    return values.cast(pa.timestamp("us"), safe=False)
