"""Small videos, frames and label files whose content encodes the frame index."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d

from searchlab.store import SPLITS
from searchlab.video.ingest import IngestOptions, build_dataset, create_pixel_encoder, plan_files, read_rows


def create_frame(index, video=0):
    """Return an image whose nine stripes encode `index` in binary, which survives lossy compression."""
    bits = (index >> np.arange(9)) & 1
    image = np.repeat(bits * 200 + 20, 8).astype(np.uint8)[None, :, None] + np.zeros((72, 1, 3), np.uint8)
    image[:8] = 37 * video % 256
    return image


def create_scene(seed, count):
    """Return `count` 32 x 64 frames of random blocks, each of which changes its brightness over about 20 frames."""
    noise = np.random.default_rng(seed).normal(size=(count, 4, 4))
    blocks = (128 + 150 * gaussian_filter1d(noise, 6, axis=0)).clip(0, 255).astype(np.uint8)
    return blocks.repeat(8, axis=1).repeat(16, axis=2)[..., None].repeat(3, axis=3)


def decode_indices(frames):
    """Return the index that each frame encodes. `frames` must be resized to 36 x 36."""
    return ((frames[:, 18, 2::4, 1] > 120) << np.arange(9)).sum(axis=1).tolist()


def write_video(path, count, video=0, **options):
    return encode_video(path, {index: create_frame(index, video) for index in range(count)}, **options)


def encode_video(
    path, images, *, rate=25, codec="libx264", timestamps=None, options=None, container=None, configure=None
):
    """Write `images`, which are keyed by frame index. `timestamps`, in milliseconds, give a variable frame rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=container or {}) as file:
        default_options = (
            {"x264-params": "bframes=3:b-adapt=0:scenecut=0:keyint=60"} if codec == "libx264" else {"bf": "2"}
        )
        stream = file.add_stream(codec, rate=rate, options=default_options if options is None else options)
        stream.codec_context.height, stream.codec_context.width, _ = next(iter(images.values())).shape
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if timestamps is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        for index, image in images.items():
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = index if timestamps is None else timestamps[index]
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def write_frames(directory, numbers, video=0, name="{}.png"):
    directory.mkdir(parents=True)
    for number in numbers:
        Image.fromarray(create_frame(number, video)).save(directory / name.format(number))
    return directory


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def format_lines(rows, header=None, delimiter="\t"):
    rows = [header, *rows] if header else rows
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def ingest_dataset(kind, directory, name="ingested", encoder=None, **options):
    if kind != "features":
        encoder = encoder or create_pixel_encoder(36)
    return build_dataset(name, plan_files(IngestOptions(kind, directory, **options), encoder))


def read_all_rows(path, size=36, **options):
    frames, inputs = zip(*read_rows(path, create_pixel_encoder(size), **options), strict=True)
    return np.concatenate(frames).tolist(), np.concatenate(inputs)


def get_videos(dataset):
    return {video.name: video for split in SPLITS for video in dataset.videos(split)}
