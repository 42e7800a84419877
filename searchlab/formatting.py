"""Format values for display, and escape users' text so that it is never interpreted as markup or a formula."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any


def format_metrics(metrics: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items() if value is not None)


def format_count(count: float, noun: str) -> str:
    suffix = "" if count == 1 else "s"
    return f"{count:,.10g} {noun}{suffix}"


def format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{remaining_seconds:02d}s" if minutes else f"{remaining_seconds}s"


def format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def format_param(value: Any) -> str:
    """Format a parameter's value. A float is exact if it has at most 8 characters, as a choice usually does."""
    if isinstance(value, float):
        return repr(value) if len(repr(value)) <= 8 else format_number(value)
    is_plain_text = isinstance(value, str) and not re.fullmatch(r"true|false|null|-?\d+(\.\d+)?", value)
    return strip_control_characters(value if is_plain_text else json.dumps(value, ensure_ascii=False))


def format_assignments(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={format_param(value)}" for name, value in params.items())


def format_labels(labels: Iterable[str]) -> str:
    """Return a suffix for a name, such as " [offline]"."""
    return "".join(f" [{label}]" for label in labels)


def strip_control_characters(text: str) -> str:
    """Replace line breaks, terminal control codes and characters that are invalid in XML with a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+", " ", text)


def strip_terminal_codes(text: str) -> str:
    """Remove what a terminal would interpret, except for line breaks and tabs."""
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def escape_markdown(text: str) -> str:
    """An underscore inside a word is not markup, so `kernel_size` is left unescaped."""
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", strip_control_characters(text))


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if re.match(r"\s*[=+@]|\s*-(?!\d+$)|[\t\r]", text) else text
