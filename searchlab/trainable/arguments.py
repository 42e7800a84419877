"""Format parameter values as command-line flags and as Hydra overrides."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

HYDRA_BARE_STRING = re.compile(r"(?!(?i:null|true|false|inf|nan)\Z)[A-Za-z_/][A-Za-z0-9_./-]*")


@dataclass(frozen=True)
class Option:
    """An `add_argument` call of argparse, or an `option` call of click."""

    flag: str
    action: str = ""
    """argparse's `action`; or "bool" for `type=bool`, or "nargs"."""
    is_float: bool = False
    default: Any = None
    """None unless it is a literal."""


def find_options(scripts: Iterable[str]) -> dict[str, Option]:
    """Return the options that the Python `scripts` define, by each name for which `normalize_name` may ask."""
    options: dict[str, Option] = {}
    for call in (node for code in scripts for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)):
        if getattr(call.func, "attr", "") not in ("add_argument", "option"):
            continue
        strings = [str(node.value) for node in call.args if isinstance(node, ast.Constant)]
        flags = [string.partition("/")[0] for string in strings if string.startswith("-")]
        settings = {item.arg: ast.unparse(item.value).strip("'").rpartition(".")[2] for item in call.keywords}
        action = _classify_option(settings, has_negation=any("/--no-" in string for string in strings))
        is_float = settings.get("type") == "float"
        default = _read_default(call, action, is_float=is_float)
        for flag in flags:
            is_negative = action == "store_false"  # The parameter `no-bias` is true if that flag is given.
            option = (
                Option(flag, "store_true", default=False) if is_negative else Option(flag, action, is_float, default)
            )
            options[normalize_name(flag)] = option
        if flags and "dest" in settings:
            options.setdefault(normalize_name(settings["dest"]), Option(flags[-1], action, is_float, default))
    return options


def _read_default(call: ast.Call, action: str, *, is_float: bool) -> Any:
    for item in call.keywords:
        if item.arg == "default":
            with contextlib.suppress(ValueError, TypeError):
                default = json.loads(json.dumps(ast.literal_eval(item.value)))
                return float(default) if is_float and not isinstance(default, list) else default
            return None
    return {"store_true": False, "store_false": True}.get(action)


def _classify_option(settings: Mapping[str | None, str], *, has_negation: bool) -> str:
    if has_negation:
        return "BooleanOptionalAction"
    if settings.get("is_flag") == "True":
        return "store_true"
    if settings.get("multiple") == "True":
        return "append"
    if "action" in settings:
        return settings["action"]
    if settings.get("nargs", "?") != "?":
        return "nargs"
    return "bool" if settings.get("type") == "bool" else ""


def normalize_name(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def format_flags(name: str, value: Any, option: Option | None, *, has_bare_booleans: bool = False) -> list[str]:
    """Return the arguments that give `value` to the option. None, which no parser would read, is omitted."""
    flag = option.flag if option else f"--{name}"
    action = option.action if option else ""
    if value is None:
        return []
    if isinstance(value, bool):
        if action == "BooleanOptionalAction":
            return [flag if value else f"--no-{flag.removeprefix('--')}"]
        if action in ("store_true", "store_false") or has_bare_booleans:
            return [flag] if value != (action == "store_false") else []
        if action == "bool" and not value:
            return [flag, ""]  # `bool("False")` is true
    if isinstance(value, list) and action in ("nargs", "extend"):
        return [flag, *map(format_value, value)]
    if isinstance(value, list) and action == "append":
        return [f"{flag}={format_value(item)}" for item in value]
    return [f"{flag}={format_value(value)}"]


def format_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def format_override(value: Any) -> str:
    """Return `value` in the grammar of Hydra's overrides."""
    if isinstance(value, list):
        return f"[{','.join(map(format_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{format_override(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        escaped = re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + (match[2] and "\\'"), value)
        return value if HYDRA_BARE_STRING.fullmatch(value) else f"'{escaped}'"
    return repr(value) if isinstance(value, float) else json.dumps(value)
