import av
import numpy as np
import pytest
from media import create_scene, encode_video, ingest_dataset, write_file
from PIL import Image

from searchlab.errors import UserError
from searchlab.store import Store
from searchlab.video.signatures import compute_thumbnail, encode_signature, find_copies


def compute_signature(images, seconds_per_image):
    thumbnails = np.stack([compute_thumbnail(image) for image in images])
    return encode_signature(thumbnails, np.arange(len(thumbnails)) * seconds_per_image)


def decode_images(container):
    reformatter = av.video.reformatter.VideoReformatter()
    return [reformatter.reformat(frame, 64, 36, "rgb24", threads=1).to_image() for frame in container.decode(video=0)]


def find_all_copies(signatures):
    return find_copies(signatures, lambda first, second: True)


def test_ingest_rejects_a_reencoded_copy(tmp_path):
    scene = create_scene(0, 300)
    encode_video(tmp_path / "videos/a.mp4", dict(enumerate(scene)), rate=10)
    encode_video(tmp_path / "videos/b.mp4", dict(enumerate(create_scene(1, 300))), rate=10)
    copy = encode_video(tmp_path / "videos/c.avi", dict(enumerate(scene[34::2, :, ::2])), rate=5, codec="mpeg4")
    split = str(write_file(tmp_path / "split.csv", "a,train\nb,val\nc,test"))
    with pytest.raises(UserError, match=r"leakage: a \(train\) and c \(test\) show the same recording"):
        ingest_dataset("videos", tmp_path / "videos", split=split)
    assert Store().list_names() == []
    options = {"split": str(write_file(tmp_path / "train.csv", "a,train\nb,val\nc,train"))}
    with pytest.raises(UserError, match="show the same recording"):
        ingest_dataset("videos", tmp_path / "videos", "grouped", **options)
    options["groups"] = write_file(tmp_path / "groups.csv", "a,first\nb,second\nc,first")
    assert len(ingest_dataset("videos", tmp_path / "videos", "grouped", **options).entries) == 3
    write_file(options["groups"], "a,first\nb,third\nc,first")
    with pytest.raises(UserError, match="made from other files or options"):
        ingest_dataset("videos", tmp_path / "videos", "grouped", **options)
    copy.unlink()
    assert len(ingest_dataset("videos", tmp_path / "videos", split=split).entries) == 2


def test_only_the_copy_is_found_among_videos_of_one_fixed_camera():
    """All have the same background, and slow movement in a few cells."""
    rng = np.random.default_rng(0)
    background = rng.uniform(60, 200, 16)
    videos = []
    for _ in range(150):
        movement = np.stack([np.convolve(rng.normal(size=300), np.hanning(24), "valid") for _ in range(4)], axis=1)
        videos.append(background + np.pad(3 * movement, [(0, 0), (6, 6)]))
    samples = {index: video[::2] for index, video in enumerate(videos)} | {"copy": 0.86 * videos[7][41::2] + 16}
    signatures = {name: encode_signature(rows, None) for name, rows in samples.items()}
    assert find_all_copies(signatures) == [(7, "copy")]


def test_real_videos_match_their_copies_and_no_other(real_data, tmp_path):
    signatures = {}
    expected = []
    for directory in sorted((real_data / "cholec80-sample/frames").iterdir()):
        paths = sorted(directory.iterdir(), key=lambda path: int(path.stem))[:380]
        images = [Image.open(path).reduce(4) for path in paths]
        signatures[directory.name] = compute_signature(images, 4)
        small = dict(enumerate(np.asarray(image.resize((48, 32))) for image in images[37::2]))
        with av.open(encode_video(tmp_path / "copy.avi", small, codec="mpeg4")) as container:
            copy = decode_images(container)
        signatures[f"{directory.name} copy"] = compute_signature(copy, 8)
        expected.append((directory.name, f"{directory.name} copy"))
    assert find_all_copies(signatures) == expected


def test_a_real_clip_matches_at_any_offset_between_samples(real_data):
    with av.open(real_data / "as-found/clip-854x480-25fps.mp4") as container:
        images = decode_images(container)
    original = compute_signature(images[::25], 1)
    for start in range(50, 75):
        assert find_all_copies({"a": original, "b": compute_signature(images[start::25], 1)}) == [("a", "b")], start
