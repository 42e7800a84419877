"""The schema of a registered model's `searchlab.json`."""

import json
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field

from searchlab.errors import UserError
from searchlab.provenance.source import Source
from searchlab.registry.checks import Check
from searchlab.registry.pyfunc_loader import MANIFEST_FILE
from searchlab.study.estimate import ScoreEstimate
from searchlab.study.warm_start_data import WarmStartData
from searchlab.tasks import DEFAULT_TASK
from searchlab.workspace import check_format

FORMAT = 2
"""Format 1 lacks `task`, `task_class`, `causal`, the versions in `source`, and the package's checksums."""


Method = Literal["ensemble", "refit"]


class CorruptModelError(UserError):
    """A file of a registered model is missing or has changed."""


class TrainingData(BaseModel, frozen=True, extra="allow"):
    """The dataset that a model was trained on. Additional keys come from `Dataset.get_input_metadata`."""

    name: str
    fingerprint: str
    input_shape: tuple[int, ...]
    synthetic: bool
    train: dict[str, str]
    """The digest of each group's inputs, by group name. An ensemble or a refit has trained on the val split too."""
    val: dict[str, str]


class ConfirmedScore(TypedDict):
    """A configuration's result in `confirm`."""

    mean: float
    low: NotRequired[float]
    high: NotRequired[float]
    seeds: int
    """The number of seeds that finished."""
    lost: int
    """The number of seeds that diverged or failed."""
    verdict: str


class ModelManifest(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    task: str = DEFAULT_TASK
    task_class: str | None = None
    """As `module:Class` in the bundled code, for the pyfunc loader, which cannot read entry points."""
    sweep: str
    sweep_id: str
    trial: int | None
    """The configuration's trial in the sweep; None for defaults that only `confirm` ran."""
    retrained: bool
    """Whether the weights come from one of the seeds of `confirm`."""
    checkpoint: str
    params: dict[str, Any]
    seed: int
    epoch: int
    epochs: int | None
    stopped_at: int | None
    """The epoch at which ASHA or the time budget stopped the trial, if that was before `epochs`."""
    metric: str
    mode: str
    metrics: dict[str, float]
    offline: bool
    """Whether the Config or the Model declares that it uses later inputs, or the causality test showed so."""
    causal: bool = False
    """Whether it passed the causality test. A model that could not be tested is neither causal nor offline."""
    data: TrainingData | None
    inputs: dict[str, str]
    """Digests of the files that the trainable read itself."""
    warm_start_data: WarmStartData | None = None
    """Excludes the model's own dataset."""
    source: Source
    searchlab_version: str = Field(validation_alias="searchlab", serialization_alias="searchlab")
    """The version that trained the model."""
    exported: bool
    """Whether the weights come from the trainable's `export`, rather than its `save`."""
    confirmed: ConfirmedScore | None
    folds: int | None = None
    """The number of folds over which `metrics` are means."""
    method: Method | None = None
    """None for one model that trained on the train split."""
    refit_metrics: dict[str, float] = {}
    """What a refit reported at its last epoch. Its val split is training data, so only the checks use these."""
    estimate: ScoreEstimate | None = None
    checks: list[Check] = []
    uses_torch: bool = False

    @property
    def value(self) -> float:
        return self.metrics[self.metric]

    @property
    def code_version(self) -> str:
        return f"{self.searchlab_version}+{self.source.code_digest}"

    @property
    def labels(self) -> list[str]:
        """The caveats that are shown with every result of this model."""
        return build_labels(is_synthetic=bool(self.data and self.data.synthetic), is_offline=self.offline)

    def describe_origin(self) -> str:
        trial = "the defaults" if self.trial is None else f"trial {self.trial}"
        suffix = ", as retrained by confirm" if self.retrained else ""
        if self.method == "refit":
            suffix = ", refitted on train and val"
        elif self.method == "ensemble":
            suffix += f", as the ensemble of its {self.folds} folds"
        return f"{trial} of sweep {self.sweep}{suffix}"

    def write_file(self, directory: Path) -> None:
        (directory / MANIFEST_FILE).write_text(json.dumps({"format": FORMAT} | self.model_dump(), indent=1))

    @classmethod
    def read_file(cls, directory: Path) -> "ModelManifest":
        try:
            document = json.loads((directory / MANIFEST_FILE).read_bytes())
            if document["format"] == 1:
                outcomes = {check["name"]: check["outcome"] for check in document["checks"]}
                document["causal"] = outcomes.get("causality") == "passed" and not document["offline"]
            else:
                check_format(document["format"], FORMAT, f"The model in {directory}")
            return cls.model_validate(document)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            message = f"The model in {directory} is corrupt: {MANIFEST_FILE} is missing or invalid."
            raise CorruptModelError(message) from None


def build_labels(*, is_synthetic: bool, is_offline: bool) -> list[str]:
    conditions = {"synthetic data": is_synthetic, "offline": is_offline}
    return [label for label, applies in conditions.items() if applies]
