"""An adapter for Optuna's samplers that learn only from completed trials, which under ASHA are few and all good."""

import copy
from typing import Any, cast

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from searchlab.study.forecast import Forecaster
from searchlab.study.optuna_internals import StudyView


class ForecastingSampler(BaseSampler):
    """Presents each trial that has a forecast to `sampler` as completed, with that forecast as its values."""

    def __init__(self, sampler: BaseSampler, forecaster: Forecaster) -> None:
        self._sampler = sampler
        self._forecaster = forecaster
        self._view: Study | None = None

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        self._view = cast(Study, StudyView(study, self._impute_trials(study)))
        return self._sampler.infer_relative_search_space(self._view, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self._sampler.sample_relative(self._view or study, trial, search_space)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._sampler.sample_independent(self._view or study, trial, param_name, param_distribution)

    def _impute_trials(self, study: Study) -> list[FrozenTrial]:
        trials = list(study.get_trials(deepcopy=False))
        signs = [-1 if direction == StudyDirection.MAXIMIZE else 1 for direction in study.directions]
        values = self._forecaster.get_sampler_targets() * signs
        for number in np.flatnonzero(~np.isnan(values[:, 0])):
            trials[number] = copy.copy(trials[number])
            trials[number].state = TrialState.COMPLETE
            trials[number].values = values[number].tolist()
        return trials
