"""The entry point of `confirm`. It imports NumPy, SciPy and Ray only if there is something to train."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from searchlab.errors import UserError
from searchlab.models.confirmation import Confirmation, read_confirmation, write_confirmation
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import open_sweep

DEFAULT_SEEDS = 5
MIN_SEEDS = 3
MAX_SEEDS = 100
DEFAULT_TOP = 3
MAX_TOP = 20


def confirm(
    sweep: Sweep | str | Path | None = None,
    *,
    seeds: int | None = None,
    top: int | None = None,
    address: str | None = None,
    progress: Callable[[Sweep], None] = lambda sweep: None,
    note: Callable[[str], None] = lambda message: None,
) -> Confirmation:
    """Retrain the `top` configurations and the trainable's defaults on `seeds` new seeds each, and compare them.

    `seeds` and `top` default to those of the previous confirmation. The same call resumes an interrupted confirmation,
    and returns the stored result of a completed one. `note` receives status messages.
    """
    sweep = open_sweep(sweep.path if isinstance(sweep, Sweep) else sweep)
    previous = read_confirmation(sweep)
    if seeds is None:
        seeds = len(previous.seeds) if previous else DEFAULT_SEEDS
    if top is None:
        top = previous.top if previous else DEFAULT_TOP
    if not MIN_SEEDS <= seeds <= MAX_SEEDS:
        raise UserError(f"--seeds must be from {MIN_SEEDS} to {MAX_SEEDS}, got {seeds}.")
    if not 1 <= top <= MAX_TOP:
        raise UserError(f"--top must be from 1 to {MAX_TOP}, got {top}.")
    if sweep.state == "running":
        raise UserError(f"Sweep {sweep.name} is still running. Confirm it once it has ended.")
    sweep.get_winner()  # raises a UserError if there is none
    if previous and not previous.stale and (len(previous.seeds), previous.top) == (seeds, top):
        return previous

    from searchlab.selection.cleanup import delete_unused_checkpoints
    from searchlab.selection.comparison import compare_candidates
    from searchlab.selection.retraining import retrain_candidates

    try:
        with FileLock(sweep.path / "confirm.lock", timeout=0):
            retraining = retrain_candidates(sweep, seeds, top, address, progress, note)
            confirmation = compare_candidates(sweep, retraining, top, note)
            write_confirmation(sweep, confirmation)
            delete_unused_checkpoints(retraining.sweep, confirmation.best_trial_number, note)
    except Timeout:
        raise UserError(f"Sweep {sweep.name} is being confirmed by another process. Wait for it.") from None
    return confirmation
