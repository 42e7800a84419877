"""Videos and images as recorders, phones and editing tools save them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from media import (
    create_frame,
    decode_indices,
    encode_video,
    format_lines,
    get_videos,
    ingest_dataset,
    read_all_rows,
    write_file,
    write_video,
)
from PIL import ExifTags, Image

from searchlab.errors import UserError

OPEN_GOP = {"x264-params": "open-gop=1:keyint=24:bframes=3:b-adapt=0:scenecut=0"}
STREAM_FORMATS = [
    ("ts", {}),
    ("ts", {"options": {"bf": "0", "g": "30"}}),
    ("ts", {"options": OPEN_GOP}),
    ("ts", {"codec": "libx265", "options": {"x265-params": "log-level=none:bframes=3:b-adapt=0:keyint=24"}}),
    ("ts", {"codec": "mpeg2video"}),
    ("mpg", {"codec": "mpeg2video"}),
]
TS_PACKET_BYTES = 188


def create_frames(indices):
    return {index: create_frame(index) for index in indices}


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("v.avi", {"codec": "mjpeg", "options": {}}),
        ("v.avi", {"codec": "mpeg4", "options": {}}),
        ("v.avi", {"options": {"bf": "0"}}),
        ("v.mp4", {}),
        ("v.mkv", {}),
        ("v.ts", {}),
    ],
)
def test_dropped_frames_keep_their_indices_and_labels(tmp_path, file, options):
    stored = [index for index in range(400) if not 88 <= index < 163 and index != 210]
    path = encode_video(tmp_path / "videos" / file, create_frames(stored), **options)
    frames, inputs = read_all_rows(path, fps=25)
    assert frames == decode_indices(inputs) == stored
    labels = write_file(tmp_path / "labels/v.txt", format_lines((index, index // 100) for index in range(400))).parent
    video = get_videos(ingest_dataset("videos", path.parent, phases=labels))["v"]
    assert video.frames.tolist() == decode_indices(video.inputs) == [0, 25, 50, 75, *range(175, 400, 25)]
    assert video.phases.tolist() == (video.frames // 100).tolist()

    write_file(labels / "v.txt", format_lines(enumerate(index // 100 for index in stored)))
    renumbered = get_videos(ingest_dataset("videos", path.parent, "stored-only", phases=labels))["v"]
    assert renumbered.frames.tolist() == [stored.index(index) for index in video.frames]
    assert renumbered.phases.tolist() == video.phases.tolist()


@pytest.mark.parametrize("start", [0, 160, 50_000], ids=["restart", "continuous", "jump"])
@pytest.mark.parametrize(("suffix", "options"), STREAM_FORMATS)
def test_joined_segments_play_one_after_the_other(tmp_path, suffix, options, start):
    first = write_video(tmp_path / f"first.{suffix}", 160, **options)
    second = encode_video(
        tmp_path / f"second.{suffix}", {start + n: create_frame(160 + n) for n in range(90)}, **options
    )
    path = tmp_path / f"joined.{suffix}"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    frames, inputs = read_all_rows(path)
    assert frames == decode_indices(inputs) == list(range(0, 250, 25))


@pytest.mark.parametrize("at_keyframe", [False, True])
@pytest.mark.parametrize(("suffix", "options"), STREAM_FORMATS[:-1])
def test_a_cut_stream_starts_at_its_first_decodable_frame(tmp_path, suffix, options, at_keyframe):
    path = write_video(tmp_path / f"v.{suffix}", 200, **options)
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size and packet.is_keyframe == at_keyframe]
    data = path.read_bytes()
    path.write_bytes(data[: 3 * TS_PACKET_BYTES] + data[packets[1 if at_keyframe else 10].pos :])
    frames, inputs = read_all_rows(path, fps=25)
    shown = decode_indices(inputs)
    assert 10 < shown[0] <= 60
    assert (frames, shown) == (list(range(200 - shown[0])), list(range(shown[0], 200)))
    assert decode_indices(read_all_rows(path)[1]) == shown[::25]


def test_a_stream_with_a_hole_is_corrupt(tmp_path):
    rng = np.random.default_rng(0)
    path = encode_video(tmp_path / "v.ts", dict(enumerate(rng.integers(0, 255, (30, 72, 72, 3), np.uint8))))
    data = path.read_bytes()
    path.write_bytes(data[: 100 * TS_PACKET_BYTES] + data[103 * TS_PACKET_BYTES :])
    with pytest.raises(UserError, match="is corrupt"):
        read_all_rows(path)


def create_corner_image():
    """Return a 48 x 96 image that no rotation or reflection preserves."""
    image = np.zeros((48, 96, 3), np.uint8)
    image[:16, :56] = 255
    return image


def assert_shows_corner_image(path):
    _, inputs = read_all_rows(path, 48)
    assert np.abs(inputs[0].astype(int) - create_corner_image()[:, 24:72]).mean() < 6


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotation_metadata_and_pixel_aspect_ratio_are_applied(tmp_path, quarter_turns, mirrored):
    """A player stretches the stored frame, rotates it anticlockwise, and then mirrors it."""

    def configure_stream(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    image = create_corner_image()
    stored = np.rot90(image[:, ::-1] if mirrored else image, -quarter_turns)[:, ::2]
    assert_shows_corner_image(encode_video(tmp_path / "v.mp4", {0: stored, 1: stored}, configure=configure_stream))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(create_corner_image())).save(tmp_path / f"0.{suffix}", exif=exif)
    assert_shows_corner_image(tmp_path)
