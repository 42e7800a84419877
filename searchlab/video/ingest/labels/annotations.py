"""The one representation of a video's labels, whatever the layout of their file: intervals on a time base."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from searchlab.video.ingest.tables.cells import Unit
from searchlab.video.ingest.tables.reader import Table
from searchlab.video.ingest.timeline import MAX_STEP_RATIO, estimate_spacing

# A file of so few rows, which are this far apart, lists starts even if it repeats labels.
MAX_START_ROWS = 50
MAX_SAMPLE_STEPS = {"frames": 250, "seconds": 10, "ms": 10_000, "minutes": 0}


@dataclass(frozen=True)
class LabelOptions:
    """The options that decide how an ambiguous file is read. `prefix` is that of their names on the command line."""

    column: str | None = None
    unit: Unit | None = None
    header: str | None = None
    gaps: Literal["hold", "unlabelled"] | None = None
    overlaps: Literal["later", "earlier"] | None = None
    prefix: str = "--label"


@dataclass(frozen=True, eq=False)
class Annotations:
    """`values[i]` applies from `starts[i]` to `ends[i]`, and comes from the line `table.line_numbers[i]`."""

    table: Table  # for messages: it has no cells, and only the titles of the columns in use
    options: LabelOptions
    layout: Literal["rows", "samples", "starts", "intervals"]
    """`rows` have no positions, `samples` hold for one step, and `starts` hold until the next or the video's end."""
    units: tuple[Unit, ...]  # those that the file allows; alignment selects the one that fits the video
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray  # for phases, an index into `names`, where "" is no label; for tools, a flag for each name
    names: Sequence[str]
    may_start_with_header: bool = False
    has_exclusive_ends: bool = False
    probability_titles: Sequence[str] = ()  # the titles after the phase column: in a prediction, the model's classes

    @cached_property
    def used_names(self) -> list[str]:
        return [self.names[code] for code in np.flatnonzero(np.bincount(self.values)) if self.names[code]]

    @property
    def is_one_based(self) -> bool:
        """True for frames 1, 2, 3 and 1, 26, 51, but not for 1, 25, 50."""
        is_regular = self.layout != "samples" or len(np.unique(np.diff(self.starts[:3]))) < 2
        return bool(self.units[0] == "frames" and self.starts[0] == 1 and is_regular)

    def select_rows(self, rows: np.ndarray) -> Self:
        table = replace(self.table, line_numbers=self.table.line_numbers[rows])
        return replace(self, table=table, starts=self.starts[rows], ends=self.ends[rows], values=self.values[rows])


def build_intervals(annotations: Annotations) -> Annotations:
    """Sort one video's rows and, if they have no ends, decide whether they are samples or starts."""
    if annotations.layout == "intervals":
        return annotations.select_rows(np.lexsort((-annotations.ends, annotations.starts)))
    if annotations.layout == "rows":
        rows = np.arange(len(annotations.values))
        return replace(annotations, starts=rows, ends=rows + 1)
    steps = np.diff(annotations.starts)
    if (steps <= 0).any():
        annotations = _sort_samples(annotations)
        steps = np.diff(annotations.starts)
    starts = annotations.starts
    next_starts = np.append(starts[1:], np.inf)
    step = steps[0] if steps.size and steps.min() == steps.max() else estimate_spacing(starts)
    is_regular = 2 * np.count_nonzero(np.abs(steps[:1000] - step) <= 1 + 0.02 * step) > len(steps[:1000])
    is_changed = _find_changes(annotations.values)
    if is_changed[:-1].any():
        is_changed = is_changed[:-1]  # A last row may repeat its label to mark the end.
    has_starts = not is_regular and 2 * np.count_nonzero(is_changed) > len(is_changed)
    if annotations.values.ndim == 1:  # Tools change too often for these tests.
        has_starts |= is_changed.all() and step != 1
        has_starts |= len(starts) <= MAX_START_ROWS and step > MAX_SAMPLE_STEPS[annotations.units[0]]
    if has_starts or not steps.size or annotations.options.gaps == "hold":
        return replace(annotations, layout="starts", ends=next_starts)
    gaps = np.flatnonzero(steps > MAX_STEP_RATIO * step)
    if gaps.size and not is_regular and not annotations.options.gaps:
        message = "this label may hold until the next row (--gaps hold), or only for one step (--gaps unlabelled)."
        raise annotations.table.create_error(gaps[0], message)
    next_starts[gaps] = starts[gaps] + step
    next_starts[-1] = starts[-1] + step
    return replace(annotations, ends=next_starts)


def _sort_samples(annotations: Annotations) -> Annotations:
    """Sort by position and drop repeated rows."""
    annotations = annotations.select_rows(np.argsort(annotations.starts, kind="stable"))
    is_repeat = np.diff(annotations.starts) == 0
    conflicts = np.flatnonzero(is_repeat & _find_changes(annotations.values))
    if conflicts.size:
        message = f"line {annotations.table.line_numbers[conflicts[0]]} gives the same frame another label."
        raise annotations.table.create_error(conflicts[0] + 1, f"{message} Keep one of them.")
    return annotations.select_rows(np.append(True, ~is_repeat))


def _find_changes(values: np.ndarray) -> np.ndarray:
    """Return whether each value but the last differs from the next."""
    return (values[1:] != values[:-1]).any(axis=tuple(range(1, values.ndim)))
