"""Read frames from a directory of images, and crop them for an encoder."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from searchlab.errors import UserError
from searchlab.video.ingest.names import is_image_name, parse_frame_number
from searchlab.video.ingest.timeline import Timeline


def resize_image(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Return the largest centre crop with the aspect ratio of `size`, resized to uint8 [height, width, 3]."""
    height, width = size
    scale = min(image.width / width, image.height / height)
    left = max(0, (image.width - width * scale) / 2)
    top = max(0, (image.height - height * scale) / 2)
    box = (left, top, image.width - left, image.height - top)
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(rgb.resize((width, height), Image.Resampling.BICUBIC, box))


def spool_batches(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate `batches` in a memory-mapped temporary file, because a long video may not fit in memory."""
    with tempfile.TemporaryFile() as file:
        for rows in batches:
            file.write(np.ascontiguousarray(rows).data)
        file.flush()
        return np.asarray(np.memmap(file, rows.dtype, "c")).reshape(-1, *rows.shape[1:])


class FrameDirectory:
    def __init__(self, path: Path, fps: float | None, source_fps: float | None, consecutive: bool = False) -> None:
        """With `consecutive`, the file names count images sampled at `fps`. Otherwise they are frame indices."""
        self.path = path
        images = _list_numbered_images(path)
        for (number, name), (next_number, next_name) in pairwise(images):
            if number == next_number:
                raise UserError(
                    f"{name} and {next_name} in {path} are both frame {number}. Keep one video per directory."
                )
            if consecutive and next_number != number + 1:
                raise UserError(f"--consecutive needs numbers without gaps; in {path}, {next_name} follows {name}.")
        self._names = [name for _, name in images]
        if consecutive:
            self.timeline = Timeline.from_row_count(len(images), fps, source_fps)
        else:
            frames = np.array([number for number, _ in images])
            self.timeline = Timeline.from_frames(frames, source_fps).sample_frames(fps, path)

    def list_files(self) -> list[Path]:
        return [self.path / name for name in self._names]

    def compute_digest(self) -> str:
        """Hash the image count and thumbnails of about 32 evenly spaced images."""
        digest = hashlib.sha256(str(len(self._names)).encode())
        for name in self._names[:: max(1, len(self._names) // 32)]:
            digest.update(resize_image(_read_image(self.path / name), (8, 8)).tobytes())
        return digest.hexdigest()

    def iter_images(self) -> Iterator[Image.Image]:
        return (_read_image(self.path / self._names[index]) for index in self.timeline.source_indices)


def _list_numbered_images(directory: Path) -> list[tuple[int, str]]:
    images = []
    for name in sorted(filter(is_image_name, (path.name for path in directory.iterdir()))):
        number = parse_frame_number(name)
        if number is None:
            raise UserError(f"{directory / name} has no frame number in its name. Rename or remove it.")
        images.append((number, name))
    if not images:
        raise UserError(f"{directory} has no images.")
    return sorted(images)


def _read_image(path: Path) -> Image.Image:
    """Return the image in RGB, oriented as a viewer displays it."""
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):  # Conversion to RGB would clip it to white.
                raise UserError(f"{path} has over 8 bits per pixel. Save the frames with 8 bits per channel.")
            ImageOps.exif_transpose(image, in_place=True)
            return image.convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error
