"""Select the frames of a source that become a dataset's rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from searchlab.errors import UserError

RATE_TOLERANCE = 0.01  # Relative, so that 29.97 and 30 fps are the same rate.
MAX_STEP_RATIO = 1.5  # A step longer than this many typical steps is a gap.


@dataclass(frozen=True, eq=False)
class Timeline:
    frames: np.ndarray
    """Each row's frame index, to which labels are aligned."""
    source_indices: np.ndarray
    """Each row's index among the frames that the source stores."""
    source_length: int
    """The number of frames that the source stores."""
    seconds: np.ndarray | None = None
    source_fps: float | None = None
    fps: float | None = None
    has_explicit_frames: bool = True
    """Whether the source states `frames`. If not, they are counted from 0."""

    @classmethod
    def from_frames(cls, frames: np.ndarray, source_fps: float | None) -> Self:
        """Select every frame of a source that states its frame indices."""
        if source_fps is None:
            return cls(frames, np.arange(len(frames)), len(frames))
        fps = source_fps / estimate_spacing(frames)
        return cls(frames, np.arange(len(frames)), len(frames), frames / source_fps, source_fps, fps)

    @classmethod
    def from_row_count(cls, row_count: int, fps: float | None, source_fps: float | None) -> Self:
        """Select every row of a source that has `fps` rows per second and no frame indices."""
        if fps and source_fps and fps > source_fps:
            raise UserError(f"--fps {fps:g} exceeds --source-fps {source_fps:g}, the rate the rows were sampled from.")
        indices = np.arange(row_count)
        frames = np.rint(indices * (source_fps / fps)).astype(np.int64) if fps and source_fps else indices
        rate = fps or source_fps
        seconds = indices / rate if rate else None
        return cls(frames, indices, row_count, seconds, source_fps, rate, has_explicit_frames=False)

    def __len__(self) -> int:
        return len(self.frames)

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        seconds = None if self.seconds is None else self.seconds[rows]
        return replace(self, frames=self.frames[rows], source_indices=self.source_indices[rows], seconds=seconds)

    def sample_frames(self, fps: float | None, path: Path) -> Self:
        """Select the frame nearest to each multiple of 1 / `fps` seconds. `path` names the source in errors."""
        if fps is None:
            return self
        if self.seconds is None or self.fps is None:
            raise UserError(f"--fps needs --source-fps, the rate that the frame numbers in {path} count in.")
        if fps > self.fps * (1 + RATE_TOLERANCE) and len(self) > 1:
            raise UserError(f"{path} has {self.fps:g} frames per second, so it cannot give --fps {fps:g}.")
        if fps >= self.fps:
            return self
        ticks = np.floor(self.seconds * fps + 0.5)
        order = np.lexsort((np.abs(self.seconds - ticks / fps).round(9), ticks))
        rows = order[np.diff(ticks[order], prepend=-np.inf) > 0]
        if len(rows) > 1 and ticks[-1] / fps > self.seconds[-1] + 0.5 / self.fps:
            rows = rows[:-1]  # The source ends before the last tick.
        return replace(self.select_rows(rows), fps=fps)


def estimate_spacing(values: np.ndarray) -> float:
    """Return the mean step between ascending `values`, ignoring gaps. Steps of 7, 8, 7, 8 give 7.5."""
    if len(values) < 2:
        return 1.0
    steps = np.diff(values)
    return float(steps[steps <= MAX_STEP_RATIO * np.quantile(steps, 0.5, method="lower")].mean())
