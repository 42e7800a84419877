"""The workspace's log of evaluations on a test split, in `looks/`. This module imports no NumPy."""

import contextlib
import json
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.dataclasses import dataclass

from searchlab.errors import UserError
from searchlab.filesystem import write_text_atomically
from searchlab.tasks import DEFAULT_TASK, get_task
from searchlab.workspace import check_format, get_workspace_directory

if TYPE_CHECKING:
    from searchlab.store import Dataset
    from searchlab.study.sweep import Sweep

FORMAT = 1
LOG_DIRECTORY = "looks"


@dataclass(frozen=True)
class MeanStd:
    mean: float
    std: float
    """The sample standard deviation."""
    values: list[float]


@dataclass(frozen=True)
class SeedScores:
    """The test scores of the runs of `confirm` that have the model's configuration."""

    seeds: list[int]
    """Those that finished."""
    failed_count: int
    unit: str
    """What one seed's value measures."""
    scores: dict[str, MeanStd]


@dataclass(frozen=True, config=ConfigDict(validate_by_name=True, serialize_by_alias=True))
class EvaluationRecord:
    """The schema of a file in `looks/`."""

    time: float
    model: str
    """As `NAME/version`."""
    sweep_id: str
    """Of the sweep that trained the model."""
    data: str
    fingerprint: str
    labels: list[str]
    """The caveats that are shown with the scores: `synthetic data`, `offline`."""
    groups: Annotated[dict[str, str], Field(alias="videos")]
    """The digest of each test group's inputs, by normalised name."""
    classes: list[str]
    scores: dict[str, Any]
    """The result of `Task.score_model`."""
    task: Annotated[str, Field(exclude_if=lambda task: task == DEFAULT_TASK)] = DEFAULT_TASK
    seeds: Annotated[SeedScores | None, Field(exclude_if=lambda seeds: seeds is None)] = None
    origin: str | None = None
    """The result of `ModelManifest.describe_origin`."""

    @property
    def scale(self) -> int:
        """Dividing `scores` and `seeds` by this gives the scale of a trial's metrics. Phase scores are in percent."""
        return 100 if "strict" in self.scores else 1

    def shares_groups(self, groups: Mapping[str, str], classes: Sequence[str]) -> bool:
        """Match by content, or by name and classes: a group that is encoded again is still the same test data."""
        shares_name = groups.keys() & self.groups.keys() and set(classes) == set(self.classes)
        return bool(shares_name or set(groups.values()) & set(self.groups.values()))

    @property
    def headline(self) -> str:
        return get_task(self.task).format_scores(self.scores)


_RECORD_SCHEMA = TypeAdapter(EvaluationRecord)


def save_evaluation(evaluation: EvaluationRecord) -> None:
    """Write one file for each evaluation, so that concurrent evaluations cannot overwrite each other."""
    directory = get_workspace_directory() / LOG_DIRECTORY
    directory.mkdir(parents=True, exist_ok=True)
    document = {"format": FORMAT} | _RECORD_SCHEMA.dump_python(evaluation)
    write_text_atomically(directory / f"{secrets.token_hex(8)}.json", json.dumps(document))


def read_evaluations() -> list[EvaluationRecord]:
    """Return every evaluation in the workspace, oldest first."""
    evaluations = []
    for path in (get_workspace_directory() / LOG_DIRECTORY).glob("*.json"):
        document = json.loads(path.read_bytes())
        check_format(document.pop("format"), FORMAT, path)
        evaluations.append(_RECORD_SCHEMA.validate_python(document))
    return sorted(evaluations, key=lambda evaluation: evaluation.time)


def list_sweep_evaluations(sweep: "Sweep") -> list[EvaluationRecord]:
    """Return any model's evaluations on the sweep's test split, or on groups that its models were tested on."""
    if not sweep.data:
        return []
    evaluations = read_evaluations()
    test_sets = {
        evaluation.fingerprint: (evaluation.groups, evaluation.classes)
        for evaluation in evaluations
        if evaluation.sweep_id == sweep.id or evaluation.fingerprint == sweep.data.fingerprint
    }
    with contextlib.suppress(UserError):  # the dataset has been removed
        dataset = sweep.open_dataset()
        if dataset:
            test_sets[dataset.fingerprint] = (identify_test_groups(dataset), list(dataset.description.classes))
    return [
        evaluation
        for evaluation in evaluations
        if any(evaluation.shares_groups(groups, classes) for groups, classes in test_sets.values())
    ]


def identify_test_groups(dataset: "Dataset") -> dict[str, str]:
    """Return `EvaluationRecord.groups` for the test split of `dataset`."""
    return {dataset.normalize_group_name(name): digest for name, digest in dataset.get_digests("test").items()}
