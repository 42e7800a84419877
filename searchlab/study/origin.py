"""The sweep and the trials that `confirm`, `compare` or `refit` trains again, in a sweep nested in its directory."""

from pathlib import Path
from typing import TYPE_CHECKING

from searchlab.study.header import HEADER_FILE
from searchlab.study.trial import Trial
from searchlab.trainable.values import are_values_equal

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

RETRAINING_DIRECTORY = "confirm"
REFIT_DIRECTORY = "refit"
NESTED_DIRECTORIES = (RETRAINING_DIRECTORY, REFIT_DIRECTORY)


def find_origin_path(path: Path) -> Path | None:
    origin_path = path.parent.parent
    return origin_path if path.parent.name in NESTED_DIRECTORIES and (origin_path / HEADER_FILE).exists() else None


def list_nested_paths(path: Path) -> list[Path]:
    return sorted(header.parent for name in NESTED_DIRECTORIES for header in path.glob(f"{name}/*/{HEADER_FILE}"))


def find_original_trial(origin: "Sweep", trial: Trial) -> Trial | None:
    """Return the trial of `origin` with the params of `trial`: that with its seed, or else the best."""
    matches = [other for other in origin.trials if other.succeeded and are_values_equal(other.params, trial.params)]
    return max(origin.rank_trials(matches), key=lambda other: other.seed == trial.seed, default=None)


def format_trial_number(sweep: "Sweep", trial: Trial) -> str:
    """Number a retrained trial by the trial that it repeats: `7, seed 1001`, `7, refit` or `defaults, seed 1001`."""
    if not sweep.origin:
        return str(trial.number)
    original = find_original_trial(sweep.origin, trial)
    return f"{original.number if original else 'defaults'}, {describe_repetition(sweep, trial)}"


def describe_repetition(sweep: "Sweep", trial: Trial) -> str:
    return "refit" if sweep.refit else f"seed {trial.seed}"
