"""The configurations in a space: sampling, enumerating and validating them."""

import functools
import graphlib
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from searchlab.space.constraints import Constraint
from searchlab.space.schema import Distribution, Space
from searchlab.trainable.config import ConfigFields
from searchlab.trainable.values import are_values_equal, has_equal_choices, is_among

MAX_GRID_SIZE = 100_000
MAX_SAMPLE_ATTEMPTS = 5000

Params = dict[str, Any]
"""Values by parameter name: the fixed ones, and the searched ones whose conditions hold."""


class SearchSpace:
    def __init__(self, space: Space, fields: ConfigFields, initial_params: Sequence[Params] | None = None) -> None:
        """`initial_params`, if given, replaces the trainable's defaults and `space.start` as the first trials."""
        self.space = space
        self.fields = fields
        self.searched = {name: space.searched[name] for name in sort_by_conditions(space)}
        typed_names = {name for name, param in self.searched.items() if has_equal_choices(param.choices or [])}
        self._constraints = [Constraint(text, typed_names) for text in space.constraints]
        self._given_initial_params = initial_params

    @functools.cached_property
    def initial_params(self) -> list[Params]:
        """The configurations that run, in this order, before the sampler suggests any."""
        if self._given_initial_params is not None:
            return list(self._given_initial_params)
        candidates = map(self.build_initial_params, ({}, *self.space.start))
        return list({self.get_key(params): params for params in candidates if params is not None}.values())

    @property
    def is_enumerable(self) -> bool:
        return math.prod(map(count_values, self.searched.values())) <= MAX_GRID_SIZE

    def build_params(
        self, sample: Callable[[str, Distribution], Any], given: Mapping[str, Any] | None = None
    ) -> Params:
        """Call `sample` for each searched parameter that is active and not in `given`."""
        params = self.space.fixed | dict(given or {})
        for name, param in self.searched.items():
            if not self._is_active(param, params):
                params.pop(name, None)
            elif name not in params:
                params[name] = sample(name, param)
        return {name: params[name] for name in (*self.space.params, *params) if name in params}

    def build_initial_params(self, given: Mapping[str, Any]) -> Params | None:
        """Complete `given` with each default that is in the space, and seeded samples. Return None if invalid."""
        defaults = {name: self.fields.normalize_default(name) for name in self.searched if name in self.fields.defaults}
        in_range = {name: value for name, value in defaults.items() if contains_value(self.searched[name], value)}
        return next(self.iter_samples(random.Random(self.space.seed), in_range | dict(given)), None)

    def find_violation(self, params: Params) -> str | None:
        """Return why the Config or a constraint rejects `params`, or None if they are valid."""
        try:
            config = self.fields.build_config(params)
        except ValueError as error:
            return str(error)
        for constraint in self._constraints:
            if not constraint.is_satisfied(config):
                return f"it violates `{constraint.text}`"
        return None

    def get_key(self, params: Params) -> str:
        """Return a key that is equal for any two `params` that give the same Config."""
        items = self.get_non_defaults(params).items()
        return repr(sorted((name, self.fields.convert_value(name, value)) for name, value in items))

    def get_non_defaults(self, params: Params) -> Params:
        return {
            name: value
            for name, value in params.items()
            if name not in self.fields.defaults or not are_values_equal(value, self.fields.normalize_default(name))
        }

    def iter_samples(self, rng: random.Random, given: Mapping[str, Any] | None = None) -> Iterator[Params]:
        """Yield the valid configurations among MAX_SAMPLE_ATTEMPTS random ones."""
        for _ in range(MAX_SAMPLE_ATTEMPTS):
            params = self.build_params(lambda _, param: sample_value(param, rng), given)
            if not self.find_violation(params):
                yield params

    def iter_grid(self) -> Iterator[Params]:
        """Yield each valid configuration once. Requires `is_enumerable`."""
        seen_keys = set()
        for values in itertools.product(*map(list_values, self.searched.values())):
            params = self.build_params(lambda name, _: None, dict(zip(self.searched, values, strict=True)))
            key = self.get_key(params)
            if key not in seen_keys and not self.find_violation(params):
                seen_keys.add(key)
                yield params

    def _is_active(self, param: Distribution, params: Params) -> bool:
        for name, values in param.when.items():
            if name in self.searched and name not in params:  # that parameter is itself inactive
                return False
            value = params[name] if name in params else self.fields.normalize_default(name)
            if not is_among(value, values):
                return False
        return True


def sort_by_conditions(space: Space) -> list[str]:
    """Return the searched parameters, each after those that its `when` names. Raise graphlib.CycleError on a cycle."""
    searched = space.searched
    sorter = graphlib.TopologicalSorter(dict.fromkeys(searched, ()))
    for name, param in searched.items():
        sorter.add(name, *param.when)
    return [name for name in sorter.static_order() if name in searched]


def get_bounds(param: Distribution) -> tuple[Any, Any, Any]:
    """Return a range's low, high and step. The step is None if the range is continuous."""
    default_step = 1 if isinstance(param.low, int) else None
    return param.low, param.high, param.step or default_step


def count_values(param: Distribution) -> float:
    """Return infinity for a continuous range."""
    if param.choices:
        return len(param.choices)
    low, high, step = get_bounds(param)
    if not step:
        return math.inf
    return int((_to_decimal(high) - _to_decimal(low)) // _to_decimal(step)) + 1


def get_nth_value(param: Distribution, index: int) -> Any:
    if param.choices:
        return param.choices[index]
    low, _, step = get_bounds(param)
    return type(low)(_to_decimal(low) + index * _to_decimal(step))


def list_values(param: Distribution) -> list[Any]:
    return [get_nth_value(param, index) for index in range(int(count_values(param)))]


def quantize_value(param: Distribution, value: float) -> Any:
    """Return the value of a range that is nearest to `value`."""
    low, high, step = get_bounds(param)
    value = min(max(value, low), high)
    if not step:
        return float(value)
    last_index = int(count_values(param)) - 1
    return get_nth_value(param, min(round((value - low) / step), last_index))


def contains_value(param: Distribution, value: Any) -> bool:
    if param.choices:
        return is_among(value, param.choices)
    return isinstance(value, int | float) and type(value) is type(param.low) and quantize_value(param, value) == value


def sample_value(param: Distribution, rng: random.Random) -> Any:
    low, high, step = get_bounds(param)
    if param.log:
        return quantize_value(param, math.exp(rng.uniform(math.log(low), math.log(high))))
    if param.choices or step:
        return get_nth_value(param, rng.randrange(int(count_values(param))))
    return rng.uniform(low, high)


def _to_decimal(value: float) -> Decimal:
    """Steps use decimal arithmetic, so that 0.1 + 2 * 0.1 is exactly 0.3."""
    return Decimal(str(value))
