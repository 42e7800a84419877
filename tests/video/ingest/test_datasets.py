import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from inline import run_inline
from media import decode_indices, format_lines, get_videos, ingest_dataset, write_file, write_frames, write_video
from PIL import Image
from toy import write_space

from searchlab.errors import UserError
from searchlab.metrics.surgical import CHOLEC80, CHOLEC80_TOOLS, M2CAI16
from searchlab.store import Store
from searchlab.video.data import EncoderInfo
from searchlab.video.ingest import (
    Encoder,
    IngestOptions,
    ProgressReporter,
    build_dataset,
    create_pixel_encoder,
    plan_dataset,
    plan_files,
)
from searchlab.video.ingest.build import compute_work_key


def create_mean_encoder(trained_on=(), weights=None):
    """Return an encoder whose features are a frame's mean colour."""
    info = EncoderInfo("means/1", trained_on)
    return Encoder(info, (18, 18), weights, lambda weights, device: lambda frames: frames.mean(axis=(1, 2)))


def test_the_cli_ingests_the_cholec80_layout(tmp_path, cli, home):
    root = tmp_path / "cholec80"
    for number in (1, 33, 41):
        name = f"video{number:02}"
        write_video(root / f"videos/{name}.mp4", 301, number)
        write_file(root / f"videos/{name}-timestamp.txt", "Frame\tPhase\n00:00:00.00\tPreparation\n")
        write_file(
            root / f"phase_annotations/{name}-phase.txt",
            format_lines([(n, CHOLEC80[n // 50]) for n in range(301)], ("Frame", "Phase")),
        )
        rows = [(n, n % 2, 0, 0, 0, 0, 0, 0) for n in range(0, 300, 25)]
        write_file(root / f"tool_annotations/{name}-tool.txt", format_lines(rows, ("Frame", *CHOLEC80_TOOLS)))
    command = ["ingest", "c80", "--videos", root, "--phases", root, "--tools", root, "--split", "cholec80"]
    document = cli(*command, "--encoder", "pixels", "--size", 36, "--json")
    assert [(v["name"], v["split"]) for v in document["videos"]] == [
        ("video01", "train"),
        ("video33", "val"),
        ("video41", "test"),
    ]
    assert (document["fps"], document["source_fps"], document["frames"]) == (1, 25, 36)
    assert document["provenance"]["dropped_frames"] == {"video01": 1, "video33": 1, "video41": 1}
    video = get_videos(Store().open("c80"))["video41"]
    assert video.frames.tolist() == decode_indices(video.inputs) == list(range(0, 300, 25))
    assert video.phases.tolist() == [n // 2 for n in range(12)]
    assert video.tools[:, 0].tolist() == [0, 1] * 6
    assert not (home / "ingest/c80").exists()

    assert "CalotTriangleDissection   16.7%" in cli("datasets", "c80").stdout
    assert "datasets never change" in cli(*command, "--encoder", "pixels", code=2).stderr
    assert [summary["fingerprint"] for summary in cli("datasets", "--json")["datasets"]] == [document["fingerprint"]]
    cli("datasets", "c80", "--remove")
    assert Store().list_names() == []


def test_the_m2cai16_layout_is_ingested(tmp_path):
    for seed, stem in enumerate(
        ["train_dataset/workflow_video_01", "train_dataset/workflow_video_21", "test_dataset/workflow_video_01"]
    ):
        write_video(tmp_path / f"{stem}.mp4", 60, seed)
        write_file(tmp_path / f"{stem}.txt", format_lines([(n, M2CAI16[seed]) for n in range(60)], ("Frame", "Phase")))
        write_file(tmp_path / f"{stem}_timestamp.txt", "Frame\tPhase\n00:00:00.00\tPreparation\n")
        write_file(tmp_path / f"{stem}_pred.txt", "Frame\tPhase\n0\tPreparation\n")
    videos = get_videos(ingest_dataset("videos", tmp_path, phases=tmp_path, split="m2cai16"))
    assert {name: (video.split, video.phases[0]) for name, video in videos.items()} == {
        "workflow_video_01": ("train", 0),
        "workflow_video_21": ("val", 1),
        "test_workflow_video_01": ("test", 2),
    }
    (tmp_path / "train_dataset/workflow_video_21.txt").unlink()
    with pytest.raises(UserError, match="no phase labels for video workflow_video_21"):
        ingest_dataset("videos", tmp_path, phases=tmp_path)


def test_duplicate_videos_are_rejected(tmp_path):
    shutil.copy(write_video(tmp_path / "v/video01.mp4", 30), tmp_path / "v/case7.mp4")
    with pytest.raises(UserError, match="case7 and video01 are one video"):
        ingest_dataset("videos", tmp_path / "v")
    shutil.copytree(write_frames(tmp_path / "f/a", range(3)), tmp_path / "f/b")
    with pytest.raises(UserError, match="a and b are one video"):
        ingest_dataset("frames", tmp_path / "f")
    for name, value in {"a": 0, "b": 1, "c": 0}.items():
        np.save(tmp_path / f"{name}.npy", np.full((4, 2), value))
    with pytest.raises(UserError, match="a and c are one video"):
        ingest_dataset("features", tmp_path)
    write_frames(tmp_path / "f/A_frames", range(4))
    with pytest.raises(UserError, match="name the same video"):
        ingest_dataset("frames", tmp_path / "f")


def test_work_keys_recipes_and_fingerprints_are_stable(tmp_path):
    """Version 0.1.0 gave these values. Interrupted ingests and stored datasets depend on them."""
    (tmp_path / "frames/v1").mkdir(parents=True)
    for index in range(4):
        path = tmp_path / f"frames/v1/{25 * index}.bmp"
        Image.new("RGB", (8, 8), (index, index, index)).save(path)
        os.utime(path, ns=(0, 0))
    labels = write_file(tmp_path / "labels/v1-phase.txt", "a\na\nb\nb").parent
    write_file(labels / "v1-tool.txt", "Hook\n0\n1\n1\n0")
    options = IngestOptions("frames", tmp_path / "frames", labels, labels, source_fps=25.0)
    plan = plan_files(options, create_pixel_encoder(8))
    assert compute_work_key(plan.videos[0], plan.encoder) == "721110c6d844e84df5ae1139b64ad409"
    dataset = build_dataset("stable", plan)
    assert dataset.description.provenance["recipe"] == "48cce18a843356e7"
    assert dataset.fingerprint == "d55fa4ed275f804e"


class RecordingReporter(ProgressReporter):
    def __init__(self):
        self.videos = []

    def report_video_done(self, name):
        self.videos.append(name)


def test_a_killed_ingest_resumes_without_encoding_finished_videos(tmp_path, home):
    for number, count in enumerate((9, 6, 3)):
        write_frames(tmp_path / f"frames/v{number}", range(count), number)
    script = f"""
import os, pathlib
from searchlab.video.ingest import *
class KillingReporter(ProgressReporter):
    def report_video_done(self, name):
        if name == "v1":
            os.kill(os.getpid(), 9)
os.environ["OMP_NUM_THREADS"] = "1"
options = IngestOptions("frames", pathlib.Path({str(tmp_path / "frames")!r}))
build_dataset("ingested", plan_files(options, create_pixel_encoder(36)), KillingReporter())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert Store().list_names() == []
    write_frames(tmp_path / "other", [4], 7).joinpath("4.png").replace(tmp_path / "frames/v1/4.png")
    reporter = RecordingReporter()
    plan = plan_files(IngestOptions("frames", tmp_path / "frames"), create_pixel_encoder(36))
    dataset = build_dataset("ingested", plan, reporter)
    assert sorted(reporter.videos) == ["v1", "v2"]  # v0 was done, and v1 has changed since
    assert dataset.fingerprint == ingest_dataset("frames", tmp_path / "frames", "uninterrupted").fingerprint
    assert ingest_dataset("frames", tmp_path / "frames").created == dataset.created
    assert not list(home.glob("ingest/*/*"))


def test_encoding_a_stored_dataset_keeps_labels_and_rejects_leakage(tmp_path):
    for number in (1, 2):
        write_frames(tmp_path / f"frames/video0{number}", range(4), number)
        write_file(tmp_path / f"labels/video0{number}.txt", "a\na\nb\nb")
    options = {
        "phases": tmp_path / "labels",
        "split": str(write_file(tmp_path / "s.csv", "video01,train\nvideo02,val")),
    }
    stored = ingest_dataset("frames", tmp_path / "frames", **options)
    stored.description = replace(stored.description, synthetic=True)
    encoded = build_dataset("encoded", plan_dataset(stored, create_mean_encoder(["video01"], tmp_path)))
    video = get_videos(encoded)["video02"]
    assert (video.split, video.phases.tolist(), video.inputs.shape) == ("val", [0, 0, 1, 1], (4, 3))
    assert np.allclose(video.inputs, get_videos(stored)["video02"].inputs.mean(axis=(1, 2)), atol=2)
    assert (encoded.description.synthetic, encoded.description.encoder.trained_on) == (True, ["video01"])
    with pytest.raises(UserError, match=r"means/1 was trained on video02 \(val\)"):
        plan_dataset(stored, create_mean_encoder(["Video_2"], tmp_path))
    with pytest.raises(UserError, match=r"means/1 was trained on video02 \(val\)"):
        ingest_dataset("frames", tmp_path / "frames", "leaky", create_mean_encoder(["video02"], tmp_path), **options)
    with pytest.raises(UserError, match="contains features"):
        plan_dataset(encoded, create_pixel_encoder())


def test_a_cluster_gives_the_same_dataset_and_errors(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')  # a logical GPU, which the encoder below never uses
    for number in range(3):
        write_frames(tmp_path / f"frames/v{number}", range(40), number)
    weights = write_file(tmp_path / "model/scale.txt", "3").parent

    driver_pid = os.getpid()

    def load_encoder(directory, device):
        assert (directory == weights) == (os.getpid() == driver_pid)  # a worker gets its own copy
        assert os.getpid() == driver_pid or device == "cuda"
        return lambda frames: frames.mean(axis=(1, 2)) * int((directory / "scale.txt").read_text())

    plan = plan_files(
        IngestOptions("frames", tmp_path / "frames"), Encoder(EncoderInfo("scaled/1"), (18, 18), weights, load_encoder)
    )
    assert build_dataset("remote", plan, address="local").fingerprint == build_dataset("local", plan).fingerprint
    write_file(tmp_path / "frames/v1/35.png", "broken")
    with pytest.raises(UserError, match=r"v1/35\.png"):
        build_dataset("broken", replace(plan, encoder=create_pixel_encoder()), address="local")
    assert Store().list_names() == ["local", "remote"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_cluster_that_cannot_read_the_videos_is_rejected(tmp_path):
    write_frames(tmp_path / "frames/v", range(3))
    descriptor = os.open(tmp_path, os.O_RDONLY)  # Only this process can read the frames through it.
    plan = plan_files(IngestOptions("frames", Path(f"/proc/self/fd/{descriptor}/frames")), create_pixel_encoder())
    with pytest.raises(UserError, match="Mount them at the same path"):
        build_dataset("ingested", plan, address="local")
    os.close(descriptor)


def test_removing_a_dataset_that_a_sweep_uses_requires_force(tmp_path, cli):
    for number in range(3):
        np.save(tmp_path / f"v{number}.npy", np.full((4, 2), number))
    ingest_dataset("features", tmp_path)
    run_inline(write_space(tmp_path, data="ingested", trials=1, epochs=1), "first-try")
    assert "used by these sweeps: first-try" in cli("datasets", "ingested", "--remove", code=2).stderr
    assert Store().list_names() == ["ingested"]
    assert cli("datasets", "ingested", "--remove", "--force", "--json") == {
        "removed": "ingested",
        "sweeps": ["first-try"],
        "deleted_copies": [],
        "unreachable_copies": {},
    }
    assert Store().list_names() == []
