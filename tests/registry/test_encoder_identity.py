"""A name does not identify an encoder: MLflow reuses `NAME/version` after a deletion, and hub models change."""

import json
import shutil
from dataclasses import replace

import media
import numpy as np
import pytest
from hub_models import FIRST_REVISION, TINY_TIMM, create_snapshot, hub_cache, write_timm_model  # noqa: F401

from searchlab import Predictor, UserError, evaluate, predict, promote
from searchlab.registry.client import fetch_model
from searchlab.registry.package import load_model
from searchlab.store import Store
from searchlab.tracking.client import create_client
from searchlab.video.data import Description, Video
from searchlab.video.encoder_identity import EncoderIdentity
from searchlab.video.ingest import build_dataset, create_encoder, create_model_encoder, plan_dataset
from searchlab.video.ingest.build import compute_work_key
from searchlab.video.training_data import get_encoder_info


def publish_pixels(name, splits, seed):
    rng = np.random.default_rng(seed)
    videos = [
        Video(f"{name}-{split}", split, np.arange(6), rng.integers(0, 256, (6, 8, 8, 3), np.uint8), np.arange(6) % 2)
        for split in splits
    ]
    return Store().publish_dataset(name, Description(("a", "b")), videos)


def plan_encoding(dataset, reference):
    registered = fetch_model(reference)
    return plan_dataset(dataset, create_model_encoder(get_encoder_info(registered), registered.path, load_model))


def remove_encoder_digest(dataset):
    """Leave `dataset` as the first release wrote it, with a recipe that hashes the encoder's path."""
    manifest = dataset.manifest.model_dump()
    manifest["description"]["provenance"] = {"recipe": "of the path"}
    (dataset.path / "manifest.json").write_text(json.dumps(manifest))
    (dataset.path / "checksums.json").unlink()


def test_reused_version_number_is_not_taken_for_the_encoder(run_sweep, tmp_path):
    pixels = publish_pixels("pixels", ["train", "val", "test"], seed=0)
    external = publish_pixels("external", ["test"], seed=1)
    run_sweep({"blur": 0.2}, name="encoder", data="pixels")
    promote("encoder", trial=0)
    first_plan = plan_encoding(pixels, "encoder")
    encoded = build_dataset("encoded", first_plan)
    build_dataset("same", plan_encoding(external, "encoder"))
    old = build_dataset("old", first_plan)
    remove_encoder_digest(old)
    assert build_dataset("old", first_plan).fingerprint == old.fingerprint
    promote(run_sweep(data="encoded"))
    frames = media.write_frames(tmp_path / "frames", [0])
    assert predict("s", frames, tmp_path / "out.csv").frames == 1
    without_digest = replace(EncoderIdentity.from_model(fetch_model("s")), digest=None)
    assert without_digest.matches_model(fetch_model("encoder"))

    create_client().delete_registered_model("encoder")
    assert promote("encoder", trial=1).version == 1
    with pytest.raises(UserError, match="encoder/1 is now another model"):
        predict("s", frames, tmp_path / "out.csv")
    with pytest.raises(UserError, match="encoder/1 is now another model"):
        Predictor("s").push(media.create_frame(0))
    other = build_dataset("other", plan_encoding(external, "encoder"))
    with pytest.raises(UserError, match="Two different encoders"):
        evaluate("s", data="other")
    assert evaluate("s", data="same").record.data == "same"

    assert not without_digest.matches_model(fetch_model("encoder"))
    assert not without_digest.matches_identity(EncoderIdentity.from_dataset(other))
    assert without_digest.matches_identity(without_digest)

    second_plan = plan_encoding(pixels, "encoder")
    at_first_path = replace(second_plan.encoder, weights=first_plan.encoder.weights)
    video = first_plan.videos[0]
    assert compute_work_key(video, at_first_path) != compute_work_key(video, first_plan.encoder)
    with pytest.raises(UserError, match="made from other files or options"):
        build_dataset(encoded.name, second_plan)


def test_a_changed_hub_model_never_gives_other_features(run_sweep, tmp_path, hub_cache):  # noqa: F811
    encoder = create_encoder(TINY_TIMM)
    build_dataset("encoded", plan_dataset(publish_pixels("pixels", ["train", "val"], seed=0), encoder))
    promote(run_sweep(data="encoded"))
    frames = media.write_frames(tmp_path / "frames", [5])
    predict("s", frames, tmp_path / "first.csv")

    write_timm_model(create_snapshot(hub_cache, TINY_TIMM, "2" * 40), seed=1)
    predict("s", frames, tmp_path / "second.csv")
    assert (tmp_path / "second.csv").read_text() == (tmp_path / "first.csv").read_text()
    features = media.ingest_dataset("frames", frames, encoder=encoder).videos("train")[0].inputs[0]
    assert Predictor("s").push(media.create_frame(5)) == Predictor("s").push(features)
    external = publish_pixels("external", ["test"], seed=1)
    build_dataset("newer", plan_dataset(external, create_encoder(TINY_TIMM)))
    with pytest.raises(UserError, match=f"--encoder {TINY_TIMM}@{FIRST_REVISION}"):
        evaluate("s", data="newer")
    build_dataset("pinned", plan_dataset(external, create_encoder(f"{TINY_TIMM}@{FIRST_REVISION}")))
    assert evaluate("s", data="pinned").record.data == "pinned"
    write_timm_model(encoder.weights, seed=2)
    with pytest.raises(UserError, match="Restore the original weights"):
        predict("s", frames, tmp_path / "third.csv")

    shutil.copytree(encoder.weights, create_snapshot(hub_cache, "s/1"), dirs_exist_ok=True)
    with pytest.raises(UserError, match="Write models:/s/1 or hf-hub:s/1"):
        create_encoder("s/1")
    assert not create_encoder("hf-hub:s/1").is_registered_model
    with pytest.raises(UserError, match=r"no version 2.* write hf-hub:s/2"):
        create_encoder("s/2")
