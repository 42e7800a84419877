"""Change detection for the files that a trainable reads."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import toy
from inline import run_inline

from searchlab import UserError, confirm, promote
from searchlab.execution import driver
from searchlab.provenance.file_digest import compute_file_digest
from searchlab.provenance.input_files import are_inputs_equal
from searchlab.provenance.resource_files import ResourceFiles

READER = """
from pathlib import Path
from base import Toy

class Reader(Toy):
    def __init__(self, config, context):
        super().__init__(config, context)
        self.labels = Path("labels.csv").read_text()

    def step(self):
        count = Path("count.txt")
        count.write_text(count.read_text() + "x")
        return super().step()
"""


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"base.py": Path(toy.__file__).read_text(), "reader.py": READER, "labels.csv": "a", "count.txt": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, 0))
    return toy.make_space(trainable="reader.py:Reader", trials=2)


def test_changed_input_is_rejected_and_output_file_is_ignored(space, tmp_path):
    assert list(run_inline(space).inputs) == ["labels.csv"]
    assert len(run_inline(space | {"trials": 3}).trials) == 3
    (tmp_path / "labels.csv").write_text("b")
    with pytest.raises(UserError, match=r"labels\.csv, which the trainable reads, has changed"):
        run_inline(space | {"trials": 4})
    with pytest.raises(UserError, match=r"labels\.csv"):
        confirm()


def test_missing_relative_input_names_original_directory(space, tmp_path, monkeypatch):
    run_inline(space)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(UserError, match=f"the sweep was run in {tmp_path}"):
        confirm()


@pytest.mark.parametrize(
    "path",
    [
        'Path(__file__).with_name("labels.csv")',
        'Path(__file__).parent.parent / "labels.csv"',
        'Path.cwd() / "labels.csv"',
    ],
)
@pytest.mark.parametrize("move", [shutil.copytree, shutil.move])
def test_inputs_of_moved_project_are_checked_at_new_location(space, tmp_path, monkeypatch, path, move):
    code_directory = tmp_path / "first/code"
    code_directory.mkdir(parents=True)
    for name in ("base.py", "labels.csv", "count.txt"):
        for directory in (code_directory, code_directory.parent):
            shutil.copy2(name, directory)
    (code_directory / "reader.py").write_text(READER.replace('Path("labels.csv")', f"({path})"))
    space["trainable"] = "code/reader.py:Reader"
    monkeypatch.chdir(code_directory.parent)
    run_inline(space)
    monkeypatch.chdir(move(code_directory.parent, tmp_path / "second"))
    assert len(run_inline(space).trials) == 2  # no trial runs, so nothing is read at the new location
    for labels in (tmp_path / "second").rglob("labels.csv"):
        labels.write_text("b")
    with pytest.raises(UserError, match=r"second/(code/)?labels\.csv differs from .*first/"):
        run_inline(space | {"trials": 3})
    with pytest.raises(UserError, match="differs from"):
        confirm()


def test_file_sent_to_node_is_recorded_under_driver_path(space, tmp_path, monkeypatch):
    def create_remote_config(plan, *arguments, create_config=driver.create_worker_config, **options):
        config = replace(
            create_config(plan, *arguments, **options), resource_files=ResourceFiles.from_source(plan.source)
        )
        with monkeypatch.context() as patch:
            patch.setattr(ResourceFiles, "_are_files_present", lambda *_: False)
            return config.install_on_node()

    (tmp_path / "reader.py").write_text(READER.replace('Path("labels.csv")', 'Path(__file__).with_name("labels.csv")'))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(driver, "create_worker_config", create_remote_config)
    assert list(run_inline(space).inputs) == [str(tmp_path / "labels.csv")]


def test_champion_with_different_inputs_is_not_compared(space, tmp_path):
    promote(run_inline(space), model="m")
    (tmp_path / "labels.csv").write_text("b")
    os.utime(tmp_path / "labels.csv", (0, 0))
    with pytest.raises(UserError, match="files that its trainable reads"):
        promote(run_inline(space, "again"), model="m")


def test_equal_inputs_may_list_different_files():
    assert are_inputs_equal({}, {})
    assert are_inputs_equal({"a": "1", "b": "2"}, {"a": "1", "c": "3"})
    assert not are_inputs_equal({"a": "1", "b": "2"}, {"a": "1", "b": "3"})
    assert not are_inputs_equal({"a": "1"}, {"b": "2"})
    assert are_inputs_equal({"/one/a": "1", "/one/b": "2"}, {"/two/a": "1", "/two/b": "2"})
    assert not are_inputs_equal({"/one/a": "1", "/one/b": "2"}, {"/two/a": "1", "/two/b": "3"})


def test_digest_covers_every_byte_of_small_file(tmp_path):
    (tmp_path / "a").write_bytes(bytes(3_000_000))
    (tmp_path / "b").write_bytes(bytes(2_999_999) + b"x")
    assert compute_file_digest(tmp_path / "a") != compute_file_digest(tmp_path / "b")
