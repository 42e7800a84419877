"""Whether the scores of several sweeps measure the same thing."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from searchlab.errors import UserError
from searchlab.provenance.input_files import are_inputs_equal
from searchlab.store.columns import compute_digest
from searchlab.study.sweep import Sweep
from searchlab.tasks import DEFAULT_TASK


def check_comparable(sweeps: Sequence[Sweep], note: Callable[[str], None]) -> None:
    """Raise UserError, with the cause, unless every sweep has a winner and every pair is comparable."""
    for sweep in sweeps:
        if sweep.state == "running":
            raise UserError(f"Sweep {sweep.name} is still running. Compare it once it has ended.")
        if sweep.refit:
            raise UserError(f"{sweep.path} holds a refit, which has no validation score. Compare its sweep.")
        sweep.get_winner()
    for first, second in itertools.combinations(sweeps, 2):
        if first.id == second.id:
            raise UserError(f"Sweep {first.name} is given twice. Name different sweeps.")
        reason = _explain_incomparability(first, second)
        if reason:
            raise UserError(f"Sweeps {first.name} and {second.name} cannot be compared: {reason}.")
        if not first.data and not first.inputs and not first.source.has_same_code(second.source):
            note(
                f"Sweeps {first.name} and {second.name} record no dataset and no input file. "
                "The comparison assumes that their code validates on the same data."
            )


def _explain_incomparability(first: Sweep, second: Sweep) -> str | None:
    for subject, describe in [("their objectives are", _describe_objective), ("they validate on", _describe_folds)]:
        if describe(first) != describe(second):
            return f"{subject} {describe(first)} and {describe(second)}"
    if not first.data and not second.data:
        return None if are_inputs_equal(first.inputs, second.inputs) else "their trainables read different input files"
    if first.data and second.data and first.data.fingerprint == second.data.fingerprint:
        return None
    reason = f"they ran on {_describe_data(first)} and {_describe_data(second)}"
    # A video dataset's labels are apart from its inputs, so two encodings of the same videos are comparable.
    if not all(sweep.data and sweep.task_name == DEFAULT_TASK for sweep in (first, second)):
        return reason
    if _identify_labels(first) != _identify_labels(second):
        return f"{reason}, whose validation groups or labels differ"
    return None


def _describe_objective(sweep: Sweep) -> str:
    return f"{sweep.space.mode[0]} {sweep.space.metric[0]}"


def _describe_folds(sweep: Sweep) -> str:
    return f"{sweep.fold_count} folds" if sweep.fold_count else "one validation split"


def _describe_data(sweep: Sweep) -> str:
    return f"{sweep.data.name} ({sweep.data.fingerprint})" if sweep.data else "no dataset"


def _identify_labels(sweep: Sweep) -> list[Any]:
    """Return the label names, and a digest of each column but `inputs` for each fold's validation groups."""
    dataset = sweep.open_dataset()
    assert dataset
    digests = {
        (fold, group.name, name): compute_digest(column)
        for fold, groups in sweep.list_held_out_groups(dataset).items()
        for group in groups
        for name, column in group.get_columns().items()
        if name != "inputs"
    }
    return [list(map(list, dataset.description.get_label_names())), digests]
