import os
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from media import (
    decode_indices,
    format_lines,
    get_videos,
    ingest_dataset,
    read_all_rows,
    write_file,
    write_frames,
    write_video,
)
from PIL import Image

from searchlab.errors import UserError
from searchlab.store import Store
from searchlab.video.ingest import create_pixel_encoder, create_resnet50_encoder, read_rows
from searchlab.video.ingest.images import resize_image


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("v.mp4", {}),
        ("v.mp4", {"options": {"bf": "0"}}),
        ("v.mp4", {"options": {"x264-params": "open-gop=1:keyint=24:bframes=3:b-adapt=0"}}),
        ("v.mp4", {"codec": "libx265", "options": {"x265-params": "log-level=none:bframes=4:b-adapt=0"}}),
        ("v.mkv", {}),
        ("v.ts", {}),
        ("v.avi", {}),
        ("v.avi", {"codec": "mpeg4"}),
        ("v.avi", {"codec": "mjpeg", "options": {}}),
        ("v.mpg", {"codec": "mpeg2video"}),
        ("v.wmv", {"codec": "wmv2", "options": {}}),
    ],
)
def test_sampled_frames_match_their_indices(tmp_path, file, options):
    path = write_video(tmp_path / file, 140, **options)
    for fps, step in [(None, 25), (5, 5), (25, 1)]:
        frames, inputs = read_all_rows(path, fps=fps)
        assert frames == decode_indices(inputs) == list(range(0, 140, step))


def test_sampling_follows_timestamps(tmp_path):
    frames, inputs = read_all_rows(
        write_video(tmp_path / "ntsc.mp4", 400, rate=Fraction(30000, 1001)), fps=4, source_fps=30
    )
    assert frames == decode_indices(inputs) == [round(n * 30000 / 1001 / 4) for n in range(54)]
    timestamps = [40 * n for n in range(50)] + [2000 + 100 * n for n in range(30)]
    frames, inputs = read_all_rows(write_video(tmp_path / "variable.mkv", 80, timestamps=timestamps))
    assert frames == decode_indices(inputs) == [0, 25, 50, 60, 70]


def test_frame_indices_of_a_resampled_video_use_source_fps(tmp_path):
    frames, inputs = read_all_rows(write_video(tmp_path / "v.mp4", 20, rate=5), source_fps=25)
    assert (frames, decode_indices(inputs)) == ([0, 25, 50, 75], [0, 5, 10, 15])


def test_frame_skipping_matches_full_decoding_on_a_real_clip(real_data):
    path = real_data / "as-found/clip-854x480-25fps.mp4"
    frames, inputs = read_all_rows(path, 64)
    with av.open(path) as file:
        expected = [
            resize_image(frame.to_image(), (64, 64))
            for index, frame in enumerate(file.decode(video=0))
            if index % 25 == 0
        ]
    assert frames == list(range(0, 800, 25))
    assert np.array_equal(inputs, expected)


@pytest.mark.parametrize(
    "damage", ["truncated", "truncated, index first", "truncated mkv", "overwritten", "not a video", "empty"]
)
def test_a_corrupt_video_raises_an_error_that_names_it(tmp_path, damage):
    write_video(tmp_path / "videos/good.mp4", 100)
    container = {"movflags": "faststart"} if "index first" in damage else {}
    path = write_video(tmp_path / f"videos/bad.{'mkv' if 'mkv' in damage else 'mp4'}", 400, 1, container=container)
    data = path.read_bytes()
    offset = len(data) // 3
    overwritten = data[:offset] + b"\xff" * 800 + data[offset + 800 :]
    path.write_bytes(
        {"overwritten": overwritten, "not a video": b"hello", "empty": b""}.get(damage, data[: 2 * offset])
    )
    with pytest.raises(UserError, match=rf"{path.name} is corrupt"):
        ingest_dataset("videos", tmp_path / "videos")
    assert Store().list_names() == []


def test_frames_sort_by_number_and_are_sampled(tmp_path):
    directory = write_frames(tmp_path / "video01", range(0, 300, 5), name="video01_{}.png")
    write_file(directory / "._video01_0.png", "macOS")
    write_file(directory / "Thumbs.db", "Windows")
    frames, inputs = read_all_rows(directory)
    assert frames == decode_indices(inputs) == list(range(0, 300, 5))
    frames, inputs = read_all_rows(directory, fps=1, source_fps=25, batch_size=5)
    assert frames == decode_indices(inputs) == list(range(0, 300, 25))
    with pytest.raises(UserError, match="needs --source-fps"):
        read_all_rows(directory, fps=1)
    with pytest.raises(UserError, match="has 5 frames per second"):
        read_all_rows(directory, fps=25, source_fps=25)
    write_file(directory / "video01_5.png", "broken")
    with pytest.raises(UserError, match=r"video01_5\.png"):
        read_all_rows(directory)


def test_consecutive_image_numbers_are_not_read_as_frame_indices(tmp_path):
    write_frames(tmp_path / "frames/video01", range(1, 21), name="{:06}.png")
    phases = write_file(tmp_path / "labels/video01.txt", format_lines((n, n // 250) for n in range(500))).parent
    with pytest.raises(UserError, match="--consecutive"):
        ingest_dataset("frames", tmp_path / "frames", phases=phases)
    dataset = ingest_dataset("frames", tmp_path / "frames", phases=phases, consecutive=True, fps=1, source_fps=25)
    assert get_videos(dataset)["video01"].phases.tolist() == [0] * 10 + [1] * 10


def test_the_crop_is_centred_and_keeps_the_aspect_ratio():
    wide = np.zeros((40, 100, 3), np.uint8)
    wide[:, 20:80] = 255
    assert resize_image(Image.fromarray(wide), (10, 10)).min() == 255
    assert resize_image(Image.fromarray(wide[..., 0]), (8, 20)).shape == (8, 20, 3)


def write_parquet(path, **columns):
    pq.write_table(pa.table(columns), path.with_suffix(".parquet"))


FEATURE_WRITERS = {
    "float16": lambda path, x: np.save(path, x.astype(np.float16)),
    "big-endian float64": lambda path, x: np.save(path, x.astype(">f8")),
    "transposed": lambda path, x: np.save(path, x.T),
    "pooled": lambda path, x: np.save(path, x[:, :, None, None]),
    "npz": lambda path, x: np.savez(path, x),
    "npz, named": lambda path, x: np.savez_compressed(path, labels=x[:, 0], logits=x[:, :2], features=x.T),
    "npz, indexed": lambda path, x: np.savez(path, frames=np.arange(len(x))[::-1], x=x[::-1]),
    "parquet lists": lambda path, x: write_parquet(path, features=list(x)),
    "parquet tensors": lambda path, x: write_parquet(path, e=pa.FixedShapeTensorArray.from_numpy_ndarray(x)),
    "parquet columns": lambda path, x: write_parquet(
        path, frame=np.arange(len(x)), label=x[:, 0], **{f"f{n}": x[:, n] for n in range(x.shape[1])}
    ),
}


@pytest.mark.parametrize("layout", FEATURE_WRITERS)
@pytest.mark.parametrize("lengths", [(30, 12, 5), (5, 5)])
def test_each_feature_layout_gives_the_same_dataset(tmp_path, layout, lengths):
    matrices = [
        np.random.default_rng(n).integers(0, 99, (rows, 12)).astype(np.float32) for n, rows in enumerate(lengths)
    ]
    for number, matrix in enumerate(matrices):
        FEATURE_WRITERS[layout](tmp_path / f"video{number}", matrix)
        write_file(tmp_path / f"labels/Video_0{number}.csv", "0\n" * len(matrix))
    videos = get_videos(ingest_dataset("features", tmp_path, phases=tmp_path / "labels"))
    for number, matrix in enumerate(matrices):
        assert np.array_equal(videos[f"video{number}"].inputs, matrix)


@pytest.mark.parametrize(
    ("second_matrix", "message"),
    [
        (np.array([[1, 2, 3], [4, np.nan, 6]]), "b.npy has a non-finite feature: nan in row 1, column 1"),
        (np.full((2, 3), 1e300), "b.npy has a non-finite feature"),
        (np.ones((9, 4)), r"b.npy has shape \(9, 4\)"),
        (np.ones((5, 3), np.float16), "a and b are one video under two names"),
        (np.ones(5), "b.npy has float64 of shape"),
        (np.ones((0, 3)), "b.npy"),
        (np.array([{}, {}]), "b.npy has object"),
    ],
)
def test_invalid_features_raise_an_error_that_names_the_file(tmp_path, home, second_matrix, message):
    np.save(tmp_path / "a.npy", np.ones((5, 3)))
    np.save(tmp_path / "b.npy", second_matrix)
    with pytest.raises(UserError, match=message):
        ingest_dataset("features", tmp_path)
    assert not list(home.glob("*/*/*"))


def test_read_rows_transposes_features_to_the_expected_width(tmp_path):
    matrix = np.arange(12.0).reshape(3, 4)
    np.save(tmp_path / "v.npy", matrix)
    frames, inputs = read_all_rows(tmp_path / "v.npy", width=3, fps=1, source_fps=25)
    assert (frames, inputs.tolist()) == ([0, 25, 50, 75], matrix.T.tolist())
    with pytest.raises(UserError, match="5 features per frame are needed"):
        read_all_rows(tmp_path / "v.npy", width=5)


def test_peak_memory_does_not_grow_with_video_length(tmp_path):
    peaks = []
    for count in (100, 500):
        directory = write_video(tmp_path / str(count) / "v.mp4", count).parent
        tracemalloc.start()
        ingest_dataset("videos", directory, str(count), create_pixel_encoder(128), fps=25)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.05 * 400 * 128 * 128 * 3


def test_source_fps_without_frame_indices_requires_fps(tmp_path):
    np.save(tmp_path / "v.npy", np.eye(3))
    with pytest.raises(UserError, match="Add --fps"):
        ingest_dataset("features", tmp_path, source_fps=25)


def test_resnet50_features_match_torchvision(real_data, tmp_path, monkeypatch):
    import torch
    from safetensors.torch import load_file
    from torchvision import models
    from torchvision.transforms import functional as F

    if "HF_HOME" not in os.environ:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    directory = real_data / "cholec80-sample/frames/video01"
    encoder = create_resnet50_encoder()
    frames, features = next(read_rows(directory, encoder, batch_size=2))
    reference = models.resnet50().eval()
    reference.load_state_dict(load_file(encoder.weights))
    reference.fc = torch.nn.Identity()
    images = [
        F.to_tensor(F.resize(Image.open(directory / f"{n}.jpg"), 224, F.InterpolationMode.BICUBIC)) for n in frames
    ]
    with torch.no_grad():
        expected = reference(F.normalize(torch.stack(images), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert np.allclose(features, expected, atol=1e-3)


def test_a_16_bit_image_is_rejected(tmp_path):
    Image.fromarray(np.full((8, 8), 1000, np.uint16)).save(tmp_path / "0.png")
    with pytest.raises(UserError, match="over 8 bits"):
        list(read_rows(tmp_path, create_pixel_encoder(8)))
