"""The schema of `confirmation.json`. Aliases are the keys in that file and in `--json` output."""

import json
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from searchlab.filesystem import write_text_atomically
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.workspace import check_format

FORMAT = 1
CONFIRMATION_FILE = "confirmation.json"
DEFAULTS_LABEL = "defaults"


class _Schema(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Estimate(_Schema):
    """A mean and its confidence interval. The bounds are None if there was only one value."""

    mean: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return f"{self.mean:.4g}" + ("" if self.low is None else f" [{self.low:.4g}, {self.high:.4g}]")


class Configuration(_Schema):
    label: str
    """Such as `trial 7` or `defaults`."""
    params: dict[str, Any]
    trial: int | None
    """The number of its best trial in the sweep."""
    sweep_value: Annotated[float | None, Field(alias="swept")]
    """That trial's value."""
    values: list[float | None]
    """The value for each new seed, or None where the run failed or diverged in its first epoch."""
    score: Estimate | None
    """The mean of `values`, or None if no run finished."""

    @property
    def failed_count(self) -> int:
        return self.values.count(None)

    @property
    def finished_count(self) -> int:
        return len(self.values) - self.failed_count


class Difference(_Schema):
    """`first` minus `second`, in the metric's units. The intervals hold for all pairs simultaneously."""

    first: str
    second: str
    over_seeds: Estimate | None
    """With the validation data held fixed."""
    over_groups: Annotated[Estimate | None, Field(alias="over_videos")]
    """Over both seeds and validation groups, from the metric of each group."""
    detected_over_seeds: Annotated[bool, Field(alias="on_these_videos")]
    """Whether `first` is significantly better by `over_seeds`."""
    detected: bool
    """Whether it is also significantly better by `over_groups`, if there are per-group scores."""

    def describe_better(self) -> str:
        if self.detected:
            return self.first
        return f"{self.first}, on these videos" if self.detected_over_seeds else "not detectable"


class PairedComparison(_Schema):
    metric: str
    mode: str
    groups: Annotated[list[str], Field(alias="videos")]
    """The names of the validation groups that have per-group scores."""
    error_rate: float
    """The family-wise error rate: the probability of detecting any difference among equal configurations."""
    configurations: list[Configuration]
    """Best first."""
    differences: list[Difference]
    """Every pair, starting with those of the winner."""
    verdict: str

    @property
    def winner(self) -> Configuration:
        return self.configurations[0]

    @property
    def confidence_level(self) -> float:
        return 1 - self.error_rate

    @property
    def interval_names(self) -> list[str]:
        """The column titles for `get_intervals`."""
        return ["over seeds", f"over seeds and {len(self.groups)} videos"] if self.groups else ["over seeds"]

    def get_intervals(self, difference: Difference) -> list[Estimate | None]:
        return [difference.over_seeds, difference.over_groups] if self.groups else [difference.over_seeds]

    def to_json(self) -> dict[str, Any]:
        return {"winner": self.winner.label} | self.model_dump()


class Confirmation(PairedComparison):
    seeds: list[int]
    overstatement: Estimate | None
    """The optimistic bias of the sweep's best score, relative to that configuration's mean on new seeds."""
    directory: Annotated[str, Field(alias="folder")]
    """The directory of the retraining sweep, relative to that of the confirmed sweep."""
    best_trial_number: Annotated[int, Field(alias="kept_trial")]
    """The number of the winner's best trial in the retraining sweep."""
    top: int
    stale: bool = False
    """Whether the sweep's `top` configurations, or its `epochs`, have changed since."""


class _ConfirmationFile(_Schema):
    format: int = FORMAT
    sweep_state: Annotated[list[str | int], Field(alias="basis")]
    """The sweep's ID and the trial numbers of its top configurations, when it was confirmed."""
    confirmation: Confirmation


def read_confirmation(sweep: Sweep) -> Confirmation | None:
    """Return the latest completed confirmation of `sweep`, or None."""
    path = sweep.path / CONFIRMATION_FILE
    if not path.exists():
        return None
    document = json.loads(path.read_bytes())
    check_format(document["format"], FORMAT, path)
    stored = _ConfirmationFile.model_validate(document)
    is_stale = stored.sweep_state != _get_sweep_state(sweep, stored.confirmation.top)
    return stored.confirmation.model_copy(update={"stale": is_stale})


def write_confirmation(sweep: Sweep, confirmation: Confirmation) -> None:
    stored = _ConfirmationFile(sweep_state=_get_sweep_state(sweep, confirmation.top), confirmation=confirmation)
    # Unlike `model_dump_json`, `json.dumps` preserves NaN and infinity.
    write_text_atomically(sweep.path / CONFIRMATION_FILE, json.dumps(stored.model_dump(), indent=1))


def rank_configurations(sweep: Sweep) -> list[Trial]:
    """Return each configuration's best trial: the sweep's best first, then the others by their mean over seeds."""
    groups = group_by_configuration(sweep.rank_trials(trial for trial in sweep.trials if trial.succeeded))
    groups[1:] = sorted(groups[1:], key=lambda trials: -fmean(map(sweep.get_score, trials)))
    return [trials[0] for trials in groups]


def group_by_configuration(trials: Iterable[Trial]) -> list[list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[json.dumps(trial.params, sort_keys=True)].append(trial)
    return list(groups.values())


def _get_sweep_state(sweep: Sweep, top: int) -> list[str | int]:
    numbers = [trial.number for trial in rank_configurations(sweep)[:top]]
    return [sweep.id, *numbers, *sweep.get_epochs_key(sweep.space.epochs)]
