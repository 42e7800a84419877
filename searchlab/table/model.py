"""Run and check a table's Model: `predict` takes `Rows.X`, and returns probabilities or values."""

import json
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from searchlab.errors import UserError
from searchlab.table.data import Rows
from searchlab.table.description import Description
from searchlab.table.metrics import compute_metrics, validate_predictions

if TYPE_CHECKING:
    import pandas as pd

PREDICTION_COLUMN = "Prediction"


class Ensemble:
    """The mean of its members' predictions."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = members

    def predict(self, features: "pd.DataFrame") -> np.ndarray:
        return np.mean([np.asarray(member.predict(features.copy(deep=False))) for member in self.members], axis=0)


def predict_features(model: Any, features: "pd.DataFrame", classes: Sequence[str]) -> np.ndarray:
    """Return finite probabilities, [rows, classes], or values, [rows]."""
    predictions = validate_predictions(model.predict(features.copy(deep=False)), len(features), classes)
    if not np.isfinite(predictions).all():
        raise UserError(
            "The Model's `predict` returned NaN or infinity. Check the input for missing or unknown values."
        )
    return predictions


def build_prediction_table(model: Any, features: "pd.DataFrame", description: Description) -> "pd.DataFrame":
    """Return the column `Prediction`, and for classification each class's probability."""
    import pandas as pd

    predictions = predict_features(model, features, description.classes)
    if not description.classes:
        return pd.DataFrame({PREDICTION_COLUMN: predictions})
    table = pd.DataFrame(predictions, columns=list(description.classes))
    labels = np.array(parse_class_names(description))[predictions.argmax(1)]
    table.insert(0, PREDICTION_COLUMN, labels, allow_duplicates=True)
    return table


def parse_class_names(description: Description) -> list[Any]:
    """Return the classes as numbers or booleans if the target column holds those."""
    is_text = description.target.kind in ("category", "text")
    return [name if is_text else json.loads(name) for name in description.classes]


def score_rows(model: Any, groups: Sequence[Rows]) -> dict[str, float]:
    """Return the standard metrics, and those of the Model's optional `score`, which take precedence."""
    (rows,) = groups
    metrics = compute_metrics(rows.y, predict_features(model, rows.X, rows.description.classes))
    return metrics | dict(model.score(groups) if hasattr(model, "score") else {})


def check_model(model: Any, val_groups: Sequence[Rows]) -> Any:
    from searchlab.registry.checks import Check, ModelReport, Signature

    rows = val_groups[0]
    description = rows.description
    sample = rows.X.head(100)
    predictions = predict_features(model, sample, description.classes)
    first = predict_features(model, sample.head(1), description.classes)
    difference = np.abs(first[0] - predictions[0]).max()
    is_independent = difference <= 1e-4 * max(1, np.abs(predictions).max())
    detail = f"a row predicted alone differs by {difference:.2g} from the same row among {len(sample)}."
    hint = "" if is_independent else " `predict` must not use statistics of its input, or randomness."
    # MLflow would reject a null or a time zone in an integer, boolean or timestamp column, so those take any type.
    types = {"float": "double", "category": "string", "text": "string"}
    label_types = {str: "string", bool: "boolean", int: "long"}
    label_type = label_types.get(type(parse_class_names(description)[0])) if description.classes else None
    signature = Signature(
        inputs={feature.name: types.get(feature.kind, "any") for feature in description.features},
        outputs={PREDICTION_COLUMN: label_type or "double"} | dict.fromkeys(description.classes, "double"),
    )
    return ModelReport(
        checks=[Check("prediction", "passed" if is_independent else "failed", detail + hint)],
        score=partial(score_rows, model),
        signature=signature,
    )
