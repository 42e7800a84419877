"""The trial that `promote` and `refit` take from a sweep."""

from dataclasses import dataclass

from searchlab.errors import UserError
from searchlab.models.confirmation import Confirmation
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.trainable.values import are_values_equal


@dataclass(frozen=True)
class Winner:
    sweep: Sweep
    """The sweep that ran `trial`: the confirmation's own sweep if `is_retrained`."""
    trial: Trial
    search_trial_number: int | None
    """The configuration's trial in the sweep that searched."""
    is_retrained: bool = False


def select_winner(sweep: Sweep, confirmation: Confirmation | None, number: int | None) -> Winner:
    """Return trial `number`, or else the confirmed winner, or else the best trial."""
    if number is not None:
        if not 0 <= number < len(sweep.trials):
            raise UserError(f"Sweep {sweep.name} has no trial {number}. Its trials are 0 to {len(sweep.trials) - 1}.")
        trial = sweep.trials[number]
        if not trial.succeeded:
            raise UserError(f"Trial {number} has no result: its state is {trial.state}. Choose one that finished.")
        return Winner(sweep, trial, number)
    best = sweep.get_winner()
    if not confirmation:
        return Winner(sweep, best, best.number)
    if confirmation.stale:
        raise UserError(
            f"The top configurations or the epochs of sweep {sweep.name} have changed since it was confirmed. Run "
            f"`searchlab confirm {sweep.name}` again, or take its best trial unconfirmed with --trial {best.number}."
        )
    for trial in sweep.finalists:
        # A trial that ASHA stopped trained for fewer epochs than the confirmed runs.
        is_fully_trained = trial.state == "completed" and not trial.outdated_epochs
        if is_fully_trained and are_values_equal(trial.params, confirmation.winner.params):
            return Winner(sweep, trial, trial.number)
    retraining = Sweep(sweep.path / confirmation.directory)
    trial = retraining.trials[confirmation.best_trial_number]
    return Winner(retraining, trial, confirmation.winner.trial, is_retrained=True)
