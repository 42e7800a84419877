"""The options of `ingest --table`, and the description of a table that `ingest` and `datasets` print."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.filesize import decimal

from searchlab.cli.output import build_table, get_console, print_json, print_message
from searchlab.errors import UserError

if TYPE_CHECKING:
    from searchlab.table.dataset import TableDataset

TABLE_OPTIONS = (
    *("table", "target", "group_column", "split_column", "task"),
    *("include_columns", "exclude_columns", "text_columns", "decimal", "date_format"),
)
"""The parameters of `ingest` that are those of `ingest_table`."""
MAX_LISTED_CLASSES = 30
SPLIT_UNITS = {
    "row": "row (the features have so few combinations that identical rows count as independent)",
    "features": "row, with identical rows together",
    "group": "group",
}

TableOption = Annotated[Path | None, typer.Option(help="A CSV or Parquet file.")]
TargetOption = Annotated[str | None, typer.Option(help="The table's column to predict.")]
GroupColumnOption = Annotated[str | None, typer.Option(help="A column whose values never span two splits or folds.")]
SplitColumnOption = Annotated[str | None, typer.Option(help="A column of train, val and test.")]
TaskOption = Annotated[
    Literal["classification", "regression"] | None, typer.Option(help="What the target is.", show_default="detected")
]
IncludeOption = Annotated[list[str] | None, typer.Option("--include-column", help="Make this column a feature.")]
ExcludeOption = Annotated[
    list[str] | None, typer.Option("--exclude-column", help="Keep this column out of the features.")
]
TextOption = Annotated[list[str] | None, typer.Option("--text-column", help="Read this column as text.")]
DecimalOption = Annotated[Literal[".", ","] | None, typer.Option(help="A CSV's decimal mark.", show_default="detected")]
DateFormatOption = Annotated[str | None, typer.Option(help="A CSV's dates, such as %d/%m/%Y.", show_default="ISO 8601")]


def ingest_table_file(context: typer.Context, as_json: bool) -> None:
    """Run `searchlab ingest` with the parsed options in `context`."""
    given = {key: value for key, value in context.params.items() if value and key not in ("json", "address")}
    if not given.keys() >= {"table", "target"}:
        raise UserError("A table needs both --table FILE and --target COLUMN.")
    for parameter in context.command.params:
        if parameter.name in given.keys() - {"name", "seed", *TABLE_OPTIONS}:
            hint = " Use --split-column or --group-column." if parameter.name in ("split", "groups") else ""
            raise UserError(f"{parameter.opts[0]} does not apply to --table.{hint}")
    from searchlab.table.ingest import ingest_table

    show_table(ingest_table(**given, note=print_message), as_json)


def summarize_table(dataset: "TableDataset") -> dict[str, Any]:
    """Return a table as `--json` prints it."""
    from searchlab.store import SPLITS

    description = dataset.description
    splits: dict[str, Any] = {split: {"rows": 0, "class_counts": {}} for split in SPLITS}
    for entry in dataset.entries:
        class_counts = dict(zip(description.classes, entry.class_counts, strict=True))
        splits[entry.split] = {"rows": entry.rows, "class_counts": class_counts}
    return {
        "name": dataset.name,
        "kind": "table",
        "task": description.problem,
        "target": description.target.name,
        "group_column": description.group_column,
        "features": description.feature_names,
        "classes": description.classes,
        "rows": sum(entry.rows for entry in dataset.entries),
        "bytes": sum(path.stat().st_size for path in dataset.path.iterdir()),
        "fingerprint": dataset.fingerprint,
        "created": dataset.created,
        "synthetic": description.synthetic,
        "splits": splits,
    }


def show_table(dataset: "TableDataset", as_json: bool) -> None:
    summary = summarize_table(dataset)
    description = dataset.description
    if as_json:
        columns = [asdict(column) for column in description.columns]
        print_json(summary | {"columns": columns, "provenance": description.provenance})
        return
    properties = {
        "dataset": dataset.name,
        "task": f"{description.problem} of {description.target.name} (--task sets it)",
        "divided by": SPLIT_UNITS[description.unit],
        "size": decimal(summary["bytes"]),
        **{key: summary[key] for key in ("fingerprint", "created")},
        **description.provenance,
    }
    console = get_console()
    for label, value in properties.items():
        console.print(f"{label:<14} {value}")
    column_rows = [
        [column.name, column.type, column.role, len(column.categories) or ""] for column in description.columns
    ]
    splits = summary["splits"].values()
    split_rows = [["rows", *(f"{split['rows']:,}" for split in splits)]]
    for name in description.classes[:MAX_LISTED_CLASSES]:
        split_rows.append([name, *(f"{split['class_counts'].get(name, 0):,}" for split in splits)])
    console.print()
    console.print(build_table(["column", "type", "role", "categories"], column_rows))
    console.print()
    console.print(build_table(["", *summary["splits"]], split_rows))
