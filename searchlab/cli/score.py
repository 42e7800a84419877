"""`searchlab score`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from searchlab.cli.ingest import (
    ClassesOption,
    GapsOption,
    LabelColumnOption,
    LabelHeaderOption,
    LabelUnit,
    LabelUnitOption,
    OverlapsOption,
    SourceFpsOption,
)
from searchlab.cli.output import JsonFlag, build_table, get_console, print_json, print_message
from searchlab.errors import UserError
from searchlab.video.score_tables import build_score_tables


def score_predictions(
    truth: Annotated[Path, typer.Option(help="A file of true phases, or a directory with one per video.")],
    pred: Annotated[Path, typer.Option(help="A file of predicted phases, or a directory with one per video.")],
    source_fps: SourceFpsOption = None,
    classes: ClassesOption = None,
    protocol: Annotated[
        Literal["strict", "relaxed", "legacy"], typer.Option(help="For the tables by phase and by video.")
    ] = "strict",
    label_column: LabelColumnOption = None,
    label_unit: LabelUnitOption = None,
    label_header: LabelHeaderOption = None,
    gaps: GapsOption = None,
    overlaps: OverlapsOption = None,
    pred_column: Annotated[str | None, typer.Option(help="As --label-column, for the predictions.")] = None,
    pred_unit: Annotated[LabelUnit | None, typer.Option(help="As --label-unit, for the predictions.")] = None,
    pred_header: Annotated[str | None, typer.Option(help="As --label-header, for the predictions.")] = None,
    json: JsonFlag = False,
) -> None:
    """Score predicted phases. --source-fps adds the relaxed and legacy protocols."""
    from searchlab.video.ingest import LabelOptions
    from searchlab.video.ingest.scoring import score_files

    truth_options = LabelOptions(label_column, label_unit, label_header, gaps, overlaps)
    pred_options = LabelOptions(pred_column, pred_unit, pred_header, overlaps=overlaps)
    document = score_files(truth, pred, source_fps, classes, print_message, truth_options, pred_options)
    if protocol not in document:
        raise UserError(
            f"The {protocol} protocol needs --source-fps, and the phase names or --classes of cholec80 or m2cai16."
        )
    if json:
        print_json(document)
    else:
        print_scores(document, protocol)


def print_scores(document: Mapping[str, Any], protocol: str = "strict") -> None:
    console = get_console()
    for index, (title, header, rows) in enumerate(build_score_tables(document, protocol)):
        console.print(f"\n{title}" if index else title)
        console.print(build_table(header, rows))
