"""Compare parameter values. Python's `==` merges 1, 1.0 and True, which can mean different things to a trainable."""

from collections.abc import Sequence
from typing import Any


def are_values_equal(left: Any, right: Any) -> bool:
    """Return whether two JSON values, such as two trials' `params`, are equal and have the same types throughout."""
    if type(left) is not type(right) or left != right:
        return False
    if isinstance(left, dict):
        return all(are_values_equal(value, right[key]) for key, value in left.items())
    return not isinstance(left, list) or all(map(are_values_equal, left, right))


def is_among(value: Any, values: Sequence[Any]) -> bool:
    return any(are_values_equal(value, other) for other in values)


def find_choice_index(choices: Sequence[Any], value: Any) -> int:
    """A format-1 sweep may have run a default of 1 for the choice 1.0, so fall back on `==`."""
    indices = (index for index, choice in enumerate(choices) if are_values_equal(choice, value))
    return next(indices, choices.index(value))


def has_equal_choices(choices: Sequence[Any]) -> bool:
    """Return whether `==` merges any two of `choices`."""
    return any(choices.index(choice) != index for index, choice in enumerate(choices))
