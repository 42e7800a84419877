"""The messages between the driver and a worker."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from searchlab.study.trial import AssessmentResult, Epoch, KeptFiles, ResumePoint


@dataclass(frozen=True)
class TimeLimits:
    """In seconds. The worker enforces them, so that it can report the trial's output and stack."""

    timeout: float = math.inf
    """The space's `trial_timeout`."""
    used: float = 0.0
    """The part of `timeout` that the epochs up to the resume point took."""
    budget: float = math.inf
    """What remains of the space's `time`."""
    longest_epoch: float = 0.0
    """Of the sweep so far. It determines how long a call may continue once `budget` has expired."""


@dataclass(frozen=True)
class TrialTask:
    """A request to start or resume a trial, or to assess a finalist."""

    number: int
    params: dict[str, Any]
    seed: int
    recorded_epochs: int = 0
    """The number of epochs in the journal. Those after `resume` are trained again, but not reported again."""
    resume: ResumePoint | None = None
    best_epoch: Epoch | None = None
    kept: KeptFiles | None = None
    rungs: tuple[int, ...] = ()
    """The epochs at which ASHA may stop the trial."""
    best_score: float = -math.inf
    """The trial's best score so far. Higher is better."""
    checkpoint_threshold: float = -math.inf
    """An epoch that scores below this cannot make the trial a finalist, so it needs no checkpoint."""
    checkpoint_to_assess: str | None = None
    should_test_load: bool = False
    """Whether to check, after the last epoch, that `load` can read the output of `save`."""
    should_save_last_epoch: bool = False
    """Whether a possible finalist saves a resume point at the end, from which it continues if `epochs` is raised."""
    limits: TimeLimits = TimeLimits()
    save_interval_seconds: float | None = None
    """As an earlier trial on the same worker measured it."""
    report_interval_scale: float = 1.0
    """On a large cluster, the factor by which batches of epochs are longer."""


@dataclass(frozen=True)
class TrialFailure:
    kind: Literal[
        "failed",  # an error in the trial itself
        "metric",  # `step` did not report an objective
        "program",  # a function or command cannot run as the space describes it
        "lost",  # the worker died, or something outside the trial killed its process
        "memory",  # an allocation failed
        "ram",  # killed because the node ran out of RAM
        "time",  # killed because the sweep's `time` had expired
        "data",  # a file of the dataset is missing or has changed
        "checkpoint",  # the resume point is missing, is damaged or does not load
        "storage",  # a checkpoint could not be written
        "load",  # `load` cannot read the output of `save`
    ]
    message: str
    requires_restart: bool = False
    """Whether the process is unfit for further work."""


@dataclass
class StepResult:
    epochs: list[Epoch] = field(default_factory=list)
    resume: ResumePoint | None = None
    assessed: AssessmentResult | None = None
    kept: list[KeptFiles] = field(default_factory=list)
    """The last replaces the others."""
    late_metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    """By epoch number: what a program reported after that epoch's objective."""
    needs_final_save: bool = False
    """Whether a program may have more files to keep, if it is stopped here."""
    has_read_epochs: bool = False
    """Whether the trainable has read `context.epochs` during this task."""
    is_complete: bool = False
    """Whether the last epoch has run, or the trainable's loop has ended. A `failure` then happened afterwards."""
    failure: TrialFailure | None = None
    inputs: dict[str, str | None] = field(default_factory=dict)
    """The digests of the files that the trainable read, by path. None for a file that it has since written."""
    output: bytes = b""
    """The trainable's stdout and stderr."""
    mlflow_records: bytes = b""
    """The trainable's own MLflow calls."""
    save_interval_seconds: float | None = None
    """Set with `resume`: the time until the next save."""
    gpu_share: float = 0.0
    """The task's peak fraction of its GPU's memory, or 0 if unknown."""
