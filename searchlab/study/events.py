"""The events that a journal records. Each is stored as a user attribute of the Optuna study or of one trial."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from searchlab.study.trial import AssessmentResult, Epoch, KeptFiles, ResumePoint, TrialState

# Operation codes of Optuna's journal format.
SET_STUDY_USER_ATTR = 2
SET_TRIAL_STATE_VALUES = 6
SET_TRIAL_USER_ATTR = 8


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: ClassVar[str]
    """The first word of the attribute's key."""
    value_field: ClassVar[str | None] = None
    """The field that is stored as the attribute's value. By default, the value is a mapping of all the fields."""

    def to_log(self) -> dict[str, Any]:
        """Return the event as a line of Optuna's journal."""
        fields = self.model_dump()
        value = fields[self.value_field] if self.value_field else fields
        return {**self._get_target(), "worker_id": "searchlab", "user_attr": {self._get_key(): value}}

    def _get_target(self) -> dict[str, int]:
        return {"op_code": SET_STUDY_USER_ATTR, "study_id": 0}

    def _get_key(self) -> str:
        return self.kind


class TrialEvent(Event):
    trial_number: int = Field(exclude=True)
    """Also the trial's id in Optuna's storage, because the journal has a single study."""

    def _get_target(self) -> dict[str, int]:
        return {"op_code": SET_TRIAL_USER_ATTR, "trial_id": self.trial_number}


class EndedTrialEvent(Event):
    """Stored on the study, because Optuna does not allow updates to a finished trial."""

    trial_number: int

    def _get_key(self) -> str:
        return f"{self.kind} {self.trial_number}"


class TrialStarted(TrialEvent):
    kind = "start"

    params: dict[str, Any]
    seed: int
    started: float
    has_read_epochs: bool = True
    """Format 1 did not record whether a trial read `context.epochs`, so its trials count as having read it."""


class EpochsRead(TrialEvent):
    """The trainable has read `context.epochs`, so its results may depend on it."""

    kind = "epochs_read"


class EpochReported(TrialEvent):
    kind = "epoch"
    value_field = "epoch"

    epoch: Epoch

    def _get_key(self) -> str:
        return f"{self.kind} {self.epoch.number}"


class ResumePointSaved(TrialEvent):
    kind = "resume"
    value_field = "resume_point"

    resume_point: ResumePoint


class PauseChanged(TrialEvent):
    kind = "paused"
    value_field = "is_paused"

    is_paused: bool


class TrialEnded(TrialEvent):
    kind = "end"

    state: TrialState
    error: str | None
    out_of_time: bool
    time: float
    keeps_best: bool = False
    """For a diverged trial. Format 1 deleted its best epoch's checkpoint, so it must not become a finalist."""
    keeps_resume: bool = False
    """Whether its resume point is kept while it is a finalist."""
    is_promotable: bool = Field(default=False, exclude_if=lambda is_promotable: not is_promotable)


class ControlSelected(Event):
    kind = "control"
    value_field = "trial_number"

    trial_number: int


class RoundStarted(Event):
    """In a repeatable sweep."""

    kind = "round"
    value_field = "numbers"

    numbers: list[int]
    """Of the trials that train in the round. Empty between rounds."""


class TrialReopened(EndedTrialEvent):
    kind = "reopened"

    keeps_resume: bool


class SpaceExtended(Event):
    """The next of the header's `earlier_settings` has been replaced."""

    kind = "extended"

    outdated_epochs: dict[int, int]
    """By trial number: the earlier `epochs`, for each trial that depended on it."""
    numbers_without_checkpoint: list[int]
    is_widened: bool
    """Whether a searched parameter has new values."""


class TrialAssessed(EndedTrialEvent):
    kind = "assessed"
    value_field = "result"

    result: AssessmentResult


class FilesKept(EndedTrialEvent):
    kind = "kept"
    value_field = "files"

    files: KeptFiles


class MetricsAdded(TrialEvent):
    """What a program reported for an epoch after that epoch's objective."""

    kind = "metrics"

    epoch_number: int
    metrics: dict[str, float]


class ParamsEnqueued(Event):
    kind = "enqueued"
    value_field = "params"

    params: dict[str, Any]
    """A complete configuration."""


class RequestApplied(Event):
    """In the same batch as the request's effect."""

    kind = "request"
    value_field = "request_id"

    request_id: str


class InputsChanged(Event):
    kind = "inputs"
    value_field = "digests"

    digests: dict[str, str | None]
    """By path. None removes a file that the trainable has since written."""


class ResourcesAssigned(Event):
    kind = "resources"
    value_field = "resources"

    resources: dict[str, int | float]


class RunStateChanged(Event):
    kind = "run"

    finished: bool
    problem: str | None
    elapsed: float


class FinalistCountChanged(Event):
    kind = "finalists"

    count: int
    extra_numbers: list[int] = Field(default=[], exclude_if=lambda numbers: not numbers)
    """Trials that remain finalists although they rank below `count`."""


EVENT_TYPES = {
    event_type.kind: event_type
    for base in (Event, TrialEvent, EndedTrialEvent)
    for event_type in base.__subclasses__()
    if event_type not in (TrialEvent, EndedTrialEvent)
}


def parse_event(log: dict[str, Any]) -> Event | None:
    """Return the event in a line of the journal, or None if the line has none."""
    for key, value in log.get("user_attr", {}).items():  # Optuna allows one attribute per line
        kind, _, key_number = key.partition(" ")
        if event_type := EVENT_TYPES.get(kind):
            fields = {event_type.value_field: value} if event_type.value_field else value
            trial_number = log.get("trial_id", key_number)  # ignored by the events that have no such field
            return event_type.model_validate({"trial_number": trial_number, **fields})
    return None
