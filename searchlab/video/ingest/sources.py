"""The interface to one video's frames or features, whichever format stores them."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np
from PIL import Image

from searchlab.errors import UserError
from searchlab.video.dataset import read_video
from searchlab.video.ingest.encoders import EncodeFunction, Encoder
from searchlab.video.ingest.features import FeatureFile
from searchlab.video.ingest.images import FrameDirectory
from searchlab.video.ingest.names import FEATURE_SUFFIXES
from searchlab.video.ingest.timeline import Timeline
from searchlab.video.signatures import compute_thumbnail

BATCH_ROWS = 32


class Source(Protocol):
    """Implemented by `VideoFile`, `FrameDirectory`, `FeatureFile` and `StoredFrames`."""

    path: Path
    timeline: Timeline

    def list_files(self) -> list[Path]: ...

    def compute_digest(self) -> str:
        """Return a value that is equal for two copies of one video."""


class FrameSource(Source, Protocol):
    """Every source except `FeatureFile`."""

    def iter_images(self) -> Iterator[Image.Image]:
        """Yield the frames of `timeline` in RGB, as a player displays them."""


class EncodedBatch(NamedTuple):
    rows: np.ndarray
    thumbnails: np.ndarray
    """Of the uncropped frames, for the video's signature."""


class StoredFrames:
    """One video of a pixels dataset."""

    def __init__(self, path: Path, frames: np.ndarray, digest: str) -> None:
        self.path = path
        self.timeline = Timeline.from_frames(frames, None)
        self._digest = digest

    def list_files(self) -> list[Path]:
        return [self.path]

    def compute_digest(self) -> str:
        return self._digest

    def iter_images(self) -> Iterator[Image.Image]:
        return map(Image.fromarray, read_video(self.path, "", "train").inputs)


def encode_batches(
    source: Source, encoder: Encoder, encode: EncodeFunction, batch_size: int = BATCH_ROWS
) -> Iterator[EncodedBatch]:
    """Encode the frames of a `FrameSource` with `encode`, the result of `encoder.load`."""
    images = cast(FrameSource, source).iter_images()
    resized_frames = ((encoder.resize_image(image), compute_thumbnail(image)) for image in images)
    for batch in batched(resized_frames, batch_size):
        frames, thumbnails = map(np.stack, zip(*batch, strict=True))
        yield EncodedBatch(encode(frames), thumbnails)


def read_rows(
    path: Path,
    encoder: Encoder | None = None,
    *,
    fps: float | None = None,
    source_fps: float | None = None,
    consecutive: bool = False,
    width: int | None = None,
    batch_size: int = BATCH_ROWS,
    device: str = "cpu",
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield frame indices and input rows, `batch` at a time, of a video file, frame directory or feature file.

    The rows are those that `searchlab ingest` stores with the same `fps`, `source_fps` and `consecutive`. Videos and
    frames need an `encoder`. A feature file ignores it, and must have `width` features along either axis.
    """
    source: Source
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.suffix.lower() in FEATURE_SUFFIXES and path.is_file():
        source = FeatureFile(path)
        if width is not None and width not in source.list_widths():
            raise UserError(f"{path} has shape {source.shape}, but {width} features per frame are needed.")
        source.set_orientation(width is not None and source.shape[1] != width, fps, source_fps)
        batches = source.iter_batches((0, 0), batch_size)
    elif encoder is None:
        raise UserError(f"No encoder is known for the frames in {path}. Give features (.npy, .npz or Parquet) instead.")
    else:
        from searchlab.video.ingest.video_file import VideoFile

        if path.is_dir():
            source = FrameDirectory(path, fps, source_fps, consecutive)
        else:
            source = VideoFile(path, fps, source_fps)
        batches = (batch.rows for batch in encode_batches(source, encoder, encoder.load(device), batch_size))
    frames = source.timeline.frames
    frame_batches = (frames[start : start + batch_size] for start in range(0, len(frames), batch_size))
    return zip(frame_batches, batches, strict=True)
