"""A trial and its results. The field names of Epoch, KeptFiles, ResumePoint and AssessmentResult are journal keys."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

TrialState = Literal["running", "completed", "stopped", "diverged", "failed"]


@dataclass(frozen=True)
class Epoch:
    number: int
    """Starts at 1."""
    metrics: dict[str, float]
    seconds: float
    """The duration of `step`."""
    time: float
    """The Unix time at which the epoch ended."""
    checkpoint: str | None = None
    elapsed: float = 0.0
    """The value of `Sweep.elapsed` when the epoch was recorded."""


@dataclass(frozen=True)
class ResumePoint:
    checkpoint: str
    epoch: int
    size_bytes: int = 0


@dataclass(frozen=True)
class KeptFiles:
    """The files that a function or command wrote."""

    checkpoint: str
    epoch: int
    """The trial's best epoch when they were stored."""
    file_epochs: dict[str, int | None]
    """For the files that may hold weights: the epoch at which each was written, or None if that is unknown."""


@dataclass(frozen=True)
class AssessmentResult:
    """The result of the trainable's `assess` for a finalist."""

    settings: dict[str, Any]
    metrics: dict[str, float] = field(default_factory=dict)
    checkpoint: str | None = None
    artifacts: str | None = None
    error: str | None = None


@dataclass(eq=False)
class Trial:
    number: int
    params: dict[str, Any]
    seed: int
    started: float
    state: TrialState = "running"
    ended: float | None = None
    error: str | None = None
    out_of_time: bool = False
    """Whether the time budget stopped the trial, rather than ASHA."""
    is_paused: bool = False
    """Whether the trial has left its worker until it is promoted. Its state remains `running`."""
    is_promotable: bool = False
    """Whether it was stopped in place of a pause, and so may be reopened."""
    is_control: bool = False
    """Whether it trains to the end despite its forecast, to test the forecasts."""
    is_reopened: bool = False
    """Whether the trial has ended with a score and then continued. It keeps that score even if it then fails."""
    is_repeat: bool = False
    """Whether an earlier trial had the same params and seed. Like the baseline, a repeat trains to the end."""
    has_read_epochs: bool = False
    outdated_epochs: int | None = None
    """The `context.epochs` that the trial read, if the space's `epochs` has since been raised. It cannot continue."""
    lacks_checkpoint: bool = False
    """Whether its best epoch's checkpoint was gone when `finalists` was raised. It then cannot be a finalist."""
    history: list[Epoch] = field(default_factory=list)
    best: Epoch | None = None
    """None if the trial failed, or diverged in its first epoch. It then has no value and cannot win."""
    values: tuple[float, ...] = ()
    """The value of each objective at the best epoch."""
    resume: ResumePoint | None = None
    assessed: AssessmentResult | None = None
    kept: KeptFiles | None = None

    @property
    def value(self) -> float | None:
        return self.values[0] if self.values else None

    @property
    def succeeded(self) -> bool:
        """Whether the trial has ended with a value, and so can win."""
        return self.state in ("completed", "stopped") or (self.state == "diverged" and self.best is not None)

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def finite_history(self) -> list[Epoch]:
        """`history` without the epoch in which the trial diverged."""
        return self.history[:-1] if self.state == "diverged" else self.history

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history)

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of the best epoch and of the assessment."""
        if not self.best:
            return {}
        return self.best.metrics | (self.assessed.metrics if self.assessed else {})

    @property
    def checkpoint(self) -> str | None:
        """The storage key of the best epoch's checkpoint, which is deleted once the trial cannot be a finalist."""
        if self.assessed and self.assessed.checkpoint:
            return self.assessed.checkpoint
        if self.kept:
            return self.kept.checkpoint
        return self.best.checkpoint if self.best else None

    @property
    def checkpoint_epoch(self) -> Epoch | None:
        """The epoch of the weights in `checkpoint`: the best, unless a program saved them only at another."""
        numbers = set(self.kept.file_epochs.values()) if self.kept else set()
        if not self.best or self.best.number in numbers:
            return self.best
        return next((epoch for epoch in reversed(self.history) if epoch.number in numbers), self.best)

    def describe_checkpoint_mismatch(self) -> str | None:
        """Return a sentence if a kept file may be taken for the best epoch's weights, and is not."""
        if not self.kept or not self.best:
            return None
        best_number = self.best.number
        epochs = self.kept.file_epochs
        has_best = best_number in epochs.values()
        for name, number in epochs.items():
            if not has_best or number is None or number > best_number:
                origin = "an unknown epoch" if number is None else f"epoch {number}"
                return f"Trial {self.number} scored best at epoch {best_number}, but its {name} is from {origin}."
        return None

    def get_error(self) -> str | None:
        """Return the training error, or else the assessment error."""
        return self.error or (self.assessed.error if self.assessed else None)

    def to_json(self, run_id: str | None) -> dict[str, Any]:
        return {
            "number": self.number,
            "state": self.state,
            **({"paused": True} if self.is_paused else {}),
            "params": self.params,
            "seed": self.seed,
            "value": self.value,
            "best_epoch": self.best.number if self.best else None,
            "epochs": self.epochs,
            **({"file_epochs": self.kept.file_epochs} if self.kept else {}),
            "seconds": self.seconds,
            "metrics": {name: value if math.isfinite(value) else None for name, value in self.metrics.items()},
            "run_id": run_id,
            "error": self.get_error(),
        }
