"""`searchlab report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from searchlab.cli.output import JsonFlag, build_table, get_console, print_json, print_message
from searchlab.errors import UserError

if TYPE_CHECKING:
    from searchlab.report.blocks import Table
    from searchlab.study.sweep import Sweep

PAGE_FILE = "report.html"
SIDE_BY_SIDE_FILE = "side-by-side.html"


def write_report(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SWEEP]...", help="A sweep, and any to show beside it.", show_default="the latest"),
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="FILE",
            help="An .html page, or one table as .csv, .md or .tex.",
            show_default=f"{PAGE_FILE} in the sweep's directory",
        ),
    ] = None,
    table_name: Annotated[
        str | None,
        typer.Option(
            "--table",
            metavar="NAME",
            help="Print or export this table alone, such as leaderboard, baselines or confirmation.",
        ),
    ] = None,
    predictions: Annotated[bool, typer.Option(help="Run the winner on the validation videos.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Write a sweep's report as one HTML file, or export one of its tables."""
    from searchlab.report.exports import FORMATS_BY_SUFFIX
    from searchlab.study.sweep_directory import open_sweep

    suffix = output_path.suffix.lower() if output_path else None
    is_table = bool(table_name) or suffix in FORMATS_BY_SUFFIX
    valid_suffixes = FORMATS_BY_SUFFIX if is_table else (".html", ".htm")
    if output_path and (suffix not in valid_suffixes or output_path.is_dir()):
        for_page = "" if table_name else ".html for the page, or "
        raise UserError(
            f"--out must be a file that ends in {for_page}.csv, .md or .tex for a table, got {output_path}."
        )
    sweep, *other_sweeps = [open_sweep(name) for name in names] if names else [open_sweep()]
    if is_table:
        _output_table(sweep, other_sweeps, table_name, output_path, as_json=as_json)
    else:
        _output_page(sweep, other_sweeps, output_path, run_model=predictions, as_json=as_json)


def _output_page(
    sweep: "Sweep", other_sweeps: list["Sweep"], output_path: Path | None, *, run_model: bool, as_json: bool
) -> None:
    from searchlab.report.builder import build_report
    from searchlab.report.page import render_page

    sweep_report = build_report(sweep, other_sweeps, run_model=run_model)
    html = render_page(sweep_report)
    file_name = SIDE_BY_SIDE_FILE if other_sweeps else PAGE_FILE
    output_path = _write_file(output_path or sweep.path / file_name, html)
    run_id = _log_page(sweep, html, file_name)
    if as_json:
        print_json(sweep_report.to_json() | {"file": str(output_path), "run_id": run_id})
        return
    console = get_console()
    table = sweep_report.tables_by_name.get("sweeps") or sweep_report.tables_by_name.get("configurations")
    if table:
        _print_table(sweep, table)
    else:
        for warning in sweep_report.warnings:
            console.print(warning)
        for heading, text in sweep_report.summary.items():
            console.print(f"{heading}: {text}")
    console.print(f"\nWrote {output_path}")


def _log_page(sweep: "Sweep", html: str, file_name: str) -> str | None:
    """Log `html` to the sweep's parent run in MLflow, and return the run ID. On failure, warn and return None."""
    from searchlab.tracking.client import create_client, limit_retries, redact_uri
    from searchlab.tracking.process import sync_sweep
    from searchlab.tracking.text import escape_undecodable

    run_id = sweep.read_run_ids().get("parent")
    try:
        if not run_id:
            raise LookupError("it has no run for this sweep")
        with limit_retries():
            client = create_client()
            if client.get_run(run_id).info.lifecycle_stage == "deleted" and sweep.state != "running":
                run_id = sync_sweep(sweep).parent_run_id  # restores it, as a running sweep's own mirror will
            client.log_text(run_id, escape_undecodable(html), file_name)
    except Exception as error:  # each tracking store and artifact store has its own exception types
        print_message(
            f"The report was written, but not logged to MLflow ({redact_uri(str(error))[:200]}). "
            f"To log it, run `searchlab sync {sweep.name}` and then this command again."
        )
        return None
    return run_id


def _output_table(
    sweep: "Sweep", other_sweeps: list["Sweep"], name: str | None, output_path: Path | None, *, as_json: bool
) -> None:
    from searchlab.report.builder import build_report_table
    from searchlab.report.exports import FORMATS_BY_SUFFIX, export_json

    table = build_report_table(sweep, name, other_sweeps)
    if output_path:
        output_path = _write_file(output_path, FORMATS_BY_SUFFIX[output_path.suffix.lower()].export_table(table, sweep))
    if as_json:
        header = {"name": sweep.name, "state": sweep.state, "labels": sweep.labels}
        print_json(header | {"tables": {table.name: export_json(table)}, "file": output_path and str(output_path)})
    elif output_path:
        get_console().print(f"Wrote the {table.name} table to {output_path}")
    else:
        _print_table(sweep, table)


def _print_table(sweep: "Sweep", table: "Table") -> None:
    from searchlab.report.cells import format_cell
    from searchlab.report.exports import describe_sweep

    columns = list(map(format_cell, table.columns))
    rows = [list(map(format_cell, row)) for row in table.rows[: table.max_displayed_rows]]
    caption = format_cell(table.caption)
    if len(rows) < len(table.rows):
        caption += f" The first {len(rows)} of {len(table.rows):,} rows; --out FILE.csv exports all of them."
    heading = [] if table.describes_sweeps else [describe_sweep(sweep), ""]
    for part in (*heading, build_table(columns, rows), "", caption):
        get_console().print(part, soft_wrap=False)


def _write_file(path: Path, content: str) -> Path:
    """Return the resolved path."""
    from searchlab.filesystem import write_text_atomically
    from searchlab.tracking.text import escape_undecodable

    path = path.expanduser().resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text_atomically(path, escape_undecodable(content))
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path with --out.") from None
    return path
