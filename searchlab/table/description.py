"""The meaning of a table's columns. A dataset and a registered model store it as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

Kind = Literal["float", "integer", "boolean", "timestamp", "category", "text", "other"]
Problem = Literal["classification", "regression"]
Unit = Literal["row", "features", "group"]
"""What a split or a fold never divides: a row, the rows with identical features, or the rows of a group."""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """The stored Arrow type."""
    kind: Kind
    role: str
    """`feature`, `target`, `group`, `split`, or the reason why the column is not a feature."""
    categories: Sequence[str] = ()
    """For a feature of kind `category`: its values in the train and val splits, in the order of their codes."""


@dataclass(frozen=True)
class Description:
    task: ClassVar[str] = "table"

    columns: Sequence[Column]
    classes: Sequence[str]
    """In the order of their indices; empty for regression."""
    unit: Unit
    table_digest: str = ""
    """Identifies the whole table's rows, in any order and under any split."""
    synthetic: bool = False
    provenance: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Description":
        """Avoid pydantic, because a served model runs this too."""
        return cls(**{**document, "columns": [Column(**column) for column in document["columns"]]})

    @property
    def problem(self) -> Problem:
        return "classification" if self.classes else "regression"

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.role == "feature"]

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.features]

    @property
    def target(self) -> Column:
        return next(column for column in self.columns if column.role == "target")

    @property
    def group_column(self) -> str | None:
        return next((column.name for column in self.columns if column.role == "group"), None)

    def get_label_names(self) -> Sequence[Sequence[str]]:
        return [self.classes, *([column.name, column.kind, column.role] for column in self.columns)]
