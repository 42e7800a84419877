"""Summarise an earlier sweep for a warm start, after checking that it leaks no test data."""

import math

from searchlab.errors import UserError
from searchlab.space.plan import Plan
from searchlab.study.curves import LearningCurves
from searchlab.study.forecast import Forecaster
from searchlab.study.optuna_distributions import convert_distribution, convert_params
from searchlab.study.rungs import compute_rungs
from searchlab.study.sweep import Sweep
from searchlab.study.transform import SearchSpaceTransform
from searchlab.study.warm_start import WarmStart, read_warm_start_data


def create_warm_start(source: Sweep, plan: Plan, previous: WarmStart | None) -> WarmStart:
    """`previous` is the warm start that this one replaces. Raise UserError if `source` cannot guide `plan`."""
    if plan.space.sampler == "grid":
        raise UserError("`sampler: grid` tries every configuration in order, so it takes no --warm-start.")
    if not source.space.searched.keys() & plan.space.searched.keys():
        raise UserError(f"Sweep {source.name} searched none of this space's parameters, so it cannot guide the search.")
    datasets = [source.data] if source.data else []
    sweep_names = [source.name] if source.inputs and not source.data else []
    for earlier in filter(None, [read_warm_start_data(source), previous]):
        datasets += [data for data in earlier.datasets if data not in datasets]
        sweep_names += [name for name in earlier.sweeps_with_inputs if name not in sweep_names]
    trials = list_scored_trials(source)
    warm_start = WarmStart(sweep_name=source.name, datasets=datasets, sweeps_with_inputs=sweep_names, trials=trials)
    if not warm_start.map_trials(plan.search_space):
        raise UserError(f"Sweep {source.name} has no scored trial within this space's ranges and choices.")
    if plan.dataset and plan.dataset.get_digests("test"):
        warm_start.check_data_leakage(f"the warm start from {source.name}", plan.dataset)
    return warm_start


def list_scored_trials(sweep: Sweep) -> list[tuple[dict, float]]:
    """Score each trial by its forecast, which is comparable among trials that ran for different numbers of epochs."""
    space = sweep.space
    searched = space.searched
    transform = SearchSpaceTransform({name: convert_distribution(param) for name, param in searched.items()})
    signs = {space.metric[0]: space.signs[0]}
    curves = LearningCurves(transform, signs, compute_rungs(sweep.max_epochs, None, None), sweep.max_epochs)
    for trial in sweep.trials:
        curves.add_trial(convert_params(searched, trial.params))
        curves.update_trial(trial)
    scores = Forecaster(curves).get_sampler_targets()[:, 0].tolist()
    trials = [
        ({name: value for name, value in trial.params.items() if name in searched}, score)
        for trial, score in zip(sweep.trials, scores, strict=True)
        if not math.isnan(score)
    ]
    return sorted(trials, key=lambda trial: trial[1])
