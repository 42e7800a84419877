"""Videos that a model or its encoder has seen are recognised under other names and in other encodings."""

import numpy as np
import pytest
from inline import use_inline_executor
from media import create_scene, encode_video, ingest_dataset, write_file

import searchlab
from searchlab import UserError, evaluate, promote
from searchlab.metrics.surgical import CHOLEC80, CHOLEC80_TOOLS, M2CAI16
from searchlab.store import Store
from searchlab.video.data import Description, Video
from searchlab.video.identity import VideoSet, describe_overlap
from searchlab.video.ingest import create_encoder, create_pixel_encoder
from searchlab.video.signatures import encode_signature


def ingest_scenes(directory, videos, encoder):
    """`videos` maps a name to its split and its frames, at 5 per second."""
    for name, (_, frames) in videos.items():
        encode_video(directory / f"videos/{name}.mp4", dict(enumerate(frames)), rate=5)
        write_file(directory / f"labels/{name}.txt", "".join(f"{'ab'[n > 50]}\n" for n in range(len(frames))))
    split = write_file(directory / "split.csv", "".join(f"{name},{split}\n" for name, (split, _) in videos.items()))
    options = {"phases": directory / "labels", "split": str(split)}
    return ingest_dataset("videos", directory / "videos", directory.name, encoder, **options)


def test_a_reencoded_training_video_is_rejected_by_evaluate_and_by_ingest(run_sweep, tmp_path):
    scenes = [create_scene(seed, 300)[::2] for seed in range(3)]
    pixels = create_pixel_encoder(8)
    ingest_scenes(tmp_path / "own", {"a": ("train", scenes[0]), "b": ("val", scenes[1])}, pixels)
    promote(run_sweep(data="own"))
    Store().remove("own")
    copy = {"c": ("test", scenes[0][12:, ::2])}
    ingest_scenes(tmp_path / "copy", copy, pixels)
    with pytest.raises(UserError, match=r"model s/1 was trained .* c shows the same recording as a"):
        evaluate("s", data="copy")
    with pytest.raises(UserError, match=r"encoder s/1 was trained on .* c shows the same recording as a"):
        ingest_scenes(tmp_path / "encoded", copy, create_encoder("s"))
    renamed = ingest_scenes(tmp_path / "renamed", {"c": ("train", copy["c"][1])}, create_encoder("s"))
    assert renamed.description.encoder.trained_on == ["a", "c"]
    ingest_scenes(tmp_path / "other", {"d": ("test", scenes[2])}, pixels)
    assert evaluate("s", data="other").record.data == "other"


def publish_public_videos(name, classes, splits, shape, **fields):
    rng = np.random.default_rng(len(name))
    dtype = np.uint8 if len(shape) == 3 else np.float32
    videos = [
        Video(video, split, np.arange(8), rng.integers(0, 256, (8, *shape)).astype(dtype), np.arange(8) % len(classes))
        for video, split in splits.items()
    ]
    return Store().publish_dataset(name, Description(classes, **fields), videos)


def test_a_model_or_encoder_from_m2cai16_cannot_be_tested_on_cholec80(run_sweep, tmp_path):
    publish_public_videos("m2cai16", M2CAI16, {"workflow_video_01": "train", "workflow_video_21": "val"}, (8, 8, 3))
    promote(run_sweep(data="m2cai16"))
    publish_public_videos("cholec80", CHOLEC80, {"video41": "test"}, (8, 8, 3))
    with pytest.raises(UserError, match="Cholec80 and M2CAI16 share videos, which may include video41"):
        evaluate("s", data="cholec80")

    encoder = create_encoder("s")
    encode_video(tmp_path / "videos/video41.mp4", dict(enumerate(create_scene(0, 3))))
    with pytest.raises(UserError, match=r"encoder s/1 was trained on .* Cholec80 and M2CAI16 share"):
        ingest_dataset("videos", tmp_path / "videos", encoder=encoder, split="cholec80")

    splits = {"video01": "train", "video33": "val", "video41": "test"}
    publish_public_videos("encoded-earlier", CHOLEC80, splits, (3,), encoder=encoder.info)
    promote(run_sweep(name="temporal", data="encoded-earlier"))
    with pytest.raises(UserError, match=r"the encoder of model temporal/1 was trained .* share videos"):
        evaluate("temporal")


def test_data_that_guided_a_warm_start_counts_as_validation_data(run_sweep, tmp_path, monkeypatch):
    shape = (8, 8, 3)
    publish_public_videos("earlier", ("a", "b"), {"one": "train", "two": "val"}, shape)
    publish_public_videos("own", ("a", "b"), {"three": "train", "four": "val"}, shape)
    earlier = run_sweep(name="earlier", data="earlier", sampler="auto", trials=1, params={"blur": {"choices": [0, 1]}})
    use_inline_executor(monkeypatch)
    space = earlier.space.model_dump(mode="json", exclude_defaults=True) | {"data": "own"}
    promote(searchlab.run_sweep(space, name="s", warm_start=earlier))
    publish_public_videos("leaked", ("a", "b"), {"two": "test"}, shape)
    with pytest.raises(UserError, match=r"the warm start of model s/1 .* Both contain two"):
        evaluate("s", data="leaked")
    publish_public_videos("unseen", ("a", "b"), {"five": "test"}, shape)
    assert evaluate("s", data="unseen").record.data == "unseen"
    assert create_encoder("s").info.picked_on == ["four", "one", "two"]


def sign_video(name, seed):
    return {name: encode_signature(np.random.default_rng(seed).integers(0, 256, (30, 16)), None)}


WORKFLOW = VideoSet(
    ["workflow_video_03"], M2CAI16, split_preset="m2cai16", signatures=sign_video("workflow_video_03", 0)
)
TOOLS = VideoSet(["tool_video_01", "tool_video_13"], tool_names=CHOLEC80_TOOLS)


@pytest.mark.parametrize(
    ("first", "second", "overlaps"),
    [
        (WORKFLOW, VideoSet(["video41"], CHOLEC80), True),
        (WORKFLOW, VideoSet(["video48"], CHOLEC80, (), "cholec80-tecno", sign_video("video48", 1)), True),
        (WORKFLOW, VideoSet(["video40"], CHOLEC80, split_preset="cholec80"), False),
        (WORKFLOW, VideoSet(["video41"], ("cut", "sew"), split_preset="cholec80"), False),
        (WORKFLOW, VideoSet(["video41"]), False),
        (WORKFLOW, VideoSet(["case41"], CHOLEC80), False),
        (WORKFLOW, VideoSet(["video41"], CHOLEC80, signatures=sign_video("video41", 1)), False),
        (WORKFLOW, VideoSet(["video41"], CHOLEC80, signatures=sign_video("video41", 0)), True),
        (WORKFLOW, VideoSet(["test_workflow_video_03"], M2CAI16), False),
        (TOOLS, VideoSet(["video67"], CHOLEC80), True),
        (TOOLS, VideoSet(["video64"], tool_names=CHOLEC80_TOOLS), True),
        (TOOLS, VideoSet(["video63", "video68"], CHOLEC80), False),
    ],
)
def test_public_overlaps_need_more_evidence_than_a_name(first, second, overlaps):
    assert bool(describe_overlap(first, second)) == bool(describe_overlap(second, first)) == overlaps
