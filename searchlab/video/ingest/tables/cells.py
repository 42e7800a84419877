"""Interpret column titles and single cells. A position is a frame index, an image name or a time."""

import math
import re
from typing import Literal

from searchlab.cells import MISSING_VALUES, normalize_text
from searchlab.video.ingest.names import is_image_name, parse_frame_number

Unit = Literal["frames", "seconds", "ms", "minutes"]

MAX_POSITION = 1e15
FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_UNIT = r"(?:frames?|image|time|in|(?:milli)?seconds?|m?secs?|m?s|minutes?|mins?|index|idx|hh|mm|ss)"
_PREFIX = rf"(?:phase|(?:temporal)?segment|{_UNIT}{{0,2}})"
_SUFFIX = r"(?:s|id|idx|index|no|nr|num|number|name|path|list)?"
_PATTERNS_BY_ROLE = {
    "frame": rf"(?:frame|image|img){_SUFFIX}|imagefile|frameindices",
    "time": rf"time(?:stamp)?{_UNIT}{{0,4}}|seconds?|secs?",
    "start": rf"{_PREFIX}(?:start|begin|from|first|onset){_UNIT}{{0,5}}",
    "end": rf"{_PREFIX}(?:end|stop|to|last|finish|offset){_UNIT}{{0,5}}",
    "duration": rf"(?:duration|length){_UNIT}{{0,5}}",
    "phase": rf"(?:surgical|true|pred|predicted|gt)?(?:phase|label|class|step|action|activity|gesture|behaviou?r)"
    rf"(?:label)?{_SUFFIX}|pred|predicted|predictions?|truth|groundtruth|gt|annotation",
    "name": r"names?|meaning|metadata",
    "file": rf"(?:media)?file{_SUFFIX}|path",
    "video": rf"(?:video|vid|case|recording){_SUFFIX}",
    "track": r"(?:tier|track)(?:name)?",
    "split": r"split|set|subset|partition",
    "group": rf"(?:group|patient|surgeon|subject){_SUFFIX}",
}
_UNITS_BY_PATTERN: dict[str, tuple[Unit, ...]] = {
    r"(ss(ms|msec)?|(?<!m)secs?|(?<!milli)seconds?|(?<!time)(start|begin|onset|end|stop|offset)s|times)$": ("seconds",),
    r"(ms|msecs?|milliseconds?)$": ("ms",),
    r"(minutes?|mins?)$": ("minutes",),
    r"time": ("seconds", "ms"),
    r"frame|image": ("frames",),
}
_NUMBER = re.compile(r"[-+]?(\d[\d:.,' ]*|\.\d+)(e[-+]?\d+)?", re.I)
_GROUPED_NUMBER = re.compile(r"(\d{1,3}([.,' ])\d{3}(?:\2\d{3})*)([.,]\d+)?")


def get_title_role(title: str) -> str | None:
    key = normalize_text(title)
    return next((role for role, pattern in _PATTERNS_BY_ROLE.items() if re.fullmatch(pattern, key)), None)


def get_title_units(title: str) -> tuple[Unit, ...]:
    """Return the units that `title` allows, the most likely first, or () if it states none."""
    key = normalize_text(title)
    return next((units for pattern, units in _UNITS_BY_PATTERN.items() if re.search(pattern, key)), ())


def is_column_numbering(row: list[str]) -> bool:
    return all(cell == str(index) for index, cell in enumerate(row))


def is_position(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or is_image_name(cell)


def is_flag(cell: str) -> bool:
    return normalize_integer(cell).casefold() in FLAGS


def parse_flag(cell: str) -> int:
    if not is_flag(cell):
        raise ValueError("is not a tool flag. Use 0 or 1.")
    return FLAGS[normalize_integer(cell).casefold()]


def parse_label(cell: str) -> str:
    """Return a class name or number, or "" for no label."""
    label = normalize_integer(re.sub(r'^\{"[^"]*": ?"([^"]*)"\}$', r"\1", cell))  # VIA writes {"attribute":"value"}.
    if is_position(label) and not label.removeprefix("-").isdecimal():
        raise ValueError("is not a class. Use a class name or an integer.")
    return "" if label.casefold() in MISSING_VALUES else label


def parse_video(cell: str) -> str:
    if not cell:
        raise ValueError("is not a video name. Fill it in.")
    return normalize_integer(cell.strip('[]"'))  # VIA writes ["name"].


def parse_position(cell: str, units: tuple[Unit, ...], has_integers: bool, hint: str) -> float:
    """`1.500` is 1500 in a column of frames or milliseconds that `has_integers`, and 1.5 in a column of seconds."""
    if "frames" in units and "seconds" in units and has_integers and re.fullmatch(r"\d{1,3}[.,]\d{3}", cell):
        raise ValueError(f"could be frames or seconds. {hint}")
    is_decimal = units not in [("frames",), ("ms",)] or ("." in cell and not has_integers)
    position = parse_frame_number(cell) if is_image_name(cell) else _parse_number(cell, is_decimal=is_decimal)
    if position is None or not 0 <= position < MAX_POSITION or (units == ("frames",) and position % 1):
        raise ValueError(f"is not {'a frame index' if units == ('frames',) else 'a frame index or a time'}. {hint}")
    return float(position)


def normalize_integer(cell: str) -> str:
    """Return `3` for `03`, `3.0` and `3.000e+00`, and any other `cell` unchanged."""
    number = _parse_number(cell, is_decimal=True) if _NUMBER.fullmatch(cell) and ":" not in cell else math.nan
    return str(int(number)) if number.is_integer() else cell


def _parse_number(cell: str, *, is_decimal: bool) -> float:
    """Return NaN if `cell` is invalid. If `is_decimal`, `1,500` is 1.5 and `1:30` is 90."""
    if match := _GROUPED_NUMBER.fullmatch(cell):
        integer, separator, fraction = match.groups(default="")
        if fraction or separator in "' " or not is_decimal:
            cell = integer.replace(separator, "") + fraction
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":", 2 if is_decimal else 0)]
    except ValueError:
        return math.nan
    return sum(part * 60**exponent for exponent, part in enumerate(reversed(parts)))
