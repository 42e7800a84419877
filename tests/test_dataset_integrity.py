"""Corrupt datasets are detected before use and repaired, and a removed dataset leaves no copies."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import media
import numpy as np
import pytest
import toy
from inline import run_inline

from searchlab import UserError, check_space, filesystem
from searchlab.execution.dataset_location import DatasetLocation
from searchlab.execution.dataset_removal import remove_dataset
from searchlab.store import CorruptDatasetError, Store, checksums
from searchlab.study.storage import Storage
from searchlab.video.data import Description, Video

VAL_FILE = "val-0001.arrow"
LABELS = np.arange(500) % 2
CORRUPTING_TRAINABLE = """
import os, toy

class Corrupting(toy.Toy):
    def step(self):
        path = os.environ.pop("FILE_TO_CORRUPT", None) if self.config.x and self.epoch == 1 else None
        if path:
            os.chmod(path, 0o644)
            with open(path, "r+b") as file:
                file.seek(8192)
                file.write(bytes(4096))
        return super().step() | {"loss": float(self.context.data.val[0].inputs.mean())}
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "searchlab" / "datasets"


def publish_dataset(name="d", value=1.0):
    inputs = np.full((500, 8), value)
    videos = [Video(split, split, np.arange(500), inputs, LABELS) for split in ("train", "val", "test")]
    return Store().publish_dataset(name, Description(("a", "b"), fps=1.0), videos)


def replace_bytes(path, old, new):
    """Keep the file's size, inode and modification time."""
    content = path.read_bytes()
    stat = path.stat()
    assert old in content
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(content.replace(old, new, 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def corrupt_inputs(directory):
    replace_bytes(directory / VAL_FILE, np.ones(8, np.float32).tobytes(), bytes(32))


def corrupt_labels(directory):
    replace_bytes(directory / VAL_FILE, LABELS.tobytes(), (1 - LABELS).tobytes())


def truncate_file(directory):
    (directory / VAL_FILE).chmod(0o644)
    os.truncate(directory / VAL_FILE, 3000)


def delete_file(directory):
    (directory / VAL_FILE).unlink()


def change_frame_rate(directory):
    replace_bytes(directory / "manifest.json", b'"fps": 1.0', b'"fps": 5.0')


def truncate_manifest(directory):
    os.truncate(directory / "manifest.json", 100)


def delete_manifest(directory):
    (directory / "manifest.json").unlink()


def assert_intact(dataset):
    (video,) = dataset.for_trials().val
    assert (video.inputs == 1).all()
    np.testing.assert_array_equal(video.phases, LABELS)
    assert dataset.description.fps == 1


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (corrupt_inputs, f"{VAL_FILE} has changed"),
        (corrupt_labels, f"{VAL_FILE} has changed"),
        (truncate_file, f"{VAL_FILE} has changed"),
        (delete_file, f"{VAL_FILE} is missing"),
        (change_frame_rate, "manifest.json has changed"),
        (truncate_manifest, "manifest.json is not a valid"),
        (delete_manifest, "manifest.json is missing"),
    ],
)
def test_corruption_after_a_verification_is_detected_and_repaired(corrupt, message):
    dataset = publish_dataset()
    assert_intact(dataset)
    corrupt(dataset.path)
    with pytest.raises(UserError, match=f"is corrupt: {message}.*searchlab ingest"):
        check_space(toy.make_space(data="d"))
    assert publish_dataset().fingerprint == dataset.fingerprint
    assert_intact(Store().open("d"))


@pytest.mark.parametrize("corrupt", [corrupt_inputs, corrupt_labels, truncate_file, delete_file])
def test_dataset_without_checksums_is_verified_by_its_fingerprint(corrupt):
    dataset = publish_dataset()
    expected = dataset.checksums
    (dataset.path / "checksums.json").unlink()
    assert_intact(Store().open("d"))
    assert checksums.read_checksums(dataset.path) == expected

    (dataset.path / "checksums.json").unlink()
    corrupt(dataset.path)
    with pytest.raises(CorruptDatasetError):
        Store().open("d").for_trials()
    assert_intact(publish_dataset())


def test_corrupt_dataset_is_not_replaced_by_other_content_and_can_be_removed():
    dataset = publish_dataset()
    corrupt_inputs(dataset.path)
    with pytest.raises(UserError, match="never change"):
        publish_dataset(value=2.0)
    truncate_manifest(dataset.path)
    remove_dataset(Store(), "d", force=False)
    assert not dataset.path.exists()


def test_file_is_read_once_a_node_and_again_after_a_change_or_the_ttl(monkeypatch):
    dataset = publish_dataset()
    read_names = []
    compute_checksum = filesystem.compute_checksum

    def record_read(path):
        if path.suffix == ".arrow":
            read_names.append(path.name)
        return compute_checksum(path)

    monkeypatch.setattr(filesystem, "compute_checksum", record_read)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Store().open("d").for_trials(), range(8)))
    assert read_names == ["train-0000.arrow", VAL_FILE]
    os.utime(dataset.path / VAL_FILE, (0, 0))
    Store().open("d").for_trials()
    assert read_names[2:] == [VAL_FILE]
    monkeypatch.setattr(checksums, "MARKER_TTL_SECONDS", 0)
    Store().open("d").for_trials()
    assert read_names[3:] == ["train-0000.arrow", VAL_FILE]


def test_corruption_during_a_trial_stops_the_sweep_before_a_wrong_score_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("FILE_TO_CORRUPT", str(publish_dataset().path / VAL_FILE))
    path = media.write_file(tmp_path / "corrupting.py", CORRUPTING_TRAINABLE)
    space = toy.make_space(trainable=f"{path}:Corrupting", data="d", trials=3, epochs=3, asha=False)
    with pytest.raises(UserError, match=f"{VAL_FILE} has changed"):
        run_inline(space)
    publish_dataset()
    losses = [[epoch.metrics["loss"] for epoch in trial.history] for trial in run_inline(space).trials]
    assert losses == [[1, 1, 1]] * 3


def test_repeated_ingest_repairs_encoded_videos(tmp_path):
    for video in range(3):
        media.write_frames(tmp_path / "frames" / f"v{video}", range(2), video)
    dataset = media.ingest_dataset("frames", tmp_path / "frames")
    expected = np.array(dataset.videos("val")[0].inputs)
    (path,) = dataset.path.glob("val-*")
    path.unlink()
    repaired = media.ingest_dataset("frames", tmp_path / "frames")
    np.testing.assert_array_equal(repaired.videos("val")[0].inputs, expected)


def test_corrupt_demo_is_generated_again():
    dataset = Store().open("demo-features")
    expected = np.array(dataset.videos("val")[0].inputs)
    replace_bytes(dataset.path / "val-0010.arrow", expected[0].tobytes(), bytes(expected[0].nbytes))
    np.testing.assert_array_equal(Store().open("demo-features").videos("val")[0].inputs, expected)


def upload_dataset(dataset, storage_root):
    """Return the driver's location, and that of a node that does not mount the workspace."""
    location = DatasetLocation.from_dataset(dataset, Storage(str(storage_root)) / "datasets")
    location.upload_dataset()
    return location, replace(location, path=storage_root / "unmounted")


@pytest.mark.parametrize("corrupt", [corrupt_inputs, change_frame_rate, delete_manifest])
def test_corrupt_node_cache_is_downloaded_again(tmp_path, corrupt):
    _, node_location = upload_dataset(publish_dataset(), tmp_path / "shared")
    corrupt(node_location.open_dataset().path)
    assert_intact(node_location.open_dataset())


def test_corrupt_copy_in_the_shared_storage_is_rejected_and_uploaded_again(tmp_path):
    location, node_location = upload_dataset(publish_dataset(), tmp_path / "shared")
    corrupt_labels(tmp_path / "shared" / "datasets" / location.trial_key)
    with pytest.raises(CorruptDatasetError, match=f"shared/datasets.*{VAL_FILE} has changed. Resume"):
        node_location.open_dataset()
    location.upload_dataset()
    assert_intact(node_location.open_dataset())


def test_removal_deletes_shared_copies_and_retries_unreachable_ones(cli, tmp_path, cache_directory):
    dataset = publish_dataset()
    _, node_location = upload_dataset(dataset, tmp_path / "first")
    upload_dataset(dataset, tmp_path / "second")
    kept_location, _ = upload_dataset(publish_dataset("kept"), tmp_path / "first")
    node_location.open_dataset()
    (tmp_path / "second").rename(tmp_path / "detached")

    stderr = cli("datasets", "d", "--remove", code=1).stderr
    assert f"{tmp_path}/second/datasets/{dataset.trial_key}" in stderr
    assert Store().list_names() == ["kept"]
    assert kept_location.storage.list_keys() == [kept_location.trial_key]
    assert not list(cache_directory.rglob("*.arrow"))

    (tmp_path / "detached").rename(tmp_path / "second")
    assert len(remove_dataset(Store(), "d", force=False).deleted_copies) == 1
    assert not list((tmp_path / "second").rglob("*.arrow"))
    with pytest.raises(UserError, match="no dataset named"):
        remove_dataset(Store(), "d", force=False)


def test_removal_deletes_an_unrecorded_copy_in_the_storage_of_a_sweep(home, tmp_path):
    upload_dataset(publish_dataset(), tmp_path / "shared")
    run_inline(toy.make_space(data="d", trials=1, epochs=1, storage=str(tmp_path / "shared")))
    shutil.rmtree(home / "datasets" / ".uploads")
    with pytest.raises(UserError, match="--force"):
        remove_dataset(Store(), "d", force=False)
    assert list((tmp_path / "shared").rglob("*.arrow"))
    remove_dataset(Store(), "d", force=True)
    assert not list((tmp_path / "shared").rglob("*.arrow"))


def test_node_deletes_its_cached_copy_of_a_removed_dataset(tmp_path, monkeypatch):
    storage_names = {"d": "shared", "kept": "shared", "other": "elsewhere"}
    locations = {
        name: upload_dataset(publish_dataset(name), tmp_path / root)[1] for name, root in storage_names.items()
    }
    cache_paths = {name: location.open_dataset().path for name, location in locations.items()}
    with monkeypatch.context() as driver_environment:
        driver_environment.setenv("XDG_CACHE_HOME", str(tmp_path / "driver-cache"))
        remove_dataset(Store(), "d", force=False)
    assert cache_paths["d"].exists()
    locations["kept"].prepare_node()
    assert [name for name, path in cache_paths.items() if path.exists()] == ["kept", "other"]
