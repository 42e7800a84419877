"""The samplers that a space's `sampler` key selects."""

import warnings
from collections.abc import Callable

from optuna import samplers
from optuna.exceptions import ExperimentalWarning

from searchlab.study.forecast import Forecaster
from searchlab.study.optuna_internals import PickleFreeCmaEsSampler
from searchlab.study.samplers.auto import AutoSampler
from searchlab.study.samplers.forecast import ForecastingSampler
from searchlab.study.samplers.warm_process import EarlierTrials

SAMPLER_NAMES = ("auto", "tpe", "random", "qmc", "gp", "cmaes")


def create_sampler(
    name: str,
    forecaster: Forecaster,
    *,
    seed: int,
    trials: int | None,
    get_cost_exponent: Callable[[], float],
    earlier_trials: EarlierTrials = (),
) -> samplers.BaseSampler:
    """`trials` is None if only time limits the sweep."""
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        match name:
            case "auto" if forecaster.curves.objective_count == 1:
                return AutoSampler(
                    forecaster, earlier_trials, seed=seed, trials=trials, get_cost_exponent=get_cost_exponent
                )
            case "auto" | "tpe":
                return ForecastingSampler(samplers.TPESampler(seed=seed), forecaster)
            case "random":
                return samplers.RandomSampler(seed)
            case "qmc":
                return samplers.QMCSampler(scramble=True, seed=seed, warn_independent_sampling=False)
            case "gp":
                return ForecastingSampler(samplers.GPSampler(seed=seed, warn_independent_sampling=False), forecaster)
            case "cmaes":
                sampler = PickleFreeCmaEsSampler(seed=seed, warn_independent_sampling=False)
                return ForecastingSampler(sampler, forecaster)
    raise ValueError(f"`name` must be one of {', '.join(SAMPLER_NAMES)}, got {name!r}.")
