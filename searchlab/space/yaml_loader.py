"""Load untrusted YAML as JSON values, within size limits, with the line number of each key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from searchlab.errors import UserError

MAX_DEPTH = 20
MAX_VALUES = 20_000
NON_FINITE_PATTERN = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)

KeyPath = tuple[str, ...]
"""The lowercase keys and list indices that lead to a value."""


def load_yaml(text: str | bytes, label: str) -> tuple[Any, dict[KeyPath, int]]:
    """Return the content and the line number of each key. Errors begin with `label`."""
    try:
        _check_limits(text, label)
        root = YAML(typ="safe", pure=True).compose(text)
        content = YAML(typ="safe", pure=True).load(text)
        # The JSON round trip turns aliases into copies, and keys, dates and other YAML types into strings.
        return json.loads(json.dumps(content, default=str, allow_nan=False)), dict(_iter_line_numbers(root, ()))
    except MarkedYAMLError as error:
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        line_number = error.problem_mark.line + 1
        raise UserError(f"{label}:{line_number}: this is not valid YAML: {error.problem}.{hint}") from None
    except (YAMLError, TypeError, ValueError) as error:
        raise UserError(f"{label}: this is not a valid space: {error}") from None


@dataclass
class _OpenCollection:
    anchor: str | None
    start_count: int
    """The number of values before it."""
    content_depth: int = 0


def _check_limits(text: str | bytes, label: str) -> None:
    """Count values and depth with aliases expanded. This reads the event stream, so that nothing is built yet."""
    anchor_sizes: dict[str | None, tuple[int, int]] = {}  # value count and depth
    stack = [_OpenCollection(None, 0)]
    value_count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        location = f"{label}:{event.start_mark.line + 1}"
        size = 1
        depth = 0
        if isinstance(event, events.CollectionStartEvent):
            stack.append(_OpenCollection(event.anchor, value_count))
            anchor_sizes[event.anchor] = (MAX_VALUES, 0)  # an alias inside its own anchor expands infinitely
        elif isinstance(event, events.CollectionEndEvent):
            collection = stack.pop()
            size = 0
            depth = collection.content_depth + 1
            anchor_sizes[collection.anchor] = (value_count - collection.start_count, depth)
        elif isinstance(event, events.AliasEvent):
            size, depth = anchor_sizes.get(event.anchor, (1, 0))
        elif isinstance(event, events.ScalarEvent) and not event.style and NON_FINITE_PATTERN.fullmatch(event.value):
            raise UserError(f"{location}: {event.value} is invalid. Give a finite number.")
        value_count += size
        stack[-1].content_depth = max(stack[-1].content_depth, depth)
        if value_count > MAX_VALUES or len(stack) + depth > MAX_DEPTH:
            raise UserError(
                f"{location}: the space exceeds the limit of {MAX_VALUES:,} values, nested {MAX_DEPTH} deep, "
                "with its aliases expanded."
            )


def _iter_line_numbers(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
    if node is None or node.id == "scalar":
        return
    if node.id == "mapping":
        children = [(str(key.value).lower(), key.start_mark, value) for key, value in node.value]
    else:
        children = [(str(index), item.start_mark, item) for index, item in enumerate(node.value)]
    for name, mark, child in children:
        yield (*path, name), mark.line + 1
        yield from _iter_line_numbers(child, (*path, name))
