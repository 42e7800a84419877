"""Compute a Confirmation from the retrained trials."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from searchlab.devices import select_device
from searchlab.errors import UserError
from searchlab.models.confirmation import Configuration, Confirmation
from searchlab.selection import statistics
from searchlab.selection.retraining import Retraining
from searchlab.selection.summary import format_verdict
from searchlab.store.dataset import Group
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial


def compare_candidates(sweep: Sweep, retraining: Retraining, top: int, notify: Callable[[str], None]) -> Confirmation:
    sign = sweep.space.signs[0]
    runs = [retraining.get_trials(index) for index in range(len(retraining.candidates))]
    values = np.array([[trial.value for trial in trials] for trials in runs], float)
    order = statistics.rank_by_mean(values, sign)
    candidates = [retraining.candidates[index] for index in order]
    runs = [runs[index] for index in order]
    values = values[order]
    group_names, group_values = score_groups(retraining.sweep, runs, notify)
    configurations = [
        Configuration(
            label=candidate.label,
            params=candidate.params,
            trial=candidate.sweep_trial.number if candidate.sweep_trial else None,
            sweep_value=candidate.sweep_trial.value if candidate.sweep_trial else None,
            values=[trial.value for trial in trials],
            score=statistics.estimate_mean(row),
        )
        for candidate, trials, row in zip(candidates, runs, values, strict=True)
    ]
    differences = statistics.compare_pairs(
        [candidate.label for candidate in candidates],
        values,
        group_values,
        sign,
        unselected_label=next((candidate.label for candidate in candidates if not candidate.is_selected), None),
        searched_count=len(sweep.trials) // sweep.space.seeds,
    )
    sweep_winner = sweep.get_winner()
    retrained_values = values[[candidate.sweep_trial for candidate in candidates].index(sweep_winner)]
    return Confirmation(
        metric=sweep.space.metric[0],
        mode=sweep.space.mode[0],
        seeds=[trial.seed for trial in runs[0]],
        groups=group_names,
        error_rate=statistics.ERROR_RATE,
        configurations=configurations,
        differences=differences,
        overstatement=statistics.estimate_mean(sign * (sweep_winner.values[0] - retrained_values)),
        verdict=format_verdict(configurations, differences, has_group_scores=bool(group_names)),
        directory=retraining.sweep.path.relative_to(sweep.path).as_posix(),
        best_trial_number=retraining.sweep.rank_trials(runs[0], 1)[0].number,
        top=top,
    )


def score_groups(
    sweep: Sweep, runs: Sequence[Sequence[Trial]], notify: Callable[[str], None]
) -> tuple[list[str], np.ndarray | None]:
    """Return the validation groups on which every finished run has a score, and [configurations, seeds, groups].

    Return `([], None)` if there are fewer than two such groups.
    """
    spec = sweep.source.load_spec()
    dataset = sweep.open_dataset()
    groups_by_fold = sweep.list_held_out_groups(dataset) if dataset else {}
    groups = [group for held_out in groups_by_fold.values() for group in held_out]
    metric = sweep.space.metric[0]
    if len(groups) < 2 or not (spec.can_score_model and metric.startswith("val/")):
        return [], None
    notify(f"Scoring each run on each of {len(groups)} validation videos")
    device = select_device(use_gpu=bool(sweep.resources.get("gpu")) and "torch" in sys.modules)
    succeeded = np.array([[trial.succeeded for trial in trials] for trials in runs])
    scores = np.full((*succeeded.shape, len(groups)), np.nan)
    with contextlib.redirect_stdout(sys.stderr):
        for row, column in np.argwhere(succeeded).tolist():
            run_scores = []
            for fold, held_out in groups_by_fold.items():
                model = sweep.load_trial(runs[row][column], device, fold=fold)
                run_scores += [_score_group(model, group, metric.removeprefix("val/")) for group in held_out]
            scores[row, column] = run_scores
    indices = np.flatnonzero(np.isfinite(scores[succeeded]).all(axis=0)).tolist()
    if len(indices) < 2:
        return [], None
    return [groups[index].name for index in indices], scores[..., indices]


def _score_group(model: Any, group: Group, metric: str) -> float:
    """Return NaN if `metric` is undefined for `group` alone, for example because it has only one class."""
    try:
        return float(model.score([group]).get(metric, np.nan))
    except (UserError, ValueError, ZeroDivisionError):
        return np.nan
