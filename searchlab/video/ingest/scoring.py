"""Pair files of true and predicted phases, align them row by row and score them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from searchlab.errors import UserError
from searchlab.metrics.phases import score_document
from searchlab.metrics.surgical import is_surgical
from searchlab.video.data import UNLABELLED
from searchlab.video.ingest.labels import alignment
from searchlab.video.ingest.labels.alignment import SCALES, AlignedLabels, align_labels
from searchlab.video.ingest.labels.annotations import Annotations, LabelOptions
from searchlab.video.ingest.labels.classes import encode_phases, infer_scored_classes, parse_classes
from searchlab.video.ingest.labels.files import LabelSource
from searchlab.video.ingest.names import format_names, make_natural_key, pair_names
from searchlab.video.ingest.timeline import Timeline, estimate_spacing

MAX_ROWS = 20_000_000
MIN_OPERATION_SECONDS = 300
MIN_OPERATION_PHASES = 5


def score_files(
    truth: Path,
    pred: Path,
    source_fps: float | None = None,
    classes: str | None = None,
    log: Callable[[str], None] = lambda _: None,
    truth_options: LabelOptions | None = None,
    pred_options: LabelOptions | None = None,
) -> dict[str, Any]:
    """Return the score document of every prediction. `truth` and `pred` are each a file or a directory."""
    truth_source = LabelSource(truth, "phase", truth_options or LabelOptions())
    pred_source = LabelSource(pred, "pred", replace(pred_options or LabelOptions(), gaps="unlabelled", prefix="--pred"))
    is_single_truth = pred.is_dir() and not truth.is_dir() and len(truth_source.video_names) == 1
    videos = sorted((truth_source if is_single_truth else pred_source).video_names, key=make_natural_key)
    if not videos:
        raise UserError(f"{pred} has no predictions (.txt, .csv, .tsv or .json).")
    truths = truth_source.read_videos(videos)
    predictions = pred_source.read_videos(videos)
    scored = pair_names(videos, truth_source.video_names).values()
    unscored = [name for name in truth_source.video_names if name not in scored]
    if scored and unscored:
        counts = f"{len(unscored)} of {len(truth_source.video_names)}"
        log(f"{counts} videos have no prediction and are not scored: {format_names(unscored)}.")
    names, numbers = parse_classes(classes) if classes else (infer_scored_classes(truths, predictions), [])
    pairs = []
    rates = []
    for files in zip(encode_phases(truths, names, numbers), encode_phases(predictions, names, numbers), strict=True):
        is_same_column = files[0].table.titles == files[1].table.titles
        if pred.is_dir() and is_same_column and files[0].table.path.samefile(files[1].table.path):
            raise UserError(f"{files[0].table.path} would be scored against itself. End a prediction's name in _pred.")
        timeline = _build_timeline(*files, source_fps)
        pairs.append(_align_pair(*files, timeline, log))
        rates.append(timeline.fps or 0)
        if source_fps and is_surgical(names):
            _check_duration(*pairs[-1], rates[-1], log)
    true_labels, predicted_labels = zip(*pairs, strict=True)
    log(alignment.describe_labels("Truth", true_labels))
    if source_fps and not is_surgical(names):
        log("Only strict is given. For relaxed and legacy, declare numbered phases with --classes cholec80 or m2cai16.")
    elif not source_fps and is_surgical(names):
        log("Add --source-fps for the relaxed and legacy protocols: 25 for Cholec80's and M2CAI16's frame indices.")
    true_rows = [labels.values for labels in true_labels]
    predicted_rows = [labels.values for labels in predicted_labels]
    return score_document(videos, true_rows, predicted_rows, names, rates if source_fps else None)


def _align_pair(
    truth: Annotations, prediction: Annotations, timeline: Timeline, log: Callable[[str], None]
) -> tuple[AlignedLabels, AlignedLabels]:
    """Return the rows that both files have. Reject a prediction that omits a labelled row."""
    hint = "Check that both are of the same video."
    prediction = replace(prediction, options=replace(prediction.options, gaps=None))
    true_labels = align_labels(truth, timeline, str(prediction.table.path), hint)
    predicted_labels = align_labels(prediction, timeline, str(truth.table.path), hint)
    lengths = sorted([len(true_labels.values), len(predicted_labels.values)])
    start = min(int(np.argmax(predicted_labels.values != UNLABELLED)), alignment.compute_tolerance_rows(timeline))
    true_rows = true_labels.values[start : lengths[0]]
    predicted_rows = predicted_labels.values[start : lengths[0]]
    missing = start + np.flatnonzero((predicted_rows == UNLABELLED) & (true_rows != UNLABELLED))
    if missing.size:
        location = f"{missing.size:,} labelled rows, from frame {timeline.frames[missing[0]]} on"
        raise UserError(f"{prediction.table.path} has no prediction for {location}. Scores need every row.")
    if not (true_rows != UNLABELLED).any():
        raise UserError(f"{truth.table.path} labels no row of {prediction.table.path}.")
    dropped_count = lengths[1] - lengths[0] + np.count_nonzero(true_labels.values[:start] != UNLABELLED)
    if dropped_count:
        log(f"Dropped {dropped_count} rows at the ends of {truth.table.path}, which only one of the two files has.")
    return true_labels._replace(values=true_rows), predicted_labels._replace(values=predicted_rows)


def _check_duration(truth: AlignedLabels, prediction: AlignedLabels, fps: float, log: Callable[[str], None]) -> None:
    """Detect rows at 1 fps that are read as 25 fps, which would widen the relaxed tolerance from 10 s to 250 s."""
    seconds = len(truth.values) / fps
    if fps > 1 and seconds < MIN_OPERATION_SECONDS and len(np.unique(truth.values)) >= MIN_OPERATION_PHASES:
        message = (
            f"At {fps:g} rows per second, the whole operation in {truth.annotations.table.path} lasts {seconds:.0f} s. "
            "If there is one row per second, give --source-fps 1."
        )
        if truth.annotations.layout == prediction.annotations.layout == "rows":
            raise UserError(f"{message} Otherwise add a frame column.")
        log(message)


def _build_timeline(truth: Annotations, prediction: Annotations, source_fps: float | None) -> Timeline:
    """Return the rows of the sparser file or, if both have starts or intervals, every frame."""
    if prediction.layout == "starts" and len(prediction.values) == 1 and truth.layout != "starts":
        raise UserError(f"{prediction.table.path} has a single row, so it does not match {truth.table.path}.")
    sampled = [(file, _fill_gaps(file)) for file in (prediction, truth) if file.layout in ("rows", "samples")]
    if not sampled:
        frame_count = max(_count_frames(truth, source_fps), _count_frames(prediction, source_fps))
        if not frame_count:
            raise UserError(f"{truth.table.path} and its prediction have no end. Repeat the last label at the end.")
        return Timeline.from_row_count(frame_count, None, source_fps)
    # Of two files of similar length, prefer the one that has positions.
    reference, positions = min(sampled, key=lambda pair: len(pair[1]) * (1.2 if pair[0].layout == "rows" else 1))
    if reference.layout == "rows":
        timeline = Timeline.from_row_count(len(positions), None, source_fps)
        other = prediction if reference is truth else truth
        return (alignment.infer_timeline(other, timeline) if other.layout == "samples" else None) or timeline
    if reference.units[0] == "frames":
        return replace(Timeline.from_frames(np.rint(positions).astype(np.int64), source_fps), has_explicit_frames=False)
    seconds = positions * SCALES[reference.units[0]]
    indices = np.arange(len(seconds))
    frames = np.rint(seconds * source_fps).astype(np.int64) if source_fps else indices
    fps = 1 / estimate_spacing(seconds)
    return Timeline(frames, indices, len(seconds), seconds, source_fps, fps, has_explicit_frames=False)


def _fill_gaps(file: Annotations) -> np.ndarray:
    """Return the file's positions, counted from 0, with those that its step gives before and between its rows."""
    starts = file.starts - file.is_one_based
    step = file.ends[-1] - file.starts[-1]
    counts = np.where(file.ends[:-1] < file.starts[1:], np.rint(np.diff(starts) / step), 1)
    indices = np.cumsum(np.append(starts[0] // step, counts))
    _check_row_count(file, indices[-1])
    return np.interp(np.arange(indices[-1] + 1), np.append(0, indices), np.append(starts[0] % step, starts))


def _count_frames(file: Annotations, source_fps: float | None) -> int:
    """Return 0 for starts whose last row does not repeat its label to mark the end."""
    unit = file.units[0]
    rate = 1 if unit == "frames" else source_fps
    if not rate:
        raise UserError(f"{file.table.path} gives times. Give --source-fps, the rate to score at.")
    if file.layout == "intervals":
        end = (alignment.compute_interval_ends(file, unit).max() - file.is_one_based) * rate
    else:
        has_end = len(file.values) > 1 and file.values[-1] in (file.values[-2], UNLABELLED)
        end = (file.starts[-1] * SCALES[unit] - file.is_one_based) * rate + 1 if has_end else 0
    _check_row_count(file, end)
    return int(np.ceil(round(end, 6)))


def _check_row_count(file: Annotations, row_count: float) -> None:
    if not row_count <= MAX_ROWS:
        raise UserError(f"{file.table.path} spans more than {MAX_ROWS:,} rows, the limit for one video.")
