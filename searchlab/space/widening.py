"""How far each searched range can be widened. A sweep stores the result, so that `status` imports no trainable."""

import itertools
import math
import random
from collections.abc import Iterator

from searchlab.space.schema import Distribution
from searchlab.space.search_space import SearchSpace, get_bounds, sample_value

PROBE_COUNT = 20
LOG_FACTOR = 10.0
EXTENSION_FRACTIONS = (1, 0.5, 0.25)
"""Of the range's width, or of log(LOG_FACTOR). The largest extension that is valid is used."""
MIN_PROGRESSION_LENGTH = 3

WiderBounds = dict[str, dict[str, int | float]]
"""By parameter, and then by `low` or `high`: a valid value beyond that bound."""


def find_wider_bounds(search_space: SearchSpace) -> WiderBounds:
    bounds: WiderBounds = {}
    for name, param in search_space.searched.items():
        for side in ("low", "high"):
            values = (value for value in _iter_extensions(param, side) if _is_valid(search_space, name, value))
            value = next(values, None)
            if value is not None:
                bounds.setdefault(name, {})[side] = value
    return bounds


def _iter_extensions(param: Distribution, side: str) -> Iterator[int | float]:
    """Yield values beyond the bound at `side`, farthest first."""
    if param.choices:
        yield from _continue_progression(param.choices, side)
        return
    low, high, step = get_bounds(param)
    bound, direction = (high, 1) if side == "high" else (low, -1)
    for fraction in EXTENSION_FRACTIONS:
        extension = direction * fraction
        value = bound * LOG_FACTOR**extension if param.log else bound + extension * (high - low)
        value = float(f"{value:.3g}")
        # If `value` is past 0 or 1, go halfway to that limit.
        for candidate in (value, bound / 2, (bound + 1) / 2):
            if step and math.isfinite(candidate):
                candidate = round(bound + step * round((candidate - bound) / step), 12)
            if (candidate - bound) * direction > 0 and _is_in_domain(candidate, low, high):
                yield type(bound)(candidate)
                break


def _continue_progression(choices: list[object], side: str) -> Iterator[int | float]:
    """Yield the next term if `choices` are numbers in arithmetic or geometric progression."""
    values = [choice for choice in choices if isinstance(choice, int | float) and not isinstance(choice, bool)]
    if len(set(values)) < max(len(choices), MIN_PROGRESSION_LENGTH):
        return
    values.sort(reverse=side == "low")
    pairs = list(itertools.pairwise(values))
    previous, last = pairs[-1]
    if all(math.isclose(second - first, last - previous) for first, second in pairs):
        value = float(f"{2 * last - previous:.12g}")
    elif min(values) > 0 and all(math.isclose(second / first, last / previous) for first, second in pairs):
        value = float(f"{last * last / previous:.12g}")
    else:
        return
    is_integer = all(isinstance(choice, int) for choice in values)
    if _is_in_domain(value, min(values), max(values)) and not (is_integer and value % 1):
        yield int(value) if is_integer else value


def _is_in_domain(value: float, low: float, high: float) -> bool:
    """A trainable may not validate its parameters, so a range keeps its sign, and one within [0, 1] stays below 1."""
    if not math.isfinite(value):
        return False
    if (low > 0 >= value) or (low == 0 > value) or (high < 0 <= value) or (high == 0 < value):
        return False
    return value < 1 or high > 1 or value < low


def _is_valid(search_space: SearchSpace, name: str, value: float) -> bool:
    """Return whether the Config and the constraints accept `value` in any of PROBE_COUNT random configurations."""
    rng = random.Random(0)
    for _ in range(PROBE_COUNT):
        params = search_space.build_params(lambda _, param: sample_value(param, rng), {name: value})
        if name in params and not search_space.find_violation(params):
            return True
    return False
