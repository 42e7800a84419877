"""Select the configurations to confirm, and retrain them on new seeds."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from searchlab.execution.configurations import run_configurations
from searchlab.execution.gpu_packing import release_gpu_memory
from searchlab.execution.stream_executor import SharedProcessError, StreamExecutor, can_share_process
from searchlab.models.confirmation import DEFAULTS_LABEL, rank_configurations, read_confirmation
from searchlab.space.search_space import Params, SearchSpace
from searchlab.study.origin import RETRAINING_DIRECTORY
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

SEED_OFFSET = 1000


@dataclass(frozen=True)
class Candidate:
    label: str
    params: Params
    sweep_trial: Trial | None
    """Its best trial in the confirmed sweep."""
    is_selected: bool
    """Whether it is a top configuration. The defaults are a candidate even if they are not."""


@dataclass(frozen=True)
class Retraining:
    sweep: Sweep
    candidates: list[Candidate]

    def get_trials(self, candidate_index: int) -> list[Trial]:
        """Return the candidate's trials, in seed order."""
        seed_count = self.sweep.space.seeds
        return self.sweep.trials[candidate_index * seed_count : (candidate_index + 1) * seed_count]


def retrain_candidates(
    sweep: Sweep,
    seed_count: int,
    top: int,
    address: str | None,
    progress: Callable[[Sweep], None],
    notify: Callable[[str], None],
) -> Retraining:
    candidates: list[Candidate] = []

    def list_configurations() -> list[Params]:
        candidates[:] = _select_candidates(sweep, top)
        notify(f"Retraining on {seed_count} seeds each: {', '.join(map(_describe_candidate, candidates))}")
        return [candidate.params for candidate in candidates]

    retrain = partial(
        run_configurations,
        sweep,
        list_configurations,
        _get_retraining_path(sweep, seed_count, top),
        first_seed=get_first_seed(sweep),
        seed_count=seed_count,
        address=address,
        progress=progress,
    )
    if can_share_process(sweep, address):
        try:
            with TemporaryDirectory() as directory:
                return Retraining(retrain(executor=StreamExecutor(Path(directory))), candidates)
        except SharedProcessError as error:
            notify(f"Resuming with a process for each trial, because one failed in the shared process: {error}")
        with suppress(RuntimeError):  # After a CUDA error, every CUDA call raises.
            release_gpu_memory()
    return Retraining(retrain(), candidates)


def _describe_candidate(candidate: Candidate) -> str:
    trial = candidate.sweep_trial
    return (
        f"{DEFAULTS_LABEL} (trial {trial.number})" if trial and candidate.label == DEFAULTS_LABEL else candidate.label
    )


def get_first_seed(sweep: Sweep) -> int:
    """Return the first of the seeds that `sweep` did not use."""
    return (sweep.space.seed + sweep.space.seeds + SEED_OFFSET) % (2**31 - SEED_OFFSET)


def _get_retraining_path(sweep: Sweep, seed_count: int, top: int) -> Path:
    """Return a path that is the same for the same request, so that it resumes. Its key is a stored format.

    The key includes the previous result's directory, because most checkpoints there have been deleted.
    """
    previous = read_confirmation(sweep)
    trial_numbers = [trial.number for trial in rank_configurations(sweep)[:top]]
    request = [sweep.id, seed_count, trial_numbers, top, previous.directory if previous else None]
    key = json.dumps(request + sweep.get_epochs_key(sweep.space.epochs))
    return sweep.path / RETRAINING_DIRECTORY / f"{sweep.name}-confirm-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _select_candidates(sweep: Sweep, top: int) -> list[Candidate]:
    """Return the defaults, if they are known and valid, then the `top` by trial number."""
    spec = sweep.source.load_spec()
    fields = spec.config_fields
    search_space = SearchSpace(sweep.space, fields)
    ranked_trials = rank_configurations(sweep)
    candidates = {
        search_space.get_key(trial.params): Candidate(f"trial {trial.number}", trial.params, trial, is_selected=True)
        for trial in sorted(ranked_trials[:top], key=lambda trial: trial.number)
    }
    required_params = {name: value for name, value in sweep.trials[0].params.items() if name not in fields.defaults}
    default_params = sweep.space.fixed | required_params
    has_defaults = not spec.is_program or not sweep.space.searched.keys() <= required_params.keys()
    if not has_defaults or search_space.find_violation(default_params):
        return list(candidates.values())
    key = search_space.get_key(default_params)
    trial = next((trial for trial in ranked_trials if search_space.get_key(trial.params) == key), None)
    is_selected = candidates.pop(key, None) is not None
    defaults = Candidate(DEFAULTS_LABEL, trial.params if trial else default_params, trial, is_selected)
    return [defaults, *candidates.values()]
