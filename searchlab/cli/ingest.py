"""`searchlab ingest`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from searchlab.cli import tables
from searchlab.cli.datasets import show_dataset
from searchlab.cli.output import JsonFlag, get_console, print_message
from searchlab.errors import UserError
from searchlab.workspace import check_name

if TYPE_CHECKING:
    from searchlab.video.ingest import ProgressReporter

ClassesOption = Annotated[
    str | None,
    typer.Option(help="The classes in order: cholec80, m2cai16, a file, or a,b,c.", show_default="from the labels"),
]
LabelUnit = Literal["frames", "seconds", "ms", "minutes"]
LabelColumnOption = Annotated[str | None, typer.Option(help="The column, tier or JSON key that has the phases.")]
LabelUnitOption = Annotated[LabelUnit | None, typer.Option(help="The unit of the phases' positions.")]
LabelHeaderOption = Annotated[str | None, typer.Option(help="Titles for the phase file's columns: Start,End,Phase.")]
GapsOption = Annotated[
    Literal["hold", "unlabelled"] | None, typer.Option(help="Whether a phase holds over frames that no row covers.")
]
OverlapsOption = Annotated[
    Literal["later", "earlier"] | None, typer.Option(help="Which of two overlapping intervals applies, by start.")
]


def check_rate(rate: float | None) -> float | None:
    if rate is not None and not (math.isfinite(rate) and 1e-4 <= rate <= 1e4):
        raise typer.BadParameter("the rate must be from 0.0001 to 10000 frames per second.")
    return rate


SourceFpsOption = Annotated[
    float | None, typer.Option(help="The rate that frame indices count in.", callback=check_rate)
]


def ingest_dataset(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The new dataset's name.")],
    videos: Annotated[Path | None, typer.Option(help="A directory of video files.")] = None,
    frames: Annotated[Path | None, typer.Option(help="A directory with one directory of images per video.")] = None,
    features: Annotated[
        Path | None, typer.Option(help="A directory with one .npy, .npz or Parquet file per video.")
    ] = None,
    source_dataset: Annotated[
        str | None, typer.Option("--from", help="A pixels dataset to encode, keeping its labels.")
    ] = None,
    phases: Annotated[Path | None, typer.Option(help="A directory with one phase file per video, or one file.")] = None,
    tools: Annotated[Path | None, typer.Option(help="A directory with one tool file per video, or one file.")] = None,
    split: Annotated[
        str | None,
        typer.Option(help="A file, or cholec80, cholec80-tecno or m2cai16.", show_default="seeded, 60/20/20"),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the split when none is given.")] = 0,
    groups: Annotated[
        Path | None, typer.Option(help="Rows of video,group. A group stays in one split and fold.")
    ] = None,
    classes: ClassesOption = None,
    label_column: LabelColumnOption = None,
    label_unit: LabelUnitOption = None,
    label_header: LabelHeaderOption = None,
    gaps: GapsOption = None,
    overlaps: OverlapsOption = None,
    fps: Annotated[
        float | None, typer.Option(help="Rows per second.", show_default="1 for videos, else all", callback=check_rate)
    ] = None,
    source_fps: SourceFpsOption = None,
    consecutive: Annotated[
        bool, typer.Option("--consecutive", help="Image names count 1, 2, 3 at --fps, and are not frame indices.")
    ] = False,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="resnet50, pixels, a Hugging Face model (timm or DINOv2) or a registered model.",
            show_default="resnet50",
        ),
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=8, max=1024, help="The side of a pixels crop.", show_default="64")
    ] = None,
    address: Annotated[
        str | None, typer.Option(envvar="RAY_ADDRESS", help="A Ray cluster to encode on.", show_default="this machine")
    ] = None,
    table: tables.TableOption = None,
    target: tables.TargetOption = None,
    group_column: tables.GroupColumnOption = None,
    split_column: tables.SplitColumnOption = None,
    task: tables.TaskOption = None,
    include_columns: tables.IncludeOption = None,
    exclude_columns: tables.ExcludeOption = None,
    text_columns: tables.TextOption = None,
    decimal: tables.DecimalOption = None,
    date_format: tables.DateFormatOption = None,
    json: JsonFlag = False,
) -> None:
    """Create a dataset from a table, or from videos, frames or features and their labels."""
    check_name(name, "dataset")
    if any(context.params[key] for key in tables.TABLE_OPTIONS):
        tables.ingest_table_file(context, json)
        return
    directories: dict[Literal["videos", "frames", "features"], Path | None] = {
        "videos": videos,
        "frames": frames,
        "features": features,
    }
    sources = [(kind, directory) for kind, directory in directories.items() if directory]
    if len(sources) + bool(source_dataset) != 1:
        raise UserError("Give exactly one of --videos, --frames, --features, --from and --table.")
    if features and encoder:
        raise UserError("--features are stored as they are. Omit --encoder.")
    if size and encoder != "pixels":
        raise UserError("--size needs --encoder pixels; other encoders have a fixed size.")
    if consecutive and not frames:
        raise UserError("--consecutive describes image names, so it needs --frames.")
    label_options = (label_column, label_unit, label_header, gaps, overlaps)
    if (classes or any(label_options)) and not phases:
        raise UserError("--classes, --gaps, --overlaps and the --label options need --phases.")
    if source_dataset and (phases or tools or split or groups or fps or source_fps):
        raise UserError(
            "--from keeps the dataset's labels, split and rate. Omit --phases, --tools, --split, --groups and rates."
        )

    from searchlab.store import Store
    from searchlab.video.ingest import (
        IngestOptions,
        LabelOptions,
        build_dataset,
        create_encoder,
        plan_dataset,
        plan_files,
    )

    if source_dataset:
        plan = plan_dataset(Store().open(source_dataset), create_encoder(encoder, size))
    else:
        labels = LabelOptions(*label_options)
        options = IngestOptions(
            *sources[0], phases, tools, split, classes, fps, source_fps, consecutive, seed, groups, labels
        )
        print_message(f"Checking {options.directory}")
        plan = plan_files(options, None if features else create_encoder(encoder, size), print_message)
    try:
        with _show_progress(len(plan.videos)) as progress:
            dataset = build_dataset(name, plan, progress, address)
    except KeyboardInterrupt:
        print_message("Interrupted. Run the same command to resume." if plan.encoder else "Interrupted.")
        raise
    show_dataset(dataset, json, each_video=False)


@contextmanager
def _show_progress(video_count: int) -> Iterator["ProgressReporter"]:
    """Print a line per video on stderr, and a progress bar if it is a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    from searchlab.video.ingest import ProgressReporter

    console = get_console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("frames"), TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2)
    task_id = bar.add_task("", total=None)

    class ConsoleReporter(ProgressReporter):
        def report_message(self, message: str) -> None:
            console.print(message)

        def report_start(self, total_rows: int, completed_rows: int) -> None:
            console.print(f"Reading {total_rows - completed_rows:,} of {total_rows:,} frames in {video_count} videos")
            bar.reset(task_id, total=total_rows, completed=completed_rows)

        def report_rows(self, row_count: int) -> None:
            bar.advance(task_id, row_count)

        def report_video_done(self, name: str) -> None:
            console.print(f"{name} done ({bar.tasks[0].percentage:.0f}%)")

    with bar:
        yield ConsoleReporter()
