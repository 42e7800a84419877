"""The schema of `sweep.json`, and its migration from earlier formats."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from searchlab.errors import UserError
from searchlab.filesystem import write_text_atomically
from searchlab.provenance.input_files import RunLocation
from searchlab.provenance.source import Source
from searchlab.space.schema import Distribution, Space
from searchlab.tasks import DEFAULT_TASK
from searchlab.trainable.folds import RefitSettings
from searchlab.workspace import check_format

HEADER_FILE = "sweep.json"
FORMAT = 2

# Format 1 omitted every value that equalled its default. These are its defaults, and must never change.
FORMAT_1_SPACE_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["data", "trials", "time", "trial_timeout", "storage"]),
    "seed": 0,
    "seeds": 1,
    "resources": {},
    "sampler": "auto",
    "asha": {},
    "finalists": 3,
    "assess": {},
    "params": {},
    "start": [],
    "constraints": [],
}
FORMAT_1_RESOURCES_DEFAULTS = {"cpu": 1, "gpu": "auto"}
FORMAT_1_ASHA_DEFAULTS = {"grace": None, "reduction": None}
FORMAT_1_DISTRIBUTION_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["choices", "low", "high", "step"]),
    "log": False,
    "when": {},
}


@dataclass(frozen=True)
class DataInfo:
    name: str
    fingerprint: str
    synthetic: bool


@dataclass(frozen=True)
class ExtensibleSettings:
    """The space keys whose change requires work on a sweep's existing trials."""

    epochs: int | None
    finalists: int
    start: list[dict[str, Any]]
    searched: dict[str, Distribution]

    @classmethod
    def from_space(cls, space: Space) -> "ExtensibleSettings":
        return cls(space.epochs, space.finalists, space.model_dump(mode="json")["start"], space.searched)


class SweepHeader(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, ser_json_inf_nan="constants")

    format: int = FORMAT
    id: str
    created: float
    searchlab_version: str = Field(validation_alias="searchlab", serialization_alias="searchlab")
    space: Space
    """Stored with its defaults, so that a change of default does not change a stored sweep."""
    data: DataInfo | None
    locations: list[RunLocation] = Field(validation_alias="places", serialization_alias="places")
    """The directories in which the sweep has run, most recent last."""
    planned_trials: int | None = Field(validation_alias="planned", serialization_alias="planned")
    """The total number of trials, if it is known in advance."""
    offline: bool
    """Whether the models use inputs that are not yet available at prediction time."""
    source: Source
    task: str = Field(default=DEFAULT_TASK, exclude_if=lambda task: task == DEFAULT_TASK)
    """That of the dataset."""
    refit: RefitSettings | None = Field(default=None, exclude_if=lambda refit: refit is None)
    """Set if the trials train on the train and val splits together."""
    defaults: dict[str, Any] = {}
    """The trainable's defaults for the params that are searched or set by `start`."""
    earlier_settings: list[ExtensibleSettings] = Field(default=[], exclude_if=lambda settings: not settings)
    """One for each time that they changed, oldest first."""
    wider_bounds: dict[str, dict[str, int | float]] = {}
    """The result of `find_wider_bounds`."""
    space_directory: str | None = None
    """The directory of the space file that started the sweep, if it was recorded."""


def read_header(directory: Path) -> SweepHeader:
    """Migrate an earlier format in memory only: the file is not modified."""
    path = directory / HEADER_FILE
    try:
        document = json.loads(path.read_bytes())
        if document["format"] == 1:
            document = migrate_format_1(document)
        check_format(document["format"], FORMAT, f"The sweep in {directory}")
        return SweepHeader.model_validate(document)
    except FileNotFoundError:
        problem = "is missing"
    except ValidationError as error:
        detail = error.errors()[0]
        problem = f"is corrupt ({'.'.join(map(str, detail['loc']))}: {detail['msg']})"
    except (ValueError, KeyError, TypeError) as error:
        problem = f"is corrupt ({type(error).__name__}: {error})"
    raise UserError(f"{path} {problem}. Restore it from a backup, or start a new sweep with --name.")


def write_header(directory: Path, header: SweepHeader) -> None:
    document = header.model_dump(mode="json", by_alias=True)
    write_text_atomically(directory / HEADER_FILE, json.dumps(document, indent=1))


def migrate_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Return the header in format 2."""
    space = FORMAT_1_SPACE_DEFAULTS | document["space"]
    space["resources"] = FORMAT_1_RESOURCES_DEFAULTS | space["resources"]
    if space["asha"] is not False:
        space["asha"] = FORMAT_1_ASHA_DEFAULTS | space["asha"]
    space["params"] = {
        name: FORMAT_1_DISTRIBUTION_DEFAULTS | param if isinstance(param, dict) else param
        for name, param in space["params"].items()
    }
    return document | {"format": 2, "space": space}
