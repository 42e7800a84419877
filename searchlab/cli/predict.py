"""`evaluate` and `predict`."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from searchlab.cli.ingest import SourceFpsOption, check_rate
from searchlab.cli.output import JsonFlag, build_table, get_console, print_json, print_message
from searchlab.cli.score import print_scores
from searchlab.cli.tables import DateFormatOption, DecimalOption
from searchlab.formatting import format_labels, format_number

if TYPE_CHECKING:
    from searchlab.registry.evaluation_log import EvaluationRecord, SeedScores

ModelArgument = Annotated[str, typer.Argument(help="NAME (its champion), NAME@alias or NAME/version.")]
PROGRESS_INTERVAL_SECONDS = 5.0


def evaluate_model(
    model: ModelArgument,
    data: Annotated[str | None, typer.Option(help="A dataset to test on.", show_default="the model's own")] = None,
    protocol: Annotated[
        Literal["strict", "relaxed", "legacy"], typer.Option(help="For the tables by phase and by video.")
    ] = "strict",
    as_json: JsonFlag = False,
) -> None:
    """Score a model on the test split, and record the evaluation."""
    from searchlab.registry.evaluate import evaluate as evaluate_model

    with redirect_stdout(sys.stderr):  # a user's code may print
        evaluation = evaluate_model(model, data=data, note=print_message)
    record = evaluation.record
    scores = record.scores
    evaluation_count = len(evaluation.earlier) + 1
    if as_json:
        subject = {key: getattr(record, key) for key in ("model", "data", "fingerprint", "labels")}
        earlier = [{"time": other.time, "model": other.model, "data": other.data} for other in evaluation.earlier]
        seeds = record.seeds and asdict(record.seeds)
        print_json(subject | {"looks": evaluation_count, "earlier_looks": earlier, "seeds": seeds} | scores)
        return
    console = get_console()
    console.print(f"{record.model} on the test split of {record.data}{format_labels(record.labels)}\n", style="bold")
    if "strict" in scores:
        print_scores(scores, protocol if protocol in scores else "strict")
        if "relaxed" not in scores:
            console.print("The relaxed and legacy protocols need Cholec80's or M2CAI16's phases, and a frame rate.")
    elif "baseline" in scores:
        baseline = scores["baseline"]
        rows = [[name, *map(format_number, (value, baseline.get(name)))] for name, value in scores["metrics"].items()]
        console.print(build_table(["metric", f"over {scores['rows']:,} rows", "constant baseline"], rows))
    else:
        rows = [[name, format_number(value)] for name, value in scores["metrics"].items()]
        console.print(build_table(["metric", f"over {scores['videos']} videos"], rows))
    if record.seeds:
        _print_seed_scores(record, record.seeds)
    unit = "rows" if record.task == "table" else "videos"
    console.print(f"\nThis is evaluation {evaluation_count} on these test {unit}.", style="bold")
    for other in evaluation.earlier:
        console.print(f"  {datetime.fromtimestamp(other.time):%Y-%m-%d %H:%M}  {other.model}  {other.headline}")
    if any(other.model != record.model for other in evaluation.earlier):
        console.print("Selecting a model by these scores makes its score optimistic. Report the count with the score.")


def _print_seed_scores(record: "EvaluationRecord", seeds: "SeedScores") -> None:
    from searchlab.registry.seed_scores import list_summary_scores

    scale = record.scale
    own_scores = {name: value / scale for name, value in list_summary_scores(record.scores).items()}
    rows = [
        [name, format_number(own_scores.get(name)), f"{score.mean / scale:.4g} ± {score.std / scale:.2g}"]
        for name, score in seeds.scores.items()
    ]
    console = get_console()
    console.print(f"\nIts configuration on {len(seeds.seeds)} confirmed seeds. A seed's score is that of {seeds.unit}.")
    console.print(build_table(["metric", record.model, "seeds: mean ± standard deviation"], rows))
    if seeds.failed_count:
        console.print(f"This omits the seeds that diverged or failed: {seeds.failed_count}.")


def write_predictions(
    model: ModelArgument,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A video, a directory of frames, a features file or a table.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    stream: Annotated[bool, typer.Option("--stream", help="Take one frame at a time, as in a live feed.")] = False,
    fps: Annotated[
        float | None, typer.Option(help="Rows a second.", show_default="the model's", callback=check_rate)
    ] = None,
    source_fps: SourceFpsOption = None,
    consecutive: Annotated[
        bool, typer.Option("--consecutive", help="Image names count 1, 2, 3 at --fps, and are not frame indices.")
    ] = False,
    decimal: DecimalOption = None,
    date_format: DateFormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict each frame of a video, or each row of a table."""
    from searchlab.registry.predict import predict as predict_file

    video_options = {"fps": fps, "source_fps": source_fps, "consecutive": consecutive}
    table_options = {"decimal": decimal, "date_format": date_format}
    with redirect_stdout(sys.stderr):  # a user's code may print
        result = predict_file(
            model,
            source,
            out,
            stream=stream,
            progress=_create_progress_printer(),
            note=print_message,
            **{key: value for key, value in (video_options | table_options).items() if value},
        )
    labels = result.model.manifest.labels
    unit = "rows" if result.model.manifest.task == "table" else "frames"
    if as_json:
        print_json({"model": str(result.model), "labels": labels, unit: result.frames, "out": str(result.out)})
    else:
        get_console().print(f"{result.model}{format_labels(labels)}: {result.frames:,} {unit}, in {result.out}")


def _create_progress_printer() -> Callable[[int], None]:
    """The first interval starts with the first batch, after the model has loaded."""
    interval_start = None

    def print_progress(row_count: int) -> None:
        nonlocal interval_start
        now = time.monotonic()
        if interval_start is None:
            interval_start = now
        elif now - interval_start >= PROGRESS_INTERVAL_SECONDS:
            interval_start = now
            print_message(f"{row_count:,} rows read")

    return print_progress
