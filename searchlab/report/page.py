"""Render a report as one self-contained HTML page, which makes no network requests."""

import base64
import gzip
import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from searchlab.report.blocks import Plot, Table
from searchlab.report.builder import Report
from searchlab.report.cells import format_cell
from searchlab.report.exports import FORMATS_BY_SUFFIX, describe_sweep
from searchlab.report.plotting import escape_label

MAX_PAGE_ROWS = 2000
MAX_ROWS_FOR_ALL_FORMATS = 100
"""A longer table is embedded only as CSV, to keep the page small."""
COMPRESSION_LEVEL = 3


def render_page(report: Report) -> str:
    sweep = report.sweep
    plots: list[dict[str, Any]] = []

    def add_plot(plot: Plot) -> list[str]:
        """Return the names of its figures."""
        figures = plot.build_figures()
        title = "<br>".join(escape_label(describe_sweep(each)) for each in plot.sweeps or [sweep])
        plots.append({"title": title, "figures": list(figures.values())})
        return list(figures)

    def encode_plots() -> str:
        return _compress_bytes(json.dumps(_round_numbers(plots), separators=(",", ":")).encode())

    def iter_downloads(table: Table) -> Iterator[tuple[str, str, str]]:
        for suffix, (format_name, export_table) in FORMATS_BY_SUFFIX.items():
            if suffix == ".csv" or len(table.rows) <= MAX_ROWS_FOR_ALL_FORMATS:
                uri = _encode_data_uri("application/octet-stream", export_table(table, sweep).encode())
                yield format_name, f"{sweep.name}-{table.name}{suffix}", uri

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"format_cell": format_cell, "split_commands": re.compile(r"`(searchlab [^`]+)`").split}
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        report=report,
        sweep=sweep,
        timestamp=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        max_rows=MAX_PAGE_ROWS,
        script=files(__package__).joinpath("page.js").read_text("utf-8"),
        plotly_script=_compress_bytes(files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()),
        get_type_name=lambda block: type(block).__name__,
        encode_data_uri=_encode_data_uri,
        add_plot=add_plot,
        encode_plots=encode_plots,
        iter_downloads=iter_downloads,
    )


def _round_numbers(value: Any) -> Any:
    """Return `value` as JSON types, with floats rounded to 7 digits, and None for those that are not finite."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return _round_numbers(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_round_numbers, value))
    return {key: _round_numbers(item) for key, item in value.items()} if isinstance(value, dict) else value


def _compress_bytes(content: bytes) -> str:
    """In base64, no text in `content` can close the element that holds it."""
    return base64.b64encode(gzip.compress(content, COMPRESSION_LEVEL, mtime=0)).decode()


def _encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
