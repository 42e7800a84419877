"""The runs and logged models that a directory's records describe."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from searchlab.tracking.capture.records import Record, decode_records, read_lines

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

RUN_PREFIX = "5ea2c41ab0"
"""Distinguishes a recorded run's id from a server's, also after the trial has resumed in another process."""
MODEL_PREFIX = f"m-{RUN_PREFIX}"


@dataclass
class Entity:
    """A run or a logged model. Each record adds to the fields of one."""

    id: str
    attributes: dict[str, Any] = field(default_factory=dict)
    """`name`, `status`, `start_time`, `end_time` and `parent`, a run's id. For a model, also `type` and `step`."""
    tags: dict[str, str | None] = field(default_factory=dict)
    """None for a deleted tag."""
    params: list[tuple[str, str]] = field(default_factory=list)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    """The arguments of MLflow's Metric."""
    datasets: list[dict[str, Any]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    latest_metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_changed: bool = False

    @property
    def is_model(self) -> bool:
        return self.id.startswith(MODEL_PREFIX)

    def apply_record(self, record: Record) -> None:
        self.attributes |= record.get("attributes", {})
        self.tags |= record.get("tags", {})
        self.params += record.get("params", [])
        self.metrics += record.get("metrics", [])
        self.latest_metrics |= {metric["key"]: metric for metric in record.get("metrics", [])}
        self.datasets += record.get("datasets", [])
        self.files += record.get("files", [])
        self.is_changed = True

    def build_datasets(self) -> list["DatasetInput"]:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        return [
            DatasetInput(Dataset(**fields["dataset"]), [InputTag(*tag) for tag in fields["tags"].items()])
            for fields in self.datasets
        ]


class EntityReader:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.offset = 0
        self.entities: dict[str, Entity] = {}

    def read_records(self, end_offset: int | None = None) -> None:
        """Apply the records since the previous call to `entities`."""
        lines = read_lines(self.directory, self.offset)
        if end_offset is not None:
            lines = lines[: lines.rfind(b"\n", 0, max(0, end_offset - self.offset)) + 1]
        self.offset += len(lines)
        for record in decode_records(lines):
            if "id" in record:
                self.get_entity(record["id"]).apply_record(record)
            for name in record.get("names", []):
                entity_id, _, path = name.partition("/")
                self.get_entity(entity_id).apply_record({"files": [path]})

    def get_entity(self, entity_id: str) -> Entity:
        return self.entities.setdefault(entity_id, Entity(entity_id))


def generate_id(prefix: str) -> str:
    """The id has the length of MLflow's own."""
    return prefix + uuid.uuid4().hex[len(RUN_PREFIX) :]
