import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from searchlab.errors import UserError
from searchlab.store import Store, load_dataset
from searchlab.video.data import Description, Video

DESCRIPTION = Description(classes=("a", "b"))


def generate_videos(seed=0, shape=(4,)):
    rng = np.random.default_rng(seed)
    for name, split, rows in [("v1", "train", 9), ("v2", "val", 1), ("secret", "test", 5)]:
        inputs = rng.integers(0, 255, (rows, *shape)).astype(np.float32 if len(shape) == 1 else np.uint8)
        yield Video(name, split, np.arange(rows) * 25, inputs, rng.integers(0, 2, rows), rng.integers(0, 2, (rows, 3)))


@pytest.mark.parametrize("shape", [(1,), (4,), (6, 5, 3), (1, 1, 3)])
def test_published_columns_round_trip(shape):
    dataset = Store().publish_dataset("d", DESCRIPTION, generate_videos(shape=shape))
    for expected in generate_videos(shape=shape):
        (actual,) = dataset.videos(expected.split)
        assert actual.name == expected.name
        for column in ("frames", "inputs", "phases", "tools"):
            np.testing.assert_array_equal(getattr(actual, column), getattr(expected, column))


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_inputs_are_a_view_of_the_mapped_file():
    dataset = Store().publish_dataset("d", DESCRIPTION, generate_videos())
    (video,) = dataset.videos("train")
    (mapping,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(dataset.path) in line]
    start, end = (int(address, 16) for address in mapping.split()[0].split("-"))
    assert start <= video.tensor().data_ptr() < end


def test_trial_cannot_modify_the_store():
    dataset = Store().publish_dataset("d", DESCRIPTION, generate_videos())
    (video,) = dataset.videos("train")
    with pytest.raises(ValueError, match="read-only"):
        video.inputs[0] = 0
    video.tensor().zero_()
    np.testing.assert_array_equal(dataset.videos("train")[0].inputs, next(generate_videos()).inputs)


def test_trial_data_has_no_reference_to_the_test_split():
    dataset = Store().publish_dataset("d", DESCRIPTION, generate_videos())
    pickled = pickle.dumps(dataset.for_trials())
    assert b"v2" in pickled
    assert b"secret" not in pickled
    assert str(dataset.path).encode() not in pickled


def test_fingerprint_depends_only_on_content():
    store = Store()
    first = store.publish_dataset("d", DESCRIPTION, generate_videos()).fingerprint
    assert store.publish_dataset("same", DESCRIPTION, reversed(list(generate_videos()))).fingerprint == first
    assert store.publish_dataset("other", DESCRIPTION, generate_videos(seed=1)).fingerprint != first


def test_dataset_is_immutable():
    store = Store()
    first = store.publish_dataset("d", DESCRIPTION, generate_videos()).fingerprint
    assert store.publish_dataset("d", DESCRIPTION, generate_videos()).fingerprint == first
    with pytest.raises(UserError, match="never change"):
        store.publish_dataset("d", DESCRIPTION, generate_videos(seed=1))
    with pytest.raises(UserError, match="never change"):
        store.publish_dataset("d", Description(classes=("a", "b"), fps=5), generate_videos())
    assert store.open("d").fingerprint == first


def test_failed_publication_leaves_no_files():
    store = Store()
    with pytest.raises(UserError, match="same shape"):
        store.publish_dataset("d", DESCRIPTION, [next(generate_videos()), *generate_videos(shape=(5,))])
    assert store.list_names() == []
    assert not list(store.root.rglob("*.arrow"))


def test_newer_format_is_rejected():
    manifest = Store().publish_dataset("d", DESCRIPTION, generate_videos()).path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        Store().open("d")


@pytest.mark.parametrize("name", ["../up", "", ".hidden", "a/b"])
def test_name_cannot_escape_the_store(name):
    with pytest.raises(UserError, match="cannot name a dataset"):
        Store().publish_dataset(name, DESCRIPTION, generate_videos())


def test_demo_dataset_is_generated_on_first_open_with_the_hashes_of_format_1():
    store = Store()
    with pytest.raises(UserError, match="no dataset named"):
        store.remove("demo-features")
    dataset = store.open("demo-features")
    assert store.list_names() == ["demo-features"]
    assert (dataset.fingerprint, dataset.trial_key) == ("fa7edfdc07ac7625", "f29fcda50a337905")
    assert "task" not in json.loads((dataset.path / "manifest.json").read_text())


def test_exported_trial_files_form_a_dataset_without_the_test_split(tmp_path):
    dataset = Store().publish_dataset("d", DESCRIPTION, generate_videos())
    files = dataset.export_trial_files(tmp_path)
    assert list(files) == ["train-0000.arrow", "val-0001.arrow", "checksums.json", "manifest.json"]
    copy_directory = tmp_path / "copy"
    copy_directory.mkdir()
    for name, path in files.items():
        shutil.copy(path, copy_directory / name)
    copy = load_dataset(copy_directory)
    assert "secret" not in files["manifest.json"].read_text()
    assert "test-" not in files["checksums.json"].read_text()
    assert [group.name for group in copy.get_groups("val")] == ["v2"]
    assert copy.trial_key == dataset.trial_key


def test_opening_a_dataset_does_not_import_pandas():
    Store().publish_dataset("d", DESCRIPTION, generate_videos())
    code = "import sys; from searchlab.store import Store; Store().open('d').for_trials(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pyarrow" in modules
    assert "pandas" not in modules


@pytest.mark.parametrize("shape", [(2, 3), (2, 2, 3)])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_float_rows_keep_their_dtype(shape, dtype):
    inputs = np.random.default_rng(0).normal(size=(4, *shape)).astype(dtype)
    (video,) = Store().publish_dataset("d", DESCRIPTION, [Video("v", "train", np.arange(4), inputs)]).videos("train")
    np.testing.assert_array_equal(video.inputs, inputs, strict=True)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([{"inputs": np.full((1, 2, 2, 3), 256)}], "uint8 cannot hold"),
        ([{"inputs": np.full((1, 2), 2**24 + 1)}], "float32 cannot hold"),
        ([{"inputs": np.zeros((1, 2)), "tools": np.full((1, 2), 0.5)}], "uint8 cannot hold"),
        ([{"inputs": np.ones((1, 2, 2), bool)}], "Cannot store an array of dtype bool"),
        ([{"inputs": np.ones((1, 2, 2), dtype)} for dtype in (np.int16, np.float16)], "the same dtype"),
    ],
)
def test_values_that_would_change_are_rejected(columns, message):
    videos = [Video(f"v{index}", "train", np.arange(1), **fields) for index, fields in enumerate(columns)]
    with pytest.raises(UserError, match=message):
        Store().publish_dataset("d", DESCRIPTION, videos)
