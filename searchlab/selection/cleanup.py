"""Delete the retrained checkpoints that only per-group scoring needed."""

from collections.abc import Callable

from searchlab.study.checkpoints import delete_orphans, set_finalist_count
from searchlab.study.sweep import Sweep
from searchlab.tracking.client import limit_retries, redact_uri
from searchlab.tracking.process import sync_sweep
from searchlab.trainable.values import are_values_equal


@limit_retries()
def delete_unused_checkpoints(sweep: Sweep, trial_number: int, notify: Callable[[str], None]) -> None:
    """Delete the checkpoints of the trials that rank below `trial_number`, from storage and from MLflow.

    Those of its configuration's other seeds are kept. The confirmation is already stored, so a failure is passed
    to `notify` and not raised.
    """
    trial = sweep.trials[trial_number]
    try:
        seed_numbers = [other.number for other in sweep.finalists if are_values_equal(other.params, trial.params)]
        sweep = set_finalist_count(sweep, sweep.finalists.index(trial) + 1, seed_numbers)
        delete_orphans(sweep)
        if trial.checkpoint:
            sync_sweep(sweep)
    except Exception as error:  # each of MLflow's tracking stores and artifact stores has its own exception types
        notify(f"The result is stored, but the other runs' checkpoints were not all deleted: {redact_uri(str(error))}")
