"""The schema of a dataset's `manifest.json`."""

import json
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from searchlab.store.checksums import CorruptDatasetError
from searchlab.tasks import DEFAULT_TASK
from searchlab.workspace import check_format

FORMAT = 1
MANIFEST_FILE = "manifest.json"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


class GroupEntry(BaseModel, frozen=True, extra="allow"):
    """One group of rows, stored in one file. Additional keys are the task's label counts."""

    name: str
    split: Split
    rows: int
    file: str
    digest: str
    """Of the `inputs` column only, so that a relabelled group is still recognised."""
    subject: str | None = Field(default=None, exclude_if=lambda subject: subject is None)
    """A key, such as a patient's, shared by groups that must be in the same split and the same fold."""


class DatasetManifest(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    format: int = FORMAT
    task: str = Field(default=DEFAULT_TASK, exclude_if=lambda task: task == DEFAULT_TASK)
    name: str
    fingerprint: str
    created: str
    input_shape: tuple[int, ...]
    description: dict[str, Any]
    """The fields of the task's `DatasetDescription`."""
    groups: list[GroupEntry] = Field(validation_alias="videos", serialization_alias="videos")

    @classmethod
    def read_file(cls, directory: Path) -> "DatasetManifest":
        try:
            document = json.loads((directory / MANIFEST_FILE).read_bytes())
            check_format(document["format"], FORMAT, f"The dataset in {directory}")
            return cls.model_validate(document)
        except FileNotFoundError:
            raise CorruptDatasetError(directory, f"{MANIFEST_FILE} is missing") from None
        except (ValueError, KeyError, TypeError):
            raise CorruptDatasetError(directory, f"{MANIFEST_FILE} is not a valid manifest") from None
