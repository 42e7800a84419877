"""The types of table cells, and their formatting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from searchlab.formatting import format_param, strip_control_characters

MISSING_VALUE = "-"


@dataclass(frozen=True)
class MeanStd:
    """The field names are the keys in JSON and CSV exports, as are those of Interval."""

    mean: float
    sd: float | None = None


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class ParamValue:
    """A parameter's value, of any JSON type."""

    value: Any


Cell = str | int | float | MeanStd | Interval | ParamValue | None


def format_cell(cell: Cell) -> str:
    match cell:
        case None:
            return MISSING_VALUE
        case MeanStd(mean, sd) if sd is not None:
            scale = max(abs(mean), sd)
            return f"{format_at_scale(mean, scale)} ± {format_at_scale(sd, scale)}"
        case Interval(mean, low, high) if low is not None and high is not None:
            scale = max(abs(low), abs(high))
            return f"{format_at_scale(mean, scale)} [{format_at_scale(low, scale)}, {format_at_scale(high, scale)}]"
        case MeanStd(mean) | Interval(mean):
            return format_cell(mean)
        case ParamValue(value):
            return format_param(value)
        case float() if 0.01 <= abs(cell) <= 1 or not cell:
            return f"{cell:.4f}"
        case float():
            return f"{cell:#.4g}".rstrip(".") if math.isfinite(cell) else MISSING_VALUE
    return strip_control_characters(str(cell))


def format_at_scale(value: float, scale: float) -> str:
    """Format `value` with as many decimals as `format_cell(scale)` has, unless that would round it to zero."""
    decimals = format_cell(scale).partition(".")[2]
    if not decimals.isdigit():
        return format_cell(value)
    if value and not round(value, len(decimals)):
        return f"{value:.2g}"
    return f"{value:.{len(decimals)}f}"


def format_params(params: Mapping[str, Any], names: Sequence[str]) -> str:
    return ", ".join(f"{name}={format_param(params[name])}" for name in names if name in params)


def build_param_cells(params: Mapping[str, Any], names: Sequence[str]) -> list[Cell]:
    return [ParamValue(params[name]) if name in params else None for name in names]
