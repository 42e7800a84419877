"""Map labels to a timeline's rows: by frame index or time, and by row order only if the file has neither."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from searchlab.errors import UserError
from searchlab.formatting import format_count
from searchlab.video.data import UNLABELLED
from searchlab.video.ingest.labels.annotations import Annotations
from searchlab.video.ingest.names import format_names
from searchlab.video.ingest.tables.cells import Unit
from searchlab.video.ingest.timeline import Timeline, estimate_spacing

END_TOLERANCE_ROWS = 5
END_TOLERANCE_SECONDS = 2
MAX_END_TOLERANCE_FRACTION = 0.1
MIN_LABELLED_SPAN = 0.05  # Of the video. Seconds that are read as frames at 25 fps span 0.04.
ROUNDING_TOLERANCE = 1e-3  # Files give times to the millisecond.
SCALES = {"frames": 1, "seconds": 1, "ms": 0.001, "minutes": 60}  # to frames or seconds


class AlignedLabels(NamedTuple):
    values: np.ndarray
    """One per row, except for a few unlabelled rows at the end."""
    annotations: Annotations
    unit: Unit


def align_labels(annotations: Annotations, timeline: Timeline, source_name: str, hint: str) -> AlignedLabels:
    """Align in the one unit of `annotations.units` in which the labels fit `timeline`."""
    table = annotations.table
    unit_option = f"{annotations.options.prefix}-unit"
    if annotations.may_start_with_header and len(annotations.values) - 1 in (len(timeline), timeline.source_length):
        message = f"this may be labels, or the column numbers that pandas writes, as {source_name} has one row less."
        raise table.create_error(0, f"{message} Delete it, or add a header such as Phase or Frame,Phase above it.")
    units = [unit for unit in annotations.units if unit == "frames" or timeline.seconds is not None]
    if not units:
        raise UserError(f"{table.path} gives times, and the rate of {source_name} is unknown. Give --source-fps.")
    results = {unit: _find_label_indices(annotations, timeline, unit) for unit in units}
    fits = {unit: result for unit, result in results.items() if not isinstance(result, str)}
    if not fits:
        last = annotations.ends.max() if annotations.layout == "intervals" else annotations.starts[-1]
        extent = f"labels from {annotations.starts[0]:.10g} to {last:.10g}, read as {units[0]} (see {unit_option})"
        if annotations.layout == "rows":
            extent = f"{len(annotations.values):,} labels and no frame column"
        raise UserError(
            f"{table.path} does not match {source_name}: {results[units[0]]}. It has {extent}, against "
            f"{len(timeline):,} rows from frame {timeline.frames[0]} to {timeline.frames[-1]}. {hint}"
        )
    unit, indices = next(iter(fits.items()))
    if not all(np.array_equal(indices, other) for other in fits.values()) and timeline.source_fps != 1:
        raise UserError(f"{table.path} fits {source_name} in {' and in '.join(fits)}. Select one with {unit_option}.")
    if annotations.layout == "intervals" and not annotations.options.overlaps:
        _check_overlaps(annotations, (timeline.source_fps or 1) if unit == "frames" else 1 / SCALES[unit])
    values = annotations.values[indices]
    if values.ndim == 1:
        values[indices < 0] = UNLABELLED
    elif indices.min() < 0:
        raise UserError(f"{table.path} has no row for frame {timeline.frames[indices.argmin()]}. Tools need every row.")
    return AlignedLabels(values, annotations, unit)


def infer_timeline(annotations: Annotations, timeline: Timeline) -> Timeline | None:
    """Return `timeline` with the frame indices of labels that match its rows one to one, or None if they do not."""
    if annotations.units[0] != "frames" or annotations.layout in ("rows", "intervals"):
        return None
    frames = annotations.starts.astype(np.int64)
    if abs(len(frames) - len(timeline)) > (compute_tolerance_rows(timeline) if annotations.layout == "samples" else 0):
        return None
    if len(frames) != len(timeline):
        step = estimate_spacing(annotations.starts)
        if np.ptp(np.diff(frames, prepend=frames[0] - step)) > 1 or frames[0] > 1:
            return None  # Rows are missing at unknown positions.
        frames = np.append(frames, frames[-1] + np.rint(step * np.arange(1, len(timeline) + 1)).astype(np.int64))
    frames = frames[: len(timeline)] - annotations.is_one_based
    return replace(Timeline.from_frames(frames, timeline.source_fps), has_explicit_frames=False)


def describe_labels(title: str, videos: Sequence[AlignedLabels]) -> str:
    """Return the columns, layout, unit, classes and coverage of the labels."""
    readings: Counter[str] = Counter()
    for _, annotations, unit in videos:
        layout = "one label per row" if annotations.layout == "rows" else f"{annotations.layout} in {unit}"
        readings[f"columns {', '.join(annotations.table.titles) or 'of flags'}; {layout}"] += 1
    lines = [f"{title} of {format_count(count, 'video')}: {reading}" for reading, count in readings.items()]
    row_count = sum(len(video.values) for video in videos)
    unlabelled_count = sum(np.count_nonzero(video.values < 0) for video in videos)
    coverage = f"{row_count - unlabelled_count:,} of {row_count:,} frames; {unlabelled_count:,} unlabelled"
    return "\n".join([*lines, f"  classes: {format_names(videos[0].annotations.names, 30)}", f"  coverage: {coverage}"])


def compute_tolerance_rows(timeline: Timeline) -> int:
    row_count = max(END_TOLERANCE_ROWS, END_TOLERANCE_SECONDS * (timeline.fps or 0))
    return int(max(1, min(row_count, MAX_END_TOLERANCE_FRACTION * len(timeline))))


def compute_interval_ends(annotations: Annotations, unit: Unit) -> np.ndarray:
    """Return exclusive ends, in frames or seconds. Stated ends are inclusive, unless one reaches the next start."""
    starts = annotations.starts * SCALES[unit]
    ends = annotations.ends * SCALES[unit]
    next_starts = np.append(starts, np.inf)[np.searchsorted(starts, ends)]
    if not annotations.has_exclusive_ends and (ends[:-1] < starts[1:]).all():
        is_integral = SCALES[unit] == 1 and not (np.append(starts, ends) % 1).any()
        ends = ends + (1 if is_integral else 2 * ROUNDING_TOLERANCE)
    if annotations.options.gaps == "hold":
        return np.where(np.isfinite(next_starts), np.maximum(ends, next_starts), ends)
    # A gap of under a second between two times is the imprecision of an annotation tool.
    return np.where((ends < next_starts) & (next_starts - ends < 1 - ROUNDING_TOLERANCE), next_starts, ends)


def _find_label_indices(annotations: Annotations, timeline: Timeline, unit: Unit) -> np.ndarray | str:
    """Return each row's index into `annotations.values` (-1 for none), or the reason why the labels do not fit."""
    positions = timeline.frames if unit == "frames" or timeline.seconds is None else timeline.seconds
    if annotations.layout == "rows":  # One label per source image, per row or per frame: the closest count decides.
        candidates = {timeline.frames[-1] + 1: positions, len(timeline): np.arange(len(timeline))}
        candidates[timeline.source_length] = timeline.source_indices
        positions = candidates[min(candidates, key=lambda count: abs(count - len(annotations.values)))]
    tolerance_rows = compute_tolerance_rows(timeline)
    tolerance = tolerance_rows * estimate_spacing(positions) + 2 * ROUNDING_TOLERANCE
    if unit == "frames" and annotations.is_one_based and not timeline.has_explicit_frames and timeline.frames[0] == 0:
        positions = positions + 1
    if len(positions) == 1 and unit == "frames" and timeline.source_fps and timeline.fps:
        tolerance = timeline.source_fps / timeline.fps  # A single row has no spacing to estimate.
    positions = (positions + ROUNDING_TOLERANCE) / SCALES[unit]
    tolerance /= SCALES[unit]
    starts = annotations.starts
    if annotations.layout == "intervals":
        ends = compute_interval_ends(annotations, unit) / SCALES[unit]
        last_label = ends.max() - 1 / SCALES[unit]
        indices = np.full(len(positions), -1)
        bounds = list(enumerate(np.searchsorted(positions, [starts, ends]).T))
        for index, (start, end) in reversed(bounds) if annotations.options.overlaps == "earlier" else bounds:
            indices[start:end] = index
    else:
        ends = annotations.ends
        last_label = starts[-1]
        indices = np.searchsorted(starts, positions, side="right") - 1
        indices[positions >= ends[indices]] = -1

    if last_label - positions[-1] > tolerance:
        return "the labels end too far after the last frame"
    if positions[0] - starts[0] > tolerance:
        return "the labels start too far before the first frame"
    if indices.max() < 0:
        return "no row has a label"
    gaps = annotations.options.gaps
    is_short = 0 < last_label < MIN_LABELLED_SPAN * positions[-1]
    if is_short and annotations.layout == "starts" and gaps != "hold":
        return "the last label would hold for over 95% of the video. If it does, give --gaps hold"
    row_count = int(np.searchsorted(positions, ends.max()))
    tail_count = len(positions) - row_count
    if tail_count <= tolerance_rows:
        return indices[:row_count]
    # Intervals that leave other rows unlabelled, as in JIGSAWS, may also end a little before the video.
    is_sparse = annotations.layout == "intervals" and indices[:row_count].min() < 0
    if gaps == "unlabelled" or (is_sparse and tail_count <= MAX_END_TOLERANCE_FRACTION * len(positions)):
        return indices
    reason = f"{tail_count:,} rows have no label, from frame {timeline.frames[row_count]} on"
    is_truth = annotations.options.prefix == "--label" and annotations.values.ndim == 1
    return f"{reason}. To keep them as unlabelled, give --gaps unlabelled" if is_truth else reason


def _check_overlaps(annotations: Annotations, tolerance: float) -> None:
    """Reject an overlap longer than `tolerance`, which is one second."""
    reached = np.maximum.accumulate(annotations.ends)
    rows = 1 + np.flatnonzero(np.minimum(reached[:-1], annotations.ends[1:]) - annotations.starts[1:] > tolerance)
    if rows.size:
        message = f"this interval overlaps one that ends at {reached[rows[0] - 1]:.10g}."
        raise annotations.table.create_error(rows[0], f"{message} Select by --overlaps later or --overlaps earlier.")
