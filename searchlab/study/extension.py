"""Update a sweep's trials after its ExtensibleSettings have changed."""

import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from searchlab.space.inclusion import list_added_values
from searchlab.study.events import ParamsEnqueued, PauseChanged, SpaceExtended
from searchlab.study.header import ExtensibleSettings
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.trainable.values import is_among

if TYPE_CHECKING:
    from searchlab.space.search_space import Params, SearchSpace
    from searchlab.study.recorder import StudyRecorder

MAX_PROBES = 8


def apply_extensions(recorder: "StudyRecorder", search_space: "SearchSpace") -> None:
    """The header is written first and the journal counts the changes that it has applied, so a crash loses none."""
    sweep = recorder.sweep
    for earlier in sweep.earlier_settings[sweep.extension_count :]:
        for params in _list_new_starts(sweep, earlier, search_space):
            _enqueue_params(recorder, params)
        _extend_trials(recorder, earlier)
        budget = (sweep.space.trial_budget or sys.maxsize) - len(sweep.trials)
        probe_count = min(MAX_PROBES, budget // sweep.space.seeds - len(sweep.enqueued_params))
        for params in itertools.islice(_iter_probes(sweep, earlier, search_space), max(0, probe_count)):
            _enqueue_params(recorder, params)
        recorder.commit()


def _list_new_starts(sweep: Sweep, earlier: ExtensibleSettings, search_space: "SearchSpace") -> list["Params"]:
    used_keys = {search_space.get_key(trial.params) for trial in sweep.trials}
    entries = [entry for entry in sweep.space.start if not is_among(entry, earlier.start)]
    configurations = map(search_space.build_initial_params, entries)
    return [params for params in configurations if params is not None and search_space.get_key(params) not in used_keys]


def _iter_probes(sweep: Sweep, earlier: ExtensibleSettings, search_space: "SearchSpace") -> Iterator["Params"]:
    """Yield the best configuration with one parameter moved into its new values, which no model can predict yet."""
    best = sweep.best
    if not best or sweep.space.sampler == "grid":
        return
    for name, old_param in earlier.searched.items():
        for value in list_added_values(old_param, sweep.space.searched[name]) if name in best.params else []:
            params = search_space.build_initial_params(best.params | {name: value})
            if params is not None:
                yield params


def _extend_trials(recorder: "StudyRecorder", earlier: ExtensibleSettings) -> None:
    sweep = recorder.sweep
    space = sweep.space
    has_more_epochs = space.epochs != earlier.epochs
    scored = [trial for trial in sweep.trials if trial.values]
    outdated = [trial for trial in scored if has_more_epochs and trial.has_read_epochs and not trial.outdated_epochs]
    without_checkpoint = _list_trials_without_checkpoint(sweep) if space.finalists > earlier.finalists else []
    best_trials = sweep.rank_trials(scored, space.finalists)
    for trial in outdated:
        if trial.state == "running":
            recorder.end_trial(trial, "stopped")
    if has_more_epochs:
        _reopen_completed_trials(recorder, [trial for trial in scored if trial.epochs == earlier.epochs], best_trials)
    recorder.record_event(
        SpaceExtended(
            outdated_epochs={trial.number: earlier.epochs for trial in outdated if earlier.epochs},
            numbers_without_checkpoint=[trial.number for trial in without_checkpoint],
            is_widened=space.searched != earlier.searched,
        )
    )
    for trial in best_trials:
        if trial.succeeded and (trial in without_checkpoint or (has_more_epochs and trial.outdated_epochs)):
            _enqueue_params(recorder, trial.params)


def _list_trials_without_checkpoint(sweep: Sweep) -> list[Trial]:
    """Return none if the trainable writes no checkpoints, because repeating a trial would then gain nothing."""
    keys = {key for storage in {sweep.storage, sweep.local_storage} for key in storage.list_keys()}
    return [trial for trial in sweep.trials if keys and trial.values and trial.checkpoint not in keys]


def _reopen_completed_trials(recorder: "StudyRecorder", trials: list[Trial], best_trials: list[Trial]) -> None:
    """Reopen the worst first, so that each finalist is still one, and keeps its resume point, when its turn comes."""
    sweep = recorder.sweep
    for trial in reversed(sweep.rank_trials(trials)):
        if trial.state == "completed" and not trial.has_read_epochs:
            recorder.reopen_trial(trial)
            if sweep.space.asha and trial not in best_trials:
                recorder.record_event(PauseChanged(trial_number=trial.number, is_paused=True))


def _enqueue_params(recorder: "StudyRecorder", params: "Params") -> None:
    """An enqueued configuration runs even if `trials` is used up."""
    if not is_among(params, recorder.sweep.enqueued_params):
        recorder.record_event(ParamsEnqueued(params=params))
