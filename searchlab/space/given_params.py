"""Validate the values that a user gives for one trial of an existing sweep."""

import random
import statistics
from collections.abc import Mapping
from typing import Any

from searchlab.errors import UserError, suggest_name
from searchlab.formatting import format_param
from searchlab.space.schema import Distribution
from searchlab.space.search_space import Params, SearchSpace, get_bounds, quantize_value, sample_value
from searchlab.trainable.values import are_values_equal, is_among


def complete_params(search_space: SearchSpace, given: Mapping[str, Any]) -> Params:
    """Return a valid configuration that has the values in `given`, or raise UserError."""
    values = {}
    for name, value in given.items():
        try:
            values[name] = _normalize_value(search_space, name, value)
        except ValueError as error:
            raise UserError(f"{name}: {error}") from None
    params = search_space.build_initial_params(values)
    if params is None:
        rng = random.Random(search_space.space.seed)
        examples = (search_space.build_params(lambda _, param: sample_value(param, rng), values) for _ in range(100))
        cause = statistics.mode(map(search_space.find_violation, examples))
        raise UserError(f"No valid configuration has these values: {cause}.")
    inactive_names = [name for name in values if name not in params]
    if inactive_names:
        name = inactive_names[0]
        conditions = search_space.searched[name].when.items()
        text = " and ".join(f"{other} is {' or '.join(map(format_param, allowed))}" for other, allowed in conditions)
        raise UserError(f"{name}: it applies only when {text}.")
    return params


def _normalize_value(search_space: SearchSpace, name: str, value: Any) -> Any:
    space = search_space.space
    if name not in space.params:
        raise ValueError(f"the sweep does not search this parameter. {suggest_name(name, space.searched)}")
    param = space.params[name]
    if not isinstance(param, Distribution):
        if not are_values_equal(_find_choice(search_space, name, value, [param]), param):
            raise ValueError(f"the space fixes it at {format_param(param)}. To change it, start a new sweep.")
        return param
    if param.choices:
        choice = _find_choice(search_space, name, value, param.choices)
        if not is_among(choice, param.choices):
            choices = ", ".join(map(format_param, param.choices))
            raise ValueError(f"{format_param(value)} is not among the choices: {choices}.")
        return choice
    return _normalize_number(param, search_space.fields.normalize_value(name, value))


def _find_choice(search_space: SearchSpace, name: str, value: Any, choices: list[Any]) -> Any:
    """Return the choice that `value` stands for, or else `value`. The text `1` may mean 1, 1.0 or "1"."""
    if is_among(value, choices):
        return value
    for choice in choices:
        is_same_number = {type(choice), type(value)} == {int, float} and choice == value
        if is_same_number or str(choice) == str(value):
            return choice
    try:
        return search_space.fields.normalize_value(name, value)
    except ValueError:
        return value


def _normalize_number(param: Distribution, value: Any) -> float:
    low, high, step = get_bounds(param)
    if type(value) not in (int, float):
        raise ValueError(f"expected a number, got {value!r}.")
    if not low <= value <= high:
        raise ValueError(f"{value} is outside the range {low} to {high}.")
    nearest = quantize_value(param, value)
    if nearest != value:
        raise ValueError(f"the values from {low} are {step} apart, and the nearest to {value} is {nearest}.")
    return nearest
