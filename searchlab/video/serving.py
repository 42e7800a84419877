"""Pyfunc requests to a video model. This runs where only MLflow and the model's own libraries are installed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from searchlab.video.model import Model, ModelSpec, validate_inputs


def serve_request(model: Model, data: Any, params: Mapping[str, Any]) -> Any:
    """Return one row for each frame of the video `data`: probabilities, or features if `params["encode"]` is set."""
    spec = ModelSpec.from_model(model)
    if hasattr(model, "input_columns"):  # MLflow has selected and ordered them, by the signature
        rows = data
    else:
        rows = np.asarray(_order_columns(model, data) if isinstance(data, pd.DataFrame) else data)
    if spec.input_shape is not None:
        rows = validate_inputs(rows, spec.input_shape)
    if params.get("encode") and spec.encode is not None:
        return spec.encode(rows)
    probabilities = model.predict(rows)
    if not spec.has_classes:
        return probabilities
    table = pd.DataFrame(probabilities, columns=list(model.classes))
    if spec.task == "phase":
        table.insert(0, "Phase", np.array(model.classes)[probabilities.argmax(1)], allow_duplicates=True)
    return table


def _order_columns(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """Match columns by name. If the names are unknown, any order could be wrong, so only 0, 1, 2, ... is accepted."""
    table = table.rename(columns=str)
    names = [str(index) for index in range(table.shape[1])]
    if len(names) == 1:
        return table
    if set(table.columns) != set(names):
        names = _find_feature_names(model)
    if not names:
        raise ValueError(
            'This Model has no `input_columns`, so named columns cannot be matched. Send an array as "inputs".'
        )
    missing_names = [name for name in names if name not in table.columns]
    if missing_names:
        raise ValueError(f"The request lacks the model's columns {', '.join(map(repr, missing_names))}.")
    return table[names]


def _find_feature_names(model: Model) -> list[str]:
    """Return the names that a scikit-learn, XGBoost or LightGBM estimator among the Model's attributes recorded."""
    for member in (model, *getattr(model, "__dict__", {}).values()):
        for attribute in ("feature_names_in_", "feature_names", "feature_name"):
            names = getattr(member, attribute, None)
            if names is not None:
                return list(map(str, names() if callable(names) else names))
    return []
