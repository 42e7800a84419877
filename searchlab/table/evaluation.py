"""A registered table model's scores on a test split, and the checks that the model has not seen its rows."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from searchlab.errors import UserError
from searchlab.registry.client import RegisteredModel
from searchlab.store import Dataset, Store
from searchlab.table.data import Rows
from searchlab.table.dataset import TableDataset
from searchlab.table.description import Column, Description
from searchlab.table.encoding import UNKNOWN_CODE, normalize_features
from searchlab.table.hashing import hash_rows
from searchlab.table.metrics import compute_metrics
from searchlab.table.model import score_rows

MIN_DISTINCT_FRACTION = 0.99
"""Of a table's rows, in only some of its features. Below it, rows of two tables could be equal by chance."""


def score_model(registered: RegisteredModel, description: Description, dataset: Dataset) -> dict[str, Any]:
    """`description` is that of the model's dataset, whose category codes and classes apply to any `dataset`."""
    if not isinstance(dataset, TableDataset):
        raise UserError(f"Model {registered} takes a table, and dataset {dataset.name} is not one.")
    trained_on = _open_training_dataset(registered)
    table = dataset.get_groups("test")[0].table
    rows = Rows("test", _replace_target(description, dataset.description.target), table)
    overlap = dataset.fingerprint != trained_on.fingerprint and describe_test_overlap(dataset, trained_on)
    if overlap:
        raise UserError(f"Data leakage: {overlap} Model {registered} was trained on that dataset. Test on other rows.")
    if description.classes and (rows.y == UNKNOWN_CODE).any():
        label = table[dataset.description.target.name][int(np.argmin(rows.y))].as_py()
        raise UserError(f"{dataset.name} has the class {label!r}, which model {registered} does not know.")
    metrics = score_rows(registered.load_model(registered.select_device()), [rows])
    training_rows = Rows("train", description, trained_on.read_trial_table())
    baseline = compute_metrics(rows.y, predict_baseline(training_rows, len(rows)))
    return {"rows": len(rows), "metrics": _replace_nan(metrics), "baseline": _replace_nan(baseline)}


def predict_baseline(train: Rows, row_count: int) -> np.ndarray:
    """Predict the class frequencies, or the mean, of `train` for every row."""
    class_count = len(train.description.classes)
    constant = np.bincount(train.y, minlength=class_count) / len(train) if class_count else train.y.mean()
    return np.broadcast_to(constant, (row_count, *constant.shape))


def _open_training_dataset(registered: RegisteredModel) -> TableDataset:
    data = registered.manifest.data
    assert data
    store = Store()
    dataset = store.open_existing(data.name) if data.name in store.list_names() else None
    if not dataset or dataset.fingerprint != data.fingerprint:
        raise UserError(
            f"Model {registered} was trained on a dataset {data.name} that is no longer in the store. "
            "Ingest it again: its rows are needed to rule out data leakage."
        )
    return dataset


def _replace_target(description: Description, target: Column) -> Description:
    if target.name in description.feature_names:
        raise UserError(f"Data leakage: the target {target.name!r} is one of the model's features.")
    kind = target.kind if description.classes else "float"
    return dataclasses.replace(description, columns=[*description.features, dataclasses.replace(target, kind=kind)])


def describe_test_overlap(dataset: TableDataset, used_dataset: TableDataset) -> str | None:
    description = used_dataset.description
    # Where rows coincide by chance, equal features show no leak, but the same table under another split does.
    if description.unit == "row" and dataset.description.table_digest == description.table_digest:
        return f"{dataset.name} is another split of the table of {used_dataset.name}."
    test_table = dataset.get_groups("test")[0].table
    used_table = used_dataset.read_trial_table()
    keys: dict[str, Sequence[Column]] = {}
    if description.group_column in test_table.column_names:
        keys["group"] = [Column(str(description.group_column), "string", "text", "group")]
    features = [feature for feature in description.features if feature.name in test_table.column_names]
    has_all_features = len(features) == len(description.features)
    if description.unit != "row" and (has_all_features or _identifies_rows(used_table, features)):
        keys["features"] = features
    for name, columns in keys.items():
        is_leaked = np.isin(_hash_columns(test_table, columns), _hash_columns(used_table, columns))
        if is_leaked.any():
            return (
                f"{is_leaked.sum():,} of the {len(is_leaked):,} test rows of {dataset.name} have the same {name} as a "
                f"train or val row of {used_dataset.name}."
            )
    return None


def _identifies_rows(table: pa.Table, columns: Sequence[Column]) -> bool:
    return len(np.unique(_hash_columns(table, columns))) >= MIN_DISTINCT_FRACTION * len(table)


def _hash_columns(table: pa.Table, columns: Sequence[Column]) -> np.ndarray:
    """Hash the values as the model receives them, so that a CSV file and a Parquet file compare equal."""
    return hash_rows(normalize_features(table, columns), len(table))


def _replace_nan(metrics: Mapping[str, float]) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}
