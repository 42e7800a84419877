"""A space as the user gave it: its content, the `--set` overrides, and the line of each key for error messages."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from searchlab.errors import UserError, suggest_name
from searchlab.space.yaml_loader import KeyPath, load_yaml

MAX_FILE_BYTES = 200_000
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()  # common in text that is copied from a web page
SHIPPED_SPACES_PACKAGE = "searchlab.spaces"
DISTRIBUTION_KEYS = ("choices", "low", "high", "when")
"""The keys that can start a Distribution. `step` and `log` are also common field names."""


@dataclass
class SpaceDocument:
    name: str
    """The default name of its sweep."""
    label: str
    """The start of its error messages, such as the file's path."""
    directory: Path
    """The base of a relative `trainable` path."""
    content: dict[str, Any]
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)
    overridden_keys: list[KeyPath] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    """By module name: the source that was generated for a function or class in a mapping."""

    @classmethod
    def read(cls, space: str | Path | Mapping[str, Any]) -> "SpaceDocument":
        """`space` is a file's path, a shipped space's name, or a mapping of the same shape as a file."""
        if isinstance(space, Mapping):
            return cls._from_mapping(space)
        path = _find_space_file(Path(space).expanduser())
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{space} is larger than {MAX_FILE_BYTES:,} bytes, the limit for a space file.")
        content, line_numbers = load_yaml(path.read_bytes().replace(NO_BREAK_SPACE, b" "), str(space))
        if not isinstance(content, dict):
            raise UserError(f"{space} must contain `key: value` lines, such as `trainable: sahc`.")
        return cls(path.stem, str(space), path.parent, content, line_numbers)

    @classmethod
    def _from_mapping(cls, space: Mapping[str, Any]) -> "SpaceDocument":
        from searchlab.provenance.notebook import create_reference

        document = cls("sweep", "the space", Path.cwd(), json.loads(json.dumps(space, default=str)))
        for key in ("trainable", "model"):
            if callable(space.get(key)):
                module = f"notebook_{key}"
                with document.locate_errors(key):
                    document.content[key], code = create_reference(space[key], module)
                if code:
                    document.code[module] = code
        return document

    def set_value(self, dotted_key: str, value: Any) -> None:
        params = self.content.get("params")
        param_names = list(params) if isinstance(params, dict) else []
        if dotted_key not in self.content and dotted_key in param_names:
            raise UserError(f"{dotted_key} is a parameter, so it is set as params.{dotted_key}.")
        *parent_keys, last_key = _split_key(dotted_key, param_names)
        mapping = self.content
        for key in parent_keys:
            if not isinstance(mapping.get(key), dict):
                mapping[key] = {}
            mapping = mapping[key]
        mapping[last_key] = value
        self.overridden_keys.append(tuple(key.lower() for key in (*parent_keys, last_key)))

    def make_error(self, key: Sequence[str | int], message: str) -> UserError:
        """Return an error of the form `FILE:LINE: dotted.key: message`."""
        location = self._format_location(tuple(str(part).lower() for part in key))
        if not key:
            return UserError(f"{location}: {message}")
        return UserError(f"{location}: {'.'.join(map(str, key))}: {message}")

    @contextlib.contextmanager
    def locate_errors(self, *key: str | int) -> Iterator[None]:
        """Convert a ValueError or UserError in the block to a UserError that gives `key` and its line."""
        try:
            yield
        except (ValueError, UserError) as error:
            raise self.make_error(key, str(error)) from None

    def _format_location(self, key_path: KeyPath) -> str:
        prefixes = [key_path[:length] for length in range(len(key_path), 0, -1)]
        if any(prefix in self.overridden_keys for prefix in prefixes):
            return f"{self.label}, as overridden"
        for prefix in prefixes:
            if prefix in self.line_numbers:
                return f"{self.label}:{self.line_numbers[prefix]}"
        return self.label


def _split_key(dotted_key: str, param_names: Sequence[str]) -> list[str]:
    """Keep a dotted parameter name whole: `params.optimizer.lr.high` gives params, optimizer.lr and high."""
    keys = dotted_key.split(".")
    if keys[0] != "params" or len(keys) == 1:
        return keys
    for index in range(2, len(keys)):
        name = ".".join(keys[1:index])
        is_key = keys[index].lower() in DISTRIBUTION_KEYS and dotted_key.removeprefix("params.") not in param_names
        if is_key or name in param_names:
            return ["params", name, *".".join(keys[index:]).split(".", 1)]
    return dotted_key.split(".", 1)


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse the `KEY=VALUE` of `--set`, where VALUE is YAML."""
    key, separator, value_text = text.partition("=")
    if not key or not separator:
        raise UserError(f"--set takes KEY=VALUE, such as --set params.scales=2, not {text!r}.")
    value, _ = load_yaml(value_text, f"--set {key}")
    return key.strip(), value


def _find_space_file(path: Path) -> Path:
    if path.suffix == ".py":
        raise UserError(
            f"{path} is code. Give the space file that names it; `searchlab init` writes an example of each."
        )
    if path.is_file():
        return path
    from importlib.resources import files  # slow to import, and most commands need no shipped space

    root = Path(str(files(SHIPPED_SPACES_PACKAGE)))
    shipped = {file.relative_to(root).with_suffix("").as_posix(): file for file in sorted(root.rglob("*.yaml"))}
    name = path.as_posix()
    if name in shipped:
        return shipped[name]
    siblings = [file.as_posix() for file in sorted(path.parent.glob("*.y*ml"))]
    raise UserError(f"{path} is neither a file nor a shipped space. {suggest_name(name, [*siblings, *shipped])}")
