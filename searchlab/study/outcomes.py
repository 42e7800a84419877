"""The state of a trial as it is displayed. The journal stores a paused trial as `running`."""

from typing import TYPE_CHECKING

from searchlab.formatting import format_number
from searchlab.study.trial import Trial

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep


def list_outcomes(sweep: "Sweep") -> dict[Trial, str]:
    """Return each trial's state, or `paused` if it has not ended and no worker is training it."""
    is_interrupted = sweep.state == "interrupted"
    return {
        trial: "paused" if trial.state == "running" and (trial.is_paused or is_interrupted) else trial.state
        for trial in sweep.trials
    }


def is_training(trial: Trial) -> bool:
    return trial.state == "running" and not trial.is_paused


def describe_result(sweep: "Sweep", trial: Trial) -> str:
    """Return the trial's error or its score. A refit's objective is internal."""
    score = "no validation score" if sweep.refit else f"{sweep.space.metric[0]} {format_number(trial.value)}"
    return trial.error or score
