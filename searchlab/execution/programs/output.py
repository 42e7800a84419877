"""Split a command's output into lines as a terminal would show them, and find the metrics in them."""

import ast
import codecs
import contextlib
import json
import re
import warnings
from collections.abc import Mapping, Sequence

from searchlab.execution.programs.history import Metrics, Report
from searchlab.trainable.reporting import select_numbers

MAX_LINE_CHARACTERS = 2**16
ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()][A-Z0-9]|[@-_=>])")
PROGRESS_BAR = re.compile(r"^.*\[[\d:]+(<[\d:?]+)?, +[\d.?]+ ?\w*/\w+[^\]]*\]")
"""tqdm's, whose postfix repeats earlier scores. Text that is printed while it is displayed follows it on its line."""
NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)(?!\w|\.\d)"
ASSIGNMENT = re.compile(
    rf"(?<![\w./@-])([a-z_][\w./@-]{{0,99}}) ?= {{0,9}}(?:tensor\(|np\.float\d+\()?({NUMBER})", re.IGNORECASE
)


class LineBuffer:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._partial_line = ""

    def add_output(self, output: bytes, *, is_final: bool = False) -> list[str]:
        """Return the completed lines, without escape sequences and without what a carriage return overwrote."""
        *lines, partial_line = (self._partial_line + self._decoder.decode(output, is_final)).split("\n")
        self._partial_line = partial_line[-MAX_LINE_CHARACTERS:]
        if is_final and partial_line:
            lines.append(partial_line)
        lines = [ESCAPE_SEQUENCE.sub("", line[-MAX_LINE_CHARACTERS:]).replace("\b", "") for line in lines]
        return [line.rstrip("\r").rpartition("\r")[2] for line in lines]


class LineParser:
    def __init__(self, objectives: Sequence[str], metric_patterns: Mapping[str, str]) -> None:
        self._objectives = objectives
        self._patterns = {name: re.compile(pattern) for name, pattern in metric_patterns.items()}

    def parse_line(self, line: str) -> Report | None:
        text = PROGRESS_BAR.sub("", line)
        object_metrics = _parse_object(text)
        metrics = object_metrics or {name: float(value) for name, value in ASSIGNMENT.findall(text)}
        line_format = "object" if object_metrics else "text"
        positions = [text.find(name) for name in self._objectives if name not in self._patterns]
        for name, pattern in self._patterns.items():
            metrics.pop(name, None)
            match = pattern.search(line)
            number = match and re.search(NUMBER, match[1] or "", re.IGNORECASE)
            if match and number:
                metrics[name] = float(number[0])
                positions.append(match.start(1) if name in self._objectives else -1)
        prefix = line[: max([0, *positions])]
        return Report(metrics, f"{line_format}:" + re.sub(r"[^A-Za-z]", "", prefix)) if metrics else None


def _parse_object(text: str) -> Metrics:
    """Parse a JSON object or a printed dict, which may follow a logger's prefix."""
    source = text[text.find("{") : text.rfind("}") + 1] if "{" in text else ""
    if source:
        with contextlib.suppress(ValueError, RecursionError):
            return select_numbers(json.loads(source))
        source = re.sub(rf"(?<=: )(?:np\.float\d+\(({NUMBER})\)|(-?inf|nan)\b)", r"'\1\2'", source)
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return select_numbers(ast.literal_eval(source))
    return {}
