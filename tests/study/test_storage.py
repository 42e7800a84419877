import os
import shutil
from pathlib import Path

import pytest
import toy
from inline import run_inline

from searchlab.filesystem import create_directory_atomically, write_text_atomically
from searchlab.study.storage import CorruptDirectoryError, Storage


@pytest.fixture
def storage(tmp_path):
    storage = Storage(str(tmp_path / "storage"))
    with storage.write_directory("key") as directory:
        (directory / "layers").mkdir()
        (directory / "layers/weights").write_bytes(bytes(2**20))
    return storage


def test_directory_holds_only_the_files_that_were_written(storage):
    with storage.read_directory("key") as directory:
        assert [path.name for path in directory.rglob("*")] == ["layers", "weights"]
    assert storage.list_keys() == ["key"]
    storage.delete("key")
    assert not list(Path(storage.uri).iterdir())


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda key: (key / "layers/weights").write_bytes(bytes(2**20 - 1) + b"\1"), "layers/weights has changed"),
        (lambda key: (key / "layers/weights").write_bytes(b""), "layers/weights has changed"),
        (lambda key: (key / "layers/weights").unlink(), "layers/weights is missing"),
        (shutil.rmtree, "storage/key is missing"),
        (lambda key: key.with_name(".key.checksums").write_text("{"), r"\.key\.checksums is corrupt"),
    ],
)
def test_corrupt_directory_is_rejected(storage, corrupt, expected):
    corrupt(Path(storage.uri, "key"))
    with pytest.raises(CorruptDirectoryError, match=expected), storage.read_directory("key"):
        pass
    assert storage.list_keys() == ["key"]


def test_changed_checkpoint_of_the_winner_is_rejected():
    sweep = run_inline(toy.make_space(trials=1))
    (sweep.fetch_checkpoint(sweep.best) / "epoch").write_text("3")
    with pytest.raises(CorruptDirectoryError, match=f"{sweep.best.checkpoint} is corrupt: its file epoch has changed"):
        sweep.load_best()


def test_changed_checkpoint_is_fetched_again_from_the_shared_storage(tmp_path):
    sweep = run_inline(toy.make_space(trials=1, storage=str(tmp_path / "shared")))
    file = sweep.fetch_checkpoint(sweep.best) / "epoch"
    expected = file.read_text()
    file.write_text("3")
    assert (sweep.fetch_checkpoint(sweep.best) / "epoch").read_text() == expected != "3"

    file.write_text("3")
    Path(sweep.storage.uri, sweep.best.checkpoint, "epoch").write_text("3")
    with pytest.raises(CorruptDirectoryError, match=r"shared/.*epoch has changed"):
        sweep.fetch_checkpoint(sweep.best)


def test_parent_directory_is_synced_after_a_rename(tmp_path, monkeypatch):
    parent = tmp_path / "parent"
    parent.mkdir()
    synced_listings = []

    def record_sync(descriptor):
        if os.path.samestat(os.fstat(descriptor), parent.stat()):
            synced_listings.append(sorted(path.name for path in parent.iterdir()))

    monkeypatch.setattr(os, "fsync", record_sync)
    write_text_atomically(parent / "file", "text")
    with create_directory_atomically(parent / "directory"):
        pass
    assert synced_listings == [["file"], ["directory", "file"]]
