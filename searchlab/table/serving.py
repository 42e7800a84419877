"""Predict rows that are in memory: a pyfunc request, or one row pushed to a `Predictor`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from searchlab.errors import UserError
from searchlab.table.description import Description
from searchlab.table.encoding import check_columns, encode_features
from searchlab.table.model import build_prediction_table


@dataclass(frozen=True)
class RowPrediction:
    prediction: Any
    """The most probable class, or the value."""
    probabilities: dict[str, float]
    """By class; empty for regression."""


class RowPredictor:
    fps = None

    def __init__(self, model: Any, description: Description) -> None:
        self._model = model
        self._description = description
        self.classes = description.classes

    def reset(self) -> None:
        """Rows are independent, so there is no state."""

    def push(self, row: Mapping[str, Any] | pd.Series) -> RowPrediction:
        if not isinstance(row, Mapping | pd.Series):
            raise UserError(f"A row must map column names to values, got {type(row).__name__}.")
        table = serve_request(self._model, pd.DataFrame([dict(row)]), self._description)
        prediction, *probabilities = next(table.itertuples(index=False))
        return RowPrediction(prediction, dict(zip(self.classes, probabilities, strict=True)))


def serve_request(model: Any, data: pd.DataFrame, description: Description) -> pd.DataFrame:
    check_columns(data.columns, description.feature_names)
    columns = {}
    for name in description.feature_names:
        try:
            columns[name] = pa.array(data[name], from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise UserError(f"The values of column {name!r} must have one type: {error}.") from None
    return build_prediction_table(model, encode_features(pa.table(columns), description.features), description)
