"""Validate a space against its trainable's Config. Each error gives the key and its line in the document."""

import graphlib
import random
from collections.abc import Iterator
from typing import Any

from searchlab.errors import suggest_name
from searchlab.space.constraints import Constraint, to_constraint_name
from searchlab.space.document import SpaceDocument
from searchlab.space.schema import Distribution, Space
from searchlab.space.search_space import (
    MAX_GRID_SIZE,
    Params,
    SearchSpace,
    contains_value,
    sample_value,
    sort_by_conditions,
)
from searchlab.trainable.config import ConfigFields

PROBE_COUNT = 200
"""How many random configurations are sampled to test a property of the whole space."""


def normalize_space(document: SpaceDocument, space: Space, fields: ConfigFields) -> Space:
    """Return `space` with the values in `params` and `start` converted to the types that `fields` declares."""
    params = {}
    for name, param in space.params.items():
        with document.locate_errors("params", name):
            if isinstance(param, Distribution):
                params[name] = _normalize_distribution(name, param, fields)
            else:
                params[name] = _normalize_fixed_value(name, param, fields)
    for name in fields.required_names:
        if not any(_is_overlapping(name, other) for other in params):
            raise document.make_error(["params"], f"{name} has no default in the trainable's Config. Add it here.")
    start = [dict(values) for values in space.start]
    for index, values in enumerate(start):
        for name, value in values.items():
            with document.locate_errors("start", index, name):
                values[name] = fields.normalize_value(name, value)
    return space.model_copy(update={"params": params, "start": start})


def _normalize_fixed_value(name: str, value: Any, fields: ConfigFields) -> Any:
    fields.get_field(name)
    try:
        return fields.normalize_value(name, value)
    except ValueError as error:
        if isinstance(value, list):
            raise ValueError(f"{error} To search these, write {{choices: {value}}}.") from None
        raise


def _normalize_distribution(name: str, param: Distribution, fields: ConfigFields) -> Distribution:
    when = {other: [fields.normalize_value(other, value) for value in values] for other, values in param.when.items()}
    if param.choices:
        choices = [fields.normalize_value(name, choice) for choice in param.choices]
        if len(set(map(repr, choices))) < len(choices):
            is_converted = len(set(map(repr, param.choices))) == len(choices)
            detail = f", since the field's type converts them to {choices}" if is_converted else ""
            raise ValueError(f"a choice is listed twice{detail}. Keep one.")
        return param.model_copy(update={"when": when, "choices": choices})
    low = fields.normalize_value(name, param.low)
    high = fields.normalize_value(name, param.high)
    bound_types = {type(low), type(high)}
    if not bound_types <= {int, float}:
        raise ValueError("this parameter is not a number, so it has no range. List its `choices`.")
    number_type = float if float in bound_types else int
    if number_type is int and param.step and param.step % 1:
        raise ValueError(f"this parameter is an integer, but step is {param.step}. Use an integer step.")
    step = number_type(param.step) if param.step else None
    return param.model_copy(update={"when": when, "low": number_type(low), "high": number_type(high), "step": step})


def validate_references(document: SpaceDocument, space: Space, fields: ConfigFields) -> None:
    """Validate the parameters that `when` conditions and `constraints` refer to, as SearchSpace requires."""
    try:
        sort_by_conditions(space)
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = f"the conditions form a cycle: {' -> '.join(cycle)}. Remove one."
        raise document.make_error(["params", cycle[0], "when"], message) from None
    _validate_nesting(document, space)
    for name, param in space.searched.items():
        for other in param.when:
            if other not in space.params and other not in fields.defaults:
                message = f"{other} has no default, and is not under `params`. {suggest_name(other, space.params)}"
                raise document.make_error(["params", name, "when"], message)
    known_names = dict.fromkeys(map(to_constraint_name, [*fields.names, *space.params]))
    for index, text in enumerate(space.constraints):
        with document.locate_errors("constraints", index):
            unknown_names = Constraint(text).names - known_names.keys()
            if unknown_names:
                name = min(unknown_names)
                hint = suggest_name(name, known_names)
                raise ValueError(f"{name!r} is not a parameter; quote it if it is a string. {hint}")


def _validate_nesting(document: SpaceDocument, space: Space) -> None:
    """Reject a nested config that is named both whole and by a field, which would give that field two values."""
    keys: list[tuple[str | int, ...]] = [("params", name) for name in space.params]
    keys += [("params", name, "when", other) for name, param in space.searched.items() for other in param.when]
    keys += [("start", index, name) for index, values in enumerate(space.start) for name in values]
    for key in keys:
        name = str(key[-1])
        start_values = space.start[int(key[1])] if key[0] == "start" else {}
        for other in (*space.params, *start_values):
            if other != name and _is_overlapping(name, other):
                parent, field = sorted([name, other])
                raise document.make_error(key, f"{field} is part of {parent}. Name either {parent} or its fields.")


def _is_overlapping(name: str, other: str) -> bool:
    """Return whether two parameters are the same, or one is a field of the other."""
    return f"{name}.".startswith(f"{other}.") or f"{other}.".startswith(f"{name}.")


def validate_membership(document: SpaceDocument, space: Space) -> None:
    """Check that the values in `when` and `start` are among those searched."""
    searched = space.searched
    for index, start in enumerate(space.start):
        for name, value in start.items():
            if name in searched and not contains_value(searched[name], value):
                message = f"{value!r} is not among the values searched. Widen params.{name}."
                raise document.make_error(["start", index, name], message + _explain_type(searched[name], [value]))
    for name, param in searched.items():
        for other, values in param.when.items():
            if other in searched and not any(contains_value(searched[other], value) for value in values):
                message = f"{other} is never {values[0]!r} in this space. Name one of its values."
                raise document.make_error(["params", name, "when"], message + _explain_type(searched[other], values))


def _explain_type(param: Distribution, values: list[Any]) -> str:
    is_mismatch = any(
        value in param.choices if param.choices else type(value) is not type(param.low) for value in values
    )
    return " Its type counts too: 1, 1.0 and true are different values." if is_mismatch else ""


def validate_search_space(document: SpaceDocument, search_space: SearchSpace) -> None:
    """Check that each listed value and `start` entry is valid, and that the sampler has a valid configuration."""
    space = search_space.space
    _validate_param_values(document, space, search_space.fields)
    if space.sampler == "grid" and not search_space.is_enumerable:
        message = f"a grid needs `choices` or a `step` for every parameter, and at most {MAX_GRID_SIZE:,} points."
        raise document.make_error(["sampler"], message)
    has_initial_params = search_space.build_initial_params({}) is not None
    if not has_initial_params and next(search_space.iter_samples(random.Random(0)), None) is None:
        example = search_space.build_params(lambda _, param: sample_value(param, random.Random(0)))
        message = f"found no valid configuration. For {example}: {search_space.find_violation(example)}."
        raise document.make_error(["constraints" if space.constraints else "params"], f"{message} Loosen the limits.")
    for index, values in enumerate(space.start):
        if search_space.build_initial_params(values) is None:
            raise document.make_error(["start", index], "the constraints or the trainable's Config reject this.")


def _validate_param_values(document: SpaceDocument, space: Space, fields: ConfigFields) -> None:
    """Reject a fixed value, a choice or a bound if the Config rejects it with every probed value of the others."""
    rng = random.Random(0)
    required_params = {
        name: param
        for name, param in space.params.items()
        if any(_is_overlapping(name, required_name) for required_name in fields.required_names)
    }

    def sample_required() -> Params:
        return {
            name: sample_value(param, rng) if isinstance(param, Distribution) else param
            for name, param in required_params.items()
        }

    def iter_probes() -> Iterator[Params]:
        yield space.fixed | sample_required()
        for _ in range(PROBE_COUNT):
            yield space.fixed | {name: sample_value(param, rng) for name, param in space.searched.items()}

    for name, param in space.params.items():
        values = (param.choices or [param.low, param.high]) if isinstance(param, Distribution) else [param]
        for value in values:
            error = fields.find_error(sample_required() | {name: value})
            if error and all(fields.find_error(probe | {name: value}) for probe in iter_probes()):
                raise document.make_error(["params", name], f"{value!r} is invalid: {error.rstrip('.')}. Change it.")
