"""A space's `command`, and the expansion of its macros."""

import json
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from searchlab.errors import suggest_name
from searchlab.trainable.arguments import Option, format_flags, format_override, format_value, normalize_name
from searchlab.trainable.protocol import Context

MACRO = re.compile(r"(\$?)\$\{([^{}:]*)\}")
"""`$${NAME}` stands for `${NAME}`. A name with a colon, such as Hydra's `${now:%H}`, is no macro."""
LIST_MACROS = ("args", "args_no_hyphens", "args_no_boolean_flags")
JSON_MACRO = "args_json_file"
CONTEXT_MACROS = ("epochs", "seed", "fold", "device", "trial_directory", "trial_number", "interpreter")
NO_FOLD = -1


@dataclass(frozen=True)
class Command:
    words: list[str]
    metric_patterns: dict[str, str] = field(default_factory=dict)
    script_words: dict[str, str] = field(default_factory=dict)
    """For a script outside the working directory: each word that names a file of the snapshot, and that file."""

    @property
    def macro_names(self) -> list[str]:
        return [match[2] for word in self.words for match in MACRO.finditer(word) if not match[1]]

    def check_macros(self, param_names: Collection[str], *, has_epochs: bool) -> None:
        """Raise ValueError for an unknown macro, and for a parameter that would not reach the program."""
        names = self.macro_names
        known_names = [*LIST_MACROS, JSON_MACRO, *CONTEXT_MACROS, *param_names]
        for name in names:
            if name not in known_names:
                hint = suggest_name(name, known_names)
                raise ValueError(
                    f"${{{name}}} is neither a macro nor a parameter. {hint} For the text, write $${{{name}}}."
                )
            if name in LIST_MACROS and f"${{{name}}}" not in self.words:
                raise ValueError(f"${{{name}}} gives several arguments, so it must be a whole item of the list.")
            if name == "epochs" and not has_epochs and name not in param_names:
                raise ValueError("${epochs} needs the key `epochs`. Add it.")
        unused_names = [name for name in param_names if name not in names]
        if unused_names and {*LIST_MACROS, JSON_MACRO}.isdisjoint(names):
            name = unused_names[0]
            raise ValueError(f'the program would not receive {name}. Add "${{args}}" or "--{name}=${{{name}}}".')

    def build_arguments(
        self, params: Mapping[str, Any], context: Context, options: Mapping[str, Option], json_path: Path
    ) -> list[str]:
        """Omit a word that names an inactive parameter, with the flag before it. Write `json_path` if it is named."""
        names = self.macro_names
        if JSON_MACRO in names:
            json_path.write_text(json.dumps(params))
        values = {name: getattr(context, name, None) for name in CONTEXT_MACROS}
        values |= {"fold": NO_FOLD if context.fold is None else context.fold, "interpreter": sys.executable}
        values |= {JSON_MACRO: json_path, **params}
        remaining_params = {name: value for name, value in params.items() if name not in names}
        arguments: list[str] = []
        previous_word = ""
        for word in self.words:
            match = MACRO.fullmatch(word)
            if match and not match[1] and match[2] in LIST_MACROS:
                arguments += _format_params(match[2], remaining_params, options)
            elif all(escape or values.get(name) is not None for escape, name in MACRO.findall(word)):
                arguments.append(MACRO.sub(lambda macro: _expand_macro(macro, values), word))
            elif match and re.fullmatch(r"--?\w[\w.-]*", previous_word):
                arguments.pop()
            previous_word = word
        return arguments


def _expand_macro(match: re.Match[str], values: Mapping[str, Any]) -> str:
    return match[0][1:] if match[1] else format_value(values[match[2]])


def _format_params(macro: str, params: Mapping[str, Any], options: Mapping[str, Option]) -> list[str]:
    if macro == "args_no_hyphens":
        return [f"{name}={format_override(value)}" for name, value in params.items()]
    return [
        argument
        for name, value in params.items()
        for argument in format_flags(name, value, options.get(normalize_name(name)), has_bare_booleans=macro != "args")
    ]
