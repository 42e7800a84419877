"""A file of precomputed features as a source of rows, stored as frames x features or transposed."""

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from searchlab.errors import UserError
from searchlab.video.ingest.feature_formats import NumpyReader, ParquetReader
from searchlab.video.ingest.images import spool_batches
from searchlab.video.ingest.timeline import Timeline

_BATCH_ROWS = 256


class FeatureFile:
    """`shape` is the stored shape. Call `set_orientation`, which creates `timeline`, before reading rows."""

    timeline: Timeline

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_parquet = path.suffix.lower() in (".parquet", ".pq")
        self._is_transposed = False
        with _convert_read_errors(path):
            self._reader = ParquetReader(path) if self.is_parquet else NumpyReader(path)
        self.shape = self._reader.shape
        self.frames = self._reader.frames
        self.ignored_titles = self._reader.ignored_titles
        if 0 in self.shape:
            raise UserError(f"{path} is empty: its shape is {self.shape}.")

    def list_widths(self) -> set[int]:
        """Return the feature counts that this file could have."""
        if self.is_parquet:
            return {self.shape[1]}
        if self.frames is None:
            return set(self.shape)
        if len(self.frames) not in self.shape:
            raise UserError(f"{self.path} has {len(self.frames)} frame numbers for features of shape {self.shape}.")
        return {self.shape[1] if self.shape[0] == len(self.frames) else self.shape[0]}

    def set_orientation(self, is_transposed: bool, fps: float | None, source_fps: float | None) -> None:
        self._is_transposed = is_transposed
        if self.frames is None:
            self.timeline = Timeline.from_row_count(self.shape[1 if is_transposed else 0], fps, source_fps)
            return
        frames = np.sort(self.frames)
        repeated_frames = frames[1:][np.diff(frames) == 0]
        if repeated_frames.size:
            raise UserError(f"{self.path} has frame {repeated_frames[0]} twice. Keep one video per file.")
        self.timeline = Timeline.from_frames(frames, source_fps).sample_frames(fps, self.path)

    def list_files(self) -> list[Path]:
        return [self.path]

    def compute_digest(self) -> str:
        digest = hashlib.sha256()
        for rows in self.iter_batches((0, 0), _BATCH_ROWS):
            digest.update(rows.data)
        return digest.hexdigest()

    def read_all_rows(self) -> np.ndarray:
        """Return the timeline's rows, without a copy if the file already stores them as contiguous float32."""
        batches = self.iter_batches((0, 0), _BATCH_ROWS)
        if isinstance(self._reader, NumpyReader) and not self._reader.archive_member and not self._is_transposed:
            matrix = self._map_matrix()
            if matrix.dtype == np.float32 and matrix.flags.c_contiguous:
                return matrix[: sum(map(len, batches))]  # Consuming the batches validates them.
        return spool_batches(batches)

    def iter_batches(self, size: tuple[int, int], batch_size: int) -> Iterator[np.ndarray]:
        rows = self.timeline.source_indices
        if self.frames is not None:
            rows = np.argsort(self.frames, kind="stable")[rows]
        matrix = self._map_matrix()
        for start in range(0, len(rows), batch_size):
            with np.errstate(over="ignore"):
                batch = np.ascontiguousarray(matrix[rows[start : start + batch_size]], np.float32)
            if not np.isfinite(batch).all():
                offset, column = np.argwhere(~np.isfinite(batch))[0]
                row = rows[start + offset]
                raise UserError(
                    f"{self.path} has a non-finite feature: {matrix[row, column]} in row {row}, column {column}. "
                    "Every value must be a finite float32; extract this video's features again."
                )
            yield batch

    def _map_matrix(self) -> np.ndarray:
        with _convert_read_errors(self.path):
            matrix = self._reader.map_matrix()
        return matrix.T if self._is_transposed else matrix


def orient_files(
    files: Sequence[FeatureFile], fps: float | None, source_fps: float | None, matches_labels: Callable[[], bool]
) -> None:
    """Take as the width the axis length that all `files` share. If they share both, `matches_labels()` decides."""
    widths = files[0].list_widths()
    for file in files:
        if not widths & file.list_widths():
            raise UserError(
                f"{file.path} has shape {file.shape}, but the files before it have "
                f"{' or '.join(map(str, sorted(widths)))} features per frame. Every video needs the same width."
            )
        widths &= file.list_widths()
    candidates = sorted(widths, key=lambda width: width != files[0].shape[1])
    # The stored orientation is first, and also last so that a mismatch is reported for the files as stored.
    for width in [*candidates, candidates[0]]:
        orientations = {file.shape[1] != width for file in files if file.shape[0] != file.shape[1]}
        for file in files:
            is_square = file.shape[0] == file.shape[1] and not file.is_parquet
            if is_square and len(orientations) > 1:
                raise UserError(
                    f"{file.path} is square and the other files differ in orientation. Save all as frames x features."
                )
            file.set_orientation(any(orientations) if is_square else file.shape[1] != width, fps, source_fps)
        if len(widths) == 1 or matches_labels():
            return


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error, pa.ArrowException) as error:
        raise UserError(f"Cannot read features from {path}: {error}") from error
