"""Read a matrix of features, and its frame indices if it has any, from a .npy, .npz or Parquet file."""

import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa

from searchlab.cells import normalize_text
from searchlab.errors import UserError
from searchlab.video.ingest.images import spool_batches
from searchlab.video.ingest.names import format_names, make_natural_key, parse_frame_number
from searchlab.video.ingest.tables.cells import get_title_role

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_FEATURE_TITLES = {"features", "feature", "feats", "feat", "embeddings", "embedding", "x"}
# Scalar columns that identify or label a row. Any other number is a feature, even `activity` or `offset`.
_METADATA_TITLE = re.compile(
    r"(video|vid|case|recording|patient|surgeon|subject|phase|label|class|row)(id|idx|index|no|number)?"
    r"|labels|target|split|fold|id|idx|index|unnamed0|indexlevel\d+"
)


class NumpyReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.frames: np.ndarray | None = None
        self.archive_member: str | None = None
        self.ignored_titles: list[str] = []
        if zipfile.is_zipfile(path):
            with np.load(path) as archive:
                frame_title = _find_frame_title(archive.files)
                if frame_title:
                    self.frames = _parse_frames(archive[frame_title], path)
            titles = _select_feature_titles([title for title in archive.files if not get_title_role(title)])
            if len(titles) != 1:
                raise UserError(f"{path} has the arrays {format_names(archive.files)}. Name one of them `features`.")
            self.archive_member = f"{titles[0]}.npy"
        with self._open_array() as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        self.shape = tuple(length for length in shape if length != 1) if len(shape) > 2 else shape
        if len(self.shape) != 2 or dtype.kind not in "fiub":
            raise UserError(f"{path} has {dtype} of shape {shape}. It needs numbers of shape frames x features.")

    def map_matrix(self) -> np.ndarray:
        if not self.archive_member:
            return np.asarray(np.lib.format.open_memmap(self.path, "r")).reshape(self.shape)
        with tempfile.NamedTemporaryFile() as extracted, self._open_array() as member:
            shutil.copyfileobj(member, extracted)  # A long video may not fit in memory.
            extracted.flush()
            return np.asarray(np.lib.format.open_memmap(extracted.name, "r")).reshape(self.shape)

    def _open_array(self) -> IO[bytes]:
        if not self.archive_member:
            return self.path.open("rb")
        with zipfile.ZipFile(self.path) as archive:
            return archive.open(self.archive_member)


class ParquetReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        file = self._open_file()
        frame_title = _find_frame_title(file.schema_arrow.names)
        self.frames = _parse_frames(file.read([frame_title])[0].to_numpy(), path) if frame_title else None
        fields = [field for field in file.schema_arrow if not _is_metadata_title(field.name)]
        vectors = [field.name for field in fields if _is_vector_type(field.type)]
        scalars = [field.name for field in fields if _is_scalar_type(field.type)]
        self._titles = _select_feature_titles(vectors) or sorted(scalars, key=make_natural_key)
        if not self._titles or (vectors and len(self._titles) > 1):
            raise UserError(f"{path} needs one list column named `features`, or a numeric column for each feature.")
        self.ignored_titles = list(set(file.schema_arrow.names) - {*self._titles, frame_title})
        first_batch = next(file.iter_batches(1, columns=self._titles), None)
        self.shape = (file.metadata.num_rows, 0 if first_batch is None else _convert_batch(first_batch).shape[1])

    def map_matrix(self) -> np.ndarray:
        batches = self._open_file().iter_batches(1024, columns=self._titles)
        with np.errstate(over="ignore"):
            return spool_batches(_convert_batch(batch, self.shape[1]).astype(np.float32) for batch in batches)

    def _open_file(self) -> "ParquetFile":
        from pyarrow.parquet import ParquetFile

        return ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False)


def _find_frame_title(titles: list[str]) -> str | None:
    return next((title for role in ("frame", "file") for title in titles if get_title_role(title) == role), None)


def _select_feature_titles(titles: list[str]) -> list[str]:
    """Return the titles such as `features` or `embedding`, or all `titles` if there is none."""
    return [title for title in titles if normalize_text(title) in _FEATURE_TITLES] or titles


def _is_metadata_title(title: str) -> bool:
    return get_title_role(title) in ("frame", "file", "time") or bool(_METADATA_TITLE.fullmatch(normalize_text(title)))


def _parse_frames(values: np.ndarray, path: Path) -> np.ndarray:
    """Convert numbers or image names to frame indices."""
    if values.dtype.kind in "OUS":
        values = np.array([parse_frame_number(name) for name in values.astype(str)], float)
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0) & (values == np.floor(values))).all():
        raise UserError(f"The frame numbers in {path} must be non-negative integers, one per row.")
    return values.astype(np.int64)


def _is_vector_type(data_type: pa.DataType) -> bool:
    return pa.types.is_nested(data_type) or isinstance(data_type, pa.FixedShapeTensorType)


def _is_scalar_type(data_type: pa.DataType) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(check(data_type) for check in checks)


def _convert_batch(batch: pa.RecordBatch, expected_width: int | None = None) -> np.ndarray:
    if _is_scalar_type(batch[0].type):
        columns = [column.cast(pa.float64(), safe=False) for column in batch.columns]
        return np.stack([column.to_numpy(zero_copy_only=False) for column in columns], axis=1)
    vectors = getattr(batch[0], "storage", batch[0])
    if not vectors.null_count and len(vectors.value_lengths().unique()) == 1:
        rows = vectors.flatten().to_numpy(zero_copy_only=False).reshape(len(vectors), -1)
        if expected_width in (None, rows.shape[1]):
            return rows
    raise ValueError("its rows differ in length")
