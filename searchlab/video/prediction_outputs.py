"""The CSV file of a video's predictions: `Frame`, `Phase` for a phase model, and a probability for each class."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from searchlab.errors import UserError
from searchlab.formatting import escape_spreadsheet_cell
from searchlab.tasks import Batches
from searchlab.video.ingest.images import spool_batches
from searchlab.video.ingest.names import FEATURE_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from searchlab.video.model import Model, ModelSpec


def check_output_path(path: Path) -> None:
    has_input_suffix = path.suffix.lower() in FEATURE_SUFFIXES | VIDEO_SUFFIXES | IMAGE_SUFFIXES
    if has_input_suffix or (path.exists() and not path.is_file()):
        raise UserError(f"Predictions are CSV, and {path} is not a CSV file. Set --out to a file such as video01.csv.")
    if path.exists() and not _is_prediction_file(path):
        raise UserError(f"{path} exists and is not an earlier prediction. Remove it, or set --out to another file.")


def write_predictions(model: Model, batches: Batches, file: TextIO, *, stream: bool) -> int:
    class_names = [escape_spreadsheet_cell(name) for name in model.classes]
    has_phase_column = model.task == "phase"
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["Frame", "Phase", *class_names] if has_phase_column else ["Frame", *class_names])
    row_count = 0
    for frames, probabilities in _predict_frames(model, batches) if stream else _predict_video(model, batches):
        invalid_frames = frames[~np.isfinite(probabilities).all(axis=1)]
        if len(invalid_frames):
            raise UserError(
                f"The model returns NaN at frame {invalid_frames[0]}. "
                "Check that the inputs have the scale of the training data."
            )
        rows = zip(frames.tolist(), probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True)
        for frame, class_index, values in rows:
            cells = [frame, class_names[class_index]] if has_phase_column else [frame]
            writer.writerow(cells + [f"{value:.9g}" for value in values])
        row_count += len(frames)
    return row_count


def _predict_frames(model: Model, batches: Batches) -> Batches:
    """Each batch must have one row."""
    stream = ModelSpec.from_model(model).start_stream()
    for frames, rows in batches:
        yield frames, stream.push(rows[0])[None]


def _predict_video(model: Model, batches: Batches) -> Batches:
    frame_batches = []

    def iterate_rows() -> Iterator[np.ndarray]:
        for frames, rows in batches:
            frame_batches.append(frames)
            yield rows

    probabilities = model.predict(spool_batches(iterate_rows()))
    yield np.concatenate(frame_batches), probabilities


def _is_prediction_file(path: Path) -> bool:
    """An annotation file can have the same header, but has no probabilities strictly between 0 and 1."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.reader(file)
        try:
            match next(rows, None):
                case None:
                    return True
                case ["Frame", "Tool"]:
                    return any(_has_fraction([value]) for _, value in rows)
                case ["Frame", "Phase", *classes]:
                    return any(phase in classes and _has_fraction(values) for _, phase, *values in rows)
        except (ValueError, csv.Error):
            pass
    return False


def _has_fraction(cells: list[str]) -> bool:
    return any(0 < float(cell) < 1 for cell in cells)
