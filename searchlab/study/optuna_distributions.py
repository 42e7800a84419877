"""A space's parameters as Optuna's distributions.

Optuna finds a choice with `==`, which merges 1, 1.0 and True. So samplers get such choices as JSON strings.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)

from searchlab.space.schema import Distribution, Space
from searchlab.space.search_space import count_values, get_bounds, get_nth_value
from searchlab.study.events import SET_STUDY_USER_ATTR, SET_TRIAL_STATE_VALUES, TrialReopened, parse_event
from searchlab.study.journal import Log
from searchlab.study.trial import Trial
from searchlab.trainable.values import find_choice_index, has_equal_choices


def convert_distribution(param: Distribution, *, for_sampler: bool = True) -> BaseDistribution:
    if param.choices:
        needs_labels = for_sampler and _is_ambiguous(param)
        return CategoricalDistribution(list(map(json.dumps if needs_labels else _convert_choice, param.choices)))
    low, high, step = get_bounds(param)
    if step:
        high = get_nth_value(param, int(count_values(param)) - 1)
    if isinstance(low, int):
        return IntDistribution(low, high, param.log, step)
    return FloatDistribution(low, high, param.log, step)


def rewrite_logs(logs: list[Log], space: Space, trials: Sequence[Trial], *, for_sampler: bool) -> list[Log]:
    """Return `logs` as Optuna must replay them, which it does with one distribution a param and one end a trial.

    Each param gets its distribution in `space`, which may have been widened, and the value that its trial ran with.
    A trial's end is omitted if it was reopened afterwards.
    """
    distributions = {
        name: distribution_to_json(convert_distribution(param, for_sampler=for_sampler))
        for name, param in space.searched.items()
    }
    searched = space.searched
    rewritten: dict[int, Log] = {}
    end_indices = {}
    for index, log in enumerate(logs):
        rewritten[index] = log
        if "param_name" in log and log["trial_id"] < len(trials):  # A running sweep's journal may be ahead of `trials`.
            name = log["param_name"]
            value = to_internal_repr(searched[name], trials[log["trial_id"]].params[name])
            rewritten[index] = log | {"distribution": distributions[name], "param_value_internal": value}
        elif log["op_code"] == SET_TRIAL_STATE_VALUES:
            end_indices[log["trial_id"]] = index
        elif log["op_code"] == SET_STUDY_USER_ATTR and isinstance(event := parse_event(log), TrialReopened):
            del rewritten[end_indices[event.trial_number]]
    return list(rewritten.values())


def to_internal_repr(param: Distribution, value: Any) -> float:
    """Return the representation of `value` in Optuna's storage."""
    return find_choice_index(param.choices, value) if param.choices else float(value)


def convert_params(searched: Mapping[str, Distribution], params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the searched `params` as a sampler sees them."""
    return {
        name: convert_distribution(param).to_external_repr(to_internal_repr(param, params[name]))
        for name, param in searched.items()
        if name in params
    }


def _is_ambiguous(param: Distribution) -> bool:
    return has_equal_choices(list(map(_convert_choice, param.choices or [])))


def _convert_choice(choice: Any) -> Any:
    """Optuna accepts only scalar choices."""
    return json.dumps(choice) if isinstance(choice, list | dict) else choice
