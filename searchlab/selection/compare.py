"""The entry point of `compare`: paired statistics between the winners of several sweeps."""

import hashlib
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from searchlab.errors import UserError
from searchlab.execution.configurations import run_configurations
from searchlab.models.confirmation import Configuration, Confirmation, PairedComparison, read_confirmation
from searchlab.selection import statistics
from searchlab.selection.compare_checks import check_comparable
from searchlab.selection.comparison import score_groups
from searchlab.selection.confirm import DEFAULT_SEEDS, MAX_SEEDS, MIN_SEEDS
from searchlab.selection.retraining import get_first_seed
from searchlab.selection.summary import format_verdict
from searchlab.study.header import HEADER_FILE
from searchlab.study.origin import RETRAINING_DIRECTORY
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import open_sweep
from searchlab.study.trial import Trial
from searchlab.trainable.values import are_values_equal


class Comparison(PairedComparison):
    """Each configuration is one sweep's winner, and its label is that sweep's name."""

    seeds: dict[str, list[int]]
    labels: dict[str, list[str]]
    """Each sweep's caveats, such as `synthetic data`."""


@dataclass(frozen=True)
class _Entry:
    sweep: Sweep
    configuration: Configuration
    retraining: Sweep
    runs: list[Trial]
    candidate_count: int
    """The number of configurations from which `confirm` selected this one, on the same seeds."""


def compare(
    sweeps: Sequence[Sweep | str | Path],
    *,
    seeds: int | None = None,
    address: str | None = None,
    progress: Callable[[Sweep], None] = lambda sweep: None,
    note: Callable[[str], None] = lambda message: None,
) -> Comparison:
    """Compare each sweep's confirmed winner, or else its best trial, on `seeds` seeds that its search did not use.

    `seeds` defaults to the fewest that any of the sweeps was confirmed on. The runs of `confirm` and of earlier calls
    are reused, and the others are trained, with `address` and `progress`. The same call resumes after an interruption.
    """
    if isinstance(sweeps, str | Path | Sweep) or len(sweeps) < 2:
        raise UserError("`compare` needs at least two sweeps. To compare one sweep's configurations, use `confirm`.")
    opened_sweeps = [open_sweep(sweep.path if isinstance(sweep, Sweep) else sweep) for sweep in sweeps]
    check_comparable(opened_sweeps, note)
    confirmations = [_read_current_confirmation(sweep, note) for sweep in opened_sweeps]
    if seeds is None:
        seeds = min((len(confirmation.seeds) for confirmation in confirmations if confirmation), default=DEFAULT_SEEDS)
    if not MIN_SEEDS <= seeds <= MAX_SEEDS:
        raise UserError(f"--seeds must be from {MIN_SEEDS} to {MAX_SEEDS}, got {seeds}.")
    has_unique_names = len({sweep.name for sweep in opened_sweeps}) == len(opened_sweeps)
    entries = []
    for sweep, confirmation in zip(opened_sweeps, confirmations, strict=True):
        best = sweep.get_winner()
        winner = confirmation.winner if confirmation else _describe_trial(best)
        retraining = _open_confirmed_runs(sweep, confirmation, seeds) if confirmation else None
        retraining = retraining or _retrain_winner(sweep, winner, seeds, address, progress, note)
        runs = _list_runs(retraining, winner)[:seeds]
        values = [run.value for run in runs]
        label = sweep.name if has_unique_names else str(sweep.path)
        update = {"label": label, "values": values, "score": statistics.estimate_mean(np.array(values, float))}
        candidate_count = len(confirmation.configurations) if confirmation else 1
        entries.append(_Entry(sweep, winner.model_copy(update=update), retraining, runs, candidate_count))
    return _compare_entries(entries, note)


def _read_current_confirmation(sweep: Sweep, note: Callable[[str], None]) -> Confirmation | None:
    confirmation = read_confirmation(sweep)
    if confirmation and confirmation.stale:
        note(f"The confirmation of sweep {sweep.name} is stale, so its best trial is compared.")
        return None
    return confirmation


def _describe_trial(trial: Trial) -> Configuration:
    return Configuration(
        label="", params=trial.params, trial=trial.number, sweep_value=trial.value, values=[], score=None
    )


def _list_runs(retraining: Sweep, winner: Configuration) -> list[Trial]:
    return [trial for trial in retraining.trials if are_values_equal(trial.params, winner.params)]


def _open_confirmed_runs(sweep: Sweep, confirmation: Confirmation, seed_count: int) -> Sweep | None:
    """Return None if there are too few runs, or if scoring by group needs a checkpoint that has been deleted."""
    path = sweep.path / confirmation.directory
    if len(confirmation.seeds) < seed_count or not (path / HEADER_FILE).exists():
        return None
    retraining = Sweep(path)
    finalists = retraining.finalists
    has_checkpoints = all(run in finalists for run in _list_runs(retraining, confirmation.winner) if run.succeeded)
    return retraining if has_checkpoints or not confirmation.groups else None


def _retrain_winner(
    sweep: Sweep,
    winner: Configuration,
    seed_count: int,
    address: str | None,
    progress: Callable[[Sweep], None],
    note: Callable[[str], None],
) -> Sweep:
    request = [sweep.id, winner.params, seed_count, *sweep.get_epochs_key(sweep.space.epochs)]
    key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:6]
    path = sweep.path / RETRAINING_DIRECTORY / f"{sweep.name}-compare-{key}"
    previous = Sweep(path) if (path / HEADER_FILE).exists() else None
    if previous and previous.finished and previous.has_results:
        return previous
    note(f"Retraining the winner of sweep {sweep.name} on {seed_count} seeds")
    return run_configurations(
        sweep,
        lambda: [winner.params],
        path,
        first_seed=get_first_seed(sweep),
        seed_count=seed_count,
        address=address,
        progress=progress,
    )


def _compare_entries(entries: Sequence[_Entry], note: Callable[[str], None]) -> Comparison:
    space = entries[0].sweep.space
    sign = space.signs[0]
    values = np.array([entry.configuration.values for entry in entries], float)
    order = statistics.rank_by_mean(values, sign)
    entries = [entries[index] for index in order]
    values = values[order]
    configurations = [entry.configuration for entry in entries]
    group_names, group_values = _score_shared_groups(entries, note)
    pairs = list(map(list, itertools.combinations(range(len(entries)), 2)))
    differences = []
    for indices in pairs:
        pair = [entries[index] for index in indices]
        fewer, more = sorted(len(entry.sweep.trials) / entry.sweep.space.seeds for entry in pair)
        differences += statistics.compare_pairs(
            [entry.configuration.label for entry in pair],
            values[indices],
            None if group_values is None else group_values[indices],
            sign,
            # The larger search has fitted the validation groups more closely, as in confirm's test of the defaults.
            unselected_label=pair[0].configuration.label,
            searched_count=more / fewer,
            family_error_rate=statistics.ERROR_RATE / len(pairs) / max(entry.candidate_count for entry in pair),
        )
    return Comparison(
        metric=space.metric[0],
        mode=space.mode[0],
        seeds={entry.configuration.label: [run.seed for run in entry.runs] for entry in entries},
        labels={entry.configuration.label: entry.sweep.labels for entry in entries},
        groups=group_names,
        error_rate=statistics.ERROR_RATE,
        configurations=configurations,
        differences=differences,
        verdict=format_verdict(configurations, differences, has_group_scores=bool(group_names)),
    )


def _score_shared_groups(entries: Sequence[_Entry], note: Callable[[str], None]) -> tuple[list[str], np.ndarray | None]:
    """As `score_groups`, for the groups on which every sweep has scores."""
    scores = []
    for entry in entries:
        names, values = score_groups(entry.retraining, [entry.runs], note)
        if values is None:
            return [], None
        scores.append(dict(zip(names, values[0].T, strict=True)))
    shared_names = [name for name in scores[0] if all(name in by_name for by_name in scores)]
    if len(shared_names) < 2:
        return [], None
    return shared_names, np.array([[by_name[name] for name in shared_names] for by_name in scores]).swapaxes(1, 2)
