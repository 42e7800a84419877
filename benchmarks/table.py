"""A benchmark's output: rows that compare a cost with a baseline's, printed as a Markdown table or as JSON."""

import argparse
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

import numpy as np

COLUMN_ALIGNMENTS = {"What": "<", "searchlab": ">", "Baseline": "<", "Its cost": ">", "Ours is": ">"}


@dataclass(frozen=True)
class Row:
    description: str
    cost: float | None
    """Lower is better. None for a goal that was never reached."""
    unit: str
    baseline: str = ""
    baseline_cost: float | None = None

    def format_cells(self) -> list[str]:
        baseline_cost = self._format_cost(self.baseline_cost) if self.baseline else ""
        return [self.description, self._format_cost(self.cost), self.baseline, baseline_cost, self._format_ratio()]

    def _format_cost(self, cost: float | None) -> str:
        return "never" if cost is None else f"{_format_number(cost)} {self.unit}"

    def _format_ratio(self) -> str:
        if not (self.cost and self.baseline_cost):
            return ""
        if self.baseline_cost >= self.cost:
            return f"{_format_number(self.baseline_cost / self.cost)}x less"
        return f"{_format_number(self.cost / self.baseline_cost)}x more"


def format_table(rows: Iterable[Row]) -> str:
    lines = [list(COLUMN_ALIGNMENTS), *(row.format_cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    columns = list(zip(COLUMN_ALIGNMENTS.values(), widths, strict=True))
    lines.insert(1, [(":" if alignment == ">" else "-").rjust(width, "-") for alignment, width in columns])
    formats = [f"{alignment}{width}" for alignment, width in columns]
    return "\n".join(f"| {' | '.join(map(format, line, formats))} |" for line in lines)


def run_benchmark(parser: argparse.ArgumentParser, measure: Callable[..., Iterable[Row]]) -> None:
    """Parse the command line, call `measure` with the options as keyword arguments, and print its rows."""
    parser.add_argument("--json", action="store_true")
    options = vars(parser.parse_args())
    as_json = options.pop("json")
    rows = list(measure(**options))
    print(json.dumps([asdict(row) for row in rows], indent=1) if as_json else format_table(rows))


def _format_number(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
