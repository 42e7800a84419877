"""Train a sweep's chosen configuration on the train and val splits together."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from searchlab.errors import Failure, UserError
from searchlab.models.confirmation import read_confirmation
from searchlab.selection.winner import Winner, select_winner
from searchlab.study.header import HEADER_FILE
from searchlab.study.origin import REFIT_DIRECTORY
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import open_sweep


def refit(
    sweep: Sweep | str | Path | None = None,
    *,
    trial: int | None = None,
    address: str | None = None,
    progress: Callable[[Sweep], None] = lambda sweep: None,
    note: Callable[[str], None] = lambda message: None,
) -> Sweep:
    """Train `trial`, by default the confirmed winner or else the best, on train and val, up to its best epoch.

    Return the refit as a sweep of one trial, whose `load_best()` is the model. `promote` then takes that model.
    The same call resumes an interrupted refit, and returns a finished one.
    """
    sweep = open_sweep(sweep.path if isinstance(sweep, Sweep) else sweep)
    if sweep.state == "running":
        raise UserError(f"Sweep {sweep.name} is still running. Refit once it has ended.")
    return refit_winner(sweep, select_winner(sweep, read_confirmation(sweep), trial), address, progress, note)


def refit_winner(
    sweep: Sweep, winner: Winner, address: str | None, progress: Callable[[Sweep], None], note: Callable[[str], None]
) -> Sweep:
    finished = find_refit(sweep, winner)
    if finished:
        return finished
    if not sweep.data and not sweep.fold_count:
        raise UserError(f"Sweep {sweep.name} has neither `data` nor `folds`, so a refit would train on the same data.")

    from searchlab.execution.configurations import run_configurations

    trial = winner.trial
    assert trial.checkpoint_epoch
    epoch_count = trial.checkpoint_epoch.number

    def list_configurations() -> list[dict]:
        spec = sweep.source.load_spec()
        if not (spec.can_export or spec.can_save or spec.is_program):
            raise UserError(f"{spec.name} has neither `export` nor `save`, so a refit would keep no weights.")
        note(f"Refitting on the train and val splits together, up to epoch {epoch_count}")
        return [trial.params]

    result = run_configurations(
        sweep,
        list_configurations,
        _get_refit_path(sweep, winner),
        first_seed=trial.seed,
        seed_count=1,
        refit_epochs=epoch_count,
        schedule_epochs=trial.outdated_epochs,
        address=address,
        progress=progress,
    )
    if not _is_complete(result):
        (refitted,) = result.trials
        cause = refitted.get_error() or f"it {refitted.state} at epoch {refitted.epochs} of {epoch_count}."
        raise Failure(f"The refit in {result.path} failed: {cause}\nRefit another configuration with --trial.")
    return result


def find_refit(sweep: Sweep, winner: Winner) -> Sweep | None:
    """Return the finished refit of `winner`, if there is one."""
    path = _get_refit_path(sweep, winner)
    result = Sweep(path) if (path / HEADER_FILE).exists() else None
    return result if result and _is_complete(result) else None


def _is_complete(result: Sweep) -> bool:
    return result.finished and all(trial.state == "completed" for trial in result.trials)


def _get_refit_path(sweep: Sweep, winner: Winner) -> Path:
    """Return a path that is the same for the same request, so that it resumes. Its key is a stored format."""
    trial = winner.trial
    assert trial.best
    schedule = sweep.get_epochs_key(winner.sweep.get_context_epochs(trial)) if trial.has_read_epochs else []
    request = [sweep.id, trial.params, trial.seed, trial.best.number, sweep.space.assess, *schedule]
    key = json.dumps(request, sort_keys=True)
    return sweep.path / REFIT_DIRECTORY / f"{sweep.name}-refit-{hashlib.sha256(key.encode()).hexdigest()[:6]}"
