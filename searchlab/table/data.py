"""The rows that trainables and models receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from searchlab.table.description import Description
from searchlab.table.encoding import encode_features, encode_labels, normalize_column
from searchlab.table.metrics import compute_metrics, validate_predictions

if TYPE_CHECKING:
    import pandas as pd

    from searchlab.store import Split


class Rows:
    """One split of a table, or one side of a fold. Each representation is built on first use."""

    def __init__(
        self, split: "Split", description: Description, source: pa.Table, mask: np.ndarray | None = None
    ) -> None:
        self.name = split
        self.split = split
        self.description = description
        self._source = source
        self._mask = mask

    def __len__(self) -> int:
        return len(self._source) if self._mask is None else int(self._mask.sum())

    @cached_property
    def table(self) -> pa.Table:
        """Every column, with its stored type. It is memory-mapped for a split, and a copy for a fold."""
        return self._select_columns(self._source.column_names)

    @cached_property
    def X(self) -> "pd.DataFrame":
        """The features: categories as `category`, text as `str`, and the rest as float64."""
        return encode_features(self._select_columns(self.description.feature_names), self.description.features)

    @cached_property
    def y(self) -> np.ndarray:
        """Int64 class indices, or float64 values."""
        target = self.description.target
        values = self._select_columns([target.name])[0]
        if self.description.classes:
            return encode_labels(values, self.description.classes)
        return np.array(normalize_column(values, target))

    def score(self, predictions: Any) -> dict[str, float]:
        """Return the metrics of `predictions` for these rows, each as `val/NAME`."""
        metrics = compute_metrics(self.y, validate_predictions(predictions, len(self), self.description.classes))
        return {f"{self.split}/{name}": value for name, value in metrics.items()}

    def _select_columns(self, names: Sequence[str]) -> pa.Table:
        table = self._source.select(names)
        return table if self._mask is None else table.filter(self._mask)


@dataclass(frozen=True)
class TrialData:
    """A trial's `context.data`. It has no reference to the test split."""

    name: str
    fingerprint: str
    description: Description
    train: Rows
    val: Rows

    @property
    def classes(self) -> Sequence[str]:
        return self.description.classes


def to_numpy(features: "pd.DataFrame") -> np.ndarray:
    """Return `Rows.X`, or the argument of `Model.predict`, as a float64 matrix with each category as its code."""
    columns = [
        values.cat.codes.where(values.notna()) if values.dtype == "category" else values
        for _, values in features.items()
    ]
    return np.stack([values.to_numpy(np.float64) for values in columns], axis=1)
