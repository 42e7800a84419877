"""Every use of Optuna's private API. `tests/study/test_optuna_contract.py` checks the assumptions made here."""

import copy
from collections.abc import Container
from typing import Any

from optuna import Study
from optuna.samplers import CmaEsSampler
from optuna.storages import JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState


def reopen_stored_trial(storage: JournalStorage, number: int) -> None:
    """Make a finished trial RUNNING, which no line of a journal can do. `storage` must have a single study."""
    trial = copy.copy(storage.get_trial(number))
    trial.state = TrialState.RUNNING
    trial.values = None
    trial.datetime_complete = None
    storage._replay_result._trials[number] = trial


class StudyView:
    """A proxy for `study` that gives a sampler `trials` instead of the stored trials."""

    def __init__(self, study: Study, trials: list[FrozenTrial]) -> None:
        self._study = study
        self._trials = trials

    def __getattr__(self, name: str) -> Any:
        return getattr(self._study, name)

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        return [trial for trial in self._trials if states is None or trial.state in states]

    get_trials = _get_trials


class PickleFreeCmaEsSampler(CmaEsSampler):
    """Rebuilds its optimizer from the trials. Optuna stores a pickle in the study, but a journal is untrusted input."""

    _optimizer: Any = None

    def _restore_optimizer(self, completed_trials: list[FrozenTrial]) -> Any:
        self._completed_trials = completed_trials
        return self._optimizer

    def _init_optimizer(self, trans: Any, direction: StudyDirection) -> Any:
        optimizer = super()._init_optimizer(trans, direction)
        sign = -1 if direction == StudyDirection.MAXIMIZE else 1
        size = optimizer.population_size
        while len(generation := self._get_solution_trials(self._completed_trials, optimizer.generation)) >= size:
            optimizer.tell([(trans.transform(trial.params), sign * trial.values[0]) for trial in generation[:size]])
        self._optimizer = optimizer
        return optimizer

    def _split_optimizer_str(self, optimizer_str: str) -> dict[str, str]:
        return {}
