"""Whether a parameter's new definition includes every value of its old one, so that a sweep's trials remain valid."""

from typing import Any

from searchlab.space.schema import Distribution, Space
from searchlab.space.search_space import contains_value, count_values, get_bounds, get_nth_value, quantize_value
from searchlab.trainable.config import ConfigFields
from searchlab.trainable.values import is_among

ADDED_INTERVAL_FRACTIONS = (0.15, 0.4, 0.75)


def is_param_widened(name: str, old_space: Space, new_space: Space, fields: ConfigFields) -> bool:
    """A parameter that `old_space` fixes, or leaves at its default, had that one value."""
    new = new_space.params.get(name)
    if not isinstance(new, Distribution):
        return False
    if name not in old_space.params:
        return name in fields.defaults and contains_value(new, fields.normalize_default(name))
    old = old_space.params[name]
    if not isinstance(old, Distribution):
        return not new.when and contains_value(new, old)
    return _includes_conditions(new.when, old.when) and _includes_values(new, old)


def list_added_values(old: Distribution, new: Distribution) -> list[Any]:
    """Return the choices that `new` adds to `old`, or a few values in each interval that it adds."""
    values = new.choices or []
    if not new.choices and not old.choices:
        for start, end in zip(get_bounds(old)[:2], get_bounds(new)[:2], strict=True):
            for fraction in ADDED_INTERVAL_FRACTIONS if start != end else ():
                value = start * (end / start) ** fraction if new.log else start + (end - start) * fraction
                values.append(quantize_value(new, value))
    return [value for value in values if not contains_value(old, value)]


def _includes_conditions(new: dict[str, list[Any]], old: dict[str, list[Any]]) -> bool:
    return all(name in old and all(is_among(value, values) for value in old[name]) for name, values in new.items())


def _includes_values(new: Distribution, old: Distribution) -> bool:
    count = count_values(old)
    if count > count_values(new):
        return False
    if old.choices or new.choices:
        return all(contains_value(new, get_nth_value(old, index)) for index in range(int(count)))
    low, high, step = get_bounds(old)
    values = [low, get_nth_value(old, 1), get_nth_value(old, int(count) - 1)] if step else [low, high]
    return all(contains_value(new, value) for value in values)
