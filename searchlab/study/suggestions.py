"""The parameters of the next trial. They satisfy the constraints, and no configuration is suggested twice."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from searchlab.space.schema import Distribution
from searchlab.space.search_space import Params, SearchSpace, get_nth_value, quantize_value
from searchlab.study.optuna_distributions import convert_distribution
from searchlab.study.trial import Trial

MAX_SAMPLER_ATTEMPTS = 5


class Suggester:
    def __init__(
        self,
        search_space: SearchSpace,
        trials: Sequence[Trial],
        seed: int,
        enqueued_params: Sequence[Params] = (),
        warm_params: Sequence[Params] = (),
    ) -> None:
        """`trials` and `enqueued_params` are the sweep's own lists, which the caller updates as each trial starts."""
        self.distributions = {name: convert_distribution(param) for name, param in search_space.searched.items()}
        self._search_space = search_space
        self._trials = trials
        self._used_keys = {search_space.get_key(trial.params) for trial in trials}
        self._enqueued_params = enqueued_params
        self._initial_params = list(filter(self._is_unused, [*search_space.initial_params, *warm_params]))
        """Those that have not started."""
        self._unused_params = self._iter_unused_params(random.Random(seed))
        self._fallback: Params | None = None
        """An unused configuration, for a grid or for when the sampler suggests no valid one."""

    def is_exhausted(self) -> bool:
        """Return whether every configuration has been used. Also refresh the fallback."""
        if self._get_predefined_params() is not None:
            return False
        if self._fallback is None or not self._is_unused(self._fallback):
            self._fallback = next(self._unused_params, None)
        return self._fallback is None

    def suggest_params(self, study: Study, get_trial: Callable[[], FrozenTrial]) -> Params:
        """Return parameters for the new trial that `get_trial` reads. `is_exhausted` must have returned False."""
        params = self._get_predefined_params()
        if params is None:
            params = self._sample_valid_params(study, get_trial)
        self._used_keys.add(self._search_space.get_key(params))
        self._initial_params = list(filter(self._is_unused, self._initial_params))
        return params

    def _get_predefined_params(self) -> Params | None:
        """Return the previous configuration if it has seeds left, or else the next enqueued or initial one, if any."""
        if not self._is_first_seed():
            return self._trials[-1].params
        if self._enqueued_params and (self._trials or not self._initial_params):  # The baseline must be trial 0.
            return self._enqueued_params[0]
        return next(iter(self._initial_params), None)

    def _is_first_seed(self) -> bool:
        return not len(self._trials) % self._search_space.space.seeds

    def _is_unused(self, params: Params) -> bool:
        return self._search_space.get_key(params) not in self._used_keys

    def _iter_unused_params(self, rng: random.Random) -> Iterator[Params]:
        """Yield random configurations until sampling finds no more, and then the rest of a finite space."""
        while self._search_space.space.sampler != "grid":
            params = next(filter(self._is_unused, self._search_space.iter_samples(rng)), None)
            if params is None:
                break
            yield params
        if self._search_space.is_enumerable:
            yield from filter(self._is_unused, self._search_space.iter_grid())

    def _sample_valid_params(self, study: Study, get_trial: Callable[[], FrozenTrial]) -> Params:
        if self._search_space.space.sampler != "grid":
            for _ in range(MAX_SAMPLER_ATTEMPTS):
                params = self._sample_params(study, get_trial())
                if self._is_unused(params) and not self._search_space.find_violation(params):
                    return params
        assert self._fallback is not None
        return self._fallback

    def _sample_params(self, study: Study, trial: FrozenTrial) -> Params:
        sampler = study.sampler
        relative = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))

        def sample_value(name: str, param: Distribution) -> Any:
            distribution = self.distributions[name]
            if distribution.single():
                return get_nth_value(param, 0)
            value = relative[name] if name in relative else sampler.sample_independent(study, trial, name, distribution)
            if param.choices:
                return param.choices[int(distribution.to_internal_repr(value))]
            return quantize_value(param, value)

        return self._search_space.build_params(sample_value)
