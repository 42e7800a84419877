"""Export a table as CSV, Markdown, LaTeX or JSON, with user-supplied text escaped."""

import csv
import io
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from searchlab.formatting import escape_markdown, escape_spreadsheet_cell, strip_control_characters
from searchlab.report.blocks import Table
from searchlab.report.cells import Cell, Interval, MeanStd, ParamValue, format_cell
from searchlab.report.latex import add_definitions, escape_latex
from searchlab.study.sweep import Sweep

MAX_LATEX_ROWS_PER_PAGE = 40


def describe_sweep(sweep: Sweep) -> str:
    """Return the sweep's name, dataset and labels. Every table and plot shows them, as it can be shared alone."""
    labels = sweep.labels if sweep.finished else [*sweep.labels, "unfinished"]
    dataset = f" on {sweep.data.name}" if sweep.data else ""
    return f"Sweep {sweep.name}{dataset}" + (f" ({', '.join(labels)})" if labels else "")


def export_json(table: Table) -> dict[str, Any]:
    rows = [[_serialize_cell(cell) for cell in row] for row in table.rows]
    return {"caption": table.caption, "columns": list(table.columns), "rows": rows}


def export_csv(table: Table, sweep: Sweep) -> str:
    """Export at full precision, with a column for each field of a MeanStd or an Interval, and one for warnings."""
    columns: list[list[Any]] = []
    for name, *cells in zip(table.columns, *table.rows, strict=True):
        compound_cell = next((cell for cell in cells if isinstance(cell, MeanStd | Interval)), None)
        if compound_cell:
            for field in vars(compound_cell):
                columns.append([f"{name} {field}", *(getattr(cell, field, None) for cell in cells)])
        else:
            columns.append([name, *cells])
    warnings = ", ".join([*sweep.labels, *table.warnings])
    if warnings:
        columns.append(["caution", *(warnings for _ in table.rows)])
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_format_csv_field, row) for row in zip(*columns, strict=True))
    return buffer.getvalue()


def export_markdown(table: Table, sweep: Sweep) -> str:
    def format_row(cells: Sequence[Cell]) -> str:
        return "| " + " | ".join(escape_markdown(format_cell(cell)) for cell in cells) + " |"

    separator = "|" + "".join("--:|" if is_numeric else "---|" for is_numeric in table.get_numeric_mask())
    caption = escape_markdown(_format_caption(table, sweep))
    return "\n".join([format_row(table.columns), separator, *map(format_row, table.rows), "", caption, ""])


def export_latex(table: Table, sweep: Sweep) -> str:
    def format_row(cells: Sequence[Cell]) -> str:
        return " & ".join(escape_latex(format_cell(cell)) for cell in cells) + r" \\"

    layout = "".join("r" if is_numeric else "l" for is_numeric in table.get_numeric_mask())
    caption = rf"\caption{{{escape_latex(_format_caption(table, sweep))}}}"
    head = [r"\toprule", format_row(table.columns), r"\midrule"]
    body = [*map(format_row, table.rows), r"\bottomrule"]
    if len(table.rows) > MAX_LATEX_ROWS_PER_PAGE:
        opening = [r"% Needs \usepackage{booktabs,longtable}", rf"\begin{{longtable}}{{{layout}}}", caption + r" \\"]
        lines = [*opening, *head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}"]
    else:
        opening = [r"% Needs \usepackage{booktabs}", r"\begin{table}", r"\centering\small", caption]
        lines = [*opening, rf"\begin{{tabular}}{{{layout}}}", *head, *body, r"\end{tabular}", r"\end{table}"]
    return add_definitions("\n".join([*lines, ""]))


class ExportFormat(NamedTuple):
    name: str
    export_table: Callable[[Table, Sweep], str]


FORMATS_BY_SUFFIX = {
    ".csv": ExportFormat("CSV", export_csv),
    ".md": ExportFormat("Markdown", export_markdown),
    ".tex": ExportFormat("LaTeX", export_latex),
}


def _format_caption(table: Table, sweep: Sweep) -> str:
    return strip_control_characters(
        table.caption if table.describes_sweeps else f"{describe_sweep(sweep)}. {table.caption}"
    )


def _serialize_cell(cell: Cell) -> Any:
    match cell:
        case MeanStd() | Interval():
            return {field: _serialize_cell(value) for field, value in vars(cell).items()}
        case ParamValue(value):
            return value
        case float():
            return float(cell) if math.isfinite(cell) else None
    return cell


def _format_csv_field(cell: Cell) -> Any:
    value = _serialize_cell(cell)
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return escape_spreadsheet_cell(strip_control_characters(value)) if isinstance(value, str) else value
