import ast
import hashlib
import pickle
import traceback
from dataclasses import asdict, replace

import pytest
from media import write_file
from pydantic import TypeAdapter

from searchlab.provenance.source import BUILT_INS, Source

CODE = 'class Net:\n    """A network."""\n    def step(self):\n        return 1 / 0\n'
FORMAT_1_DIGEST = hashlib.sha256(ast.unparse(ast.parse(CODE)).encode()).hexdigest()[:16]
FORMAT_1_SAHC = {
    "module": "searchlab.trainables.sahc",
    "attribute": "Sahc",
    "digests": {"train.py": "1b139eec6530dc41"},
    "root": None,
    "files": None,
}


def read_user_source(directory, code=CODE, attribute="Net"):
    write_file(directory / "user_net.py", code)
    return Source.from_reference(f"user_net.py:{attribute}", directory)


def test_source_round_trips(tmp_path):
    source = read_user_source(tmp_path)
    adapter = TypeAdapter(Source)
    assert adapter.validate_json(adapter.dump_json(source)) == source
    assert pickle.loads(pickle.dumps(source)) == source
    assert Source(**asdict(source)) == source


def test_format_1_built_in_is_version_1_and_keeps_its_code_digest(tmp_path):
    stored = Source(**FORMAT_1_SAHC)
    assert stored.describe_change(replace(Source.from_reference("sahc", tmp_path), version=1)) is None
    assert stored.code_digest == Source(**asdict(stored)).code_digest == "12e7c340acb6"


def test_built_in_is_identified_by_version(tmp_path, monkeypatch):
    version = BUILT_INS["sahc"].version
    before = Source.from_reference("sahc", tmp_path)
    assert before.digests == {}
    assert before.describe_installed_change() is None
    assert not before.has_same_code(Source.from_reference("vae", tmp_path))
    monkeypatch.setitem(BUILT_INS, "sahc", BUILT_INS["sahc"]._replace(version=version + 1))
    after = Source.from_reference("sahc", tmp_path)
    assert before.describe_installed_change() == f"the version of Sahc was {version}, and is now {version + 1}"
    assert not before.has_same_code(after)
    assert before.code_digest != after.code_digest


@pytest.mark.parametrize("is_format_1", [False, True])
def test_user_code_change_is_described(tmp_path, is_format_1):
    stored = read_user_source(tmp_path)
    if is_format_1:
        stored = Source("user_net", "Net", {"user_net.py": FORMAT_1_DIGEST}, stored.root, stored.files)
    assert stored.describe_change(read_user_source(tmp_path, CODE.replace("A network", "Edited"))) is None
    other_class = read_user_source(tmp_path, attribute="Other")
    assert stored.describe_change(other_class) == "trainable was user_net:Net, and is now user_net:Other"
    assert stored.has_same_code(other_class)
    edited = read_user_source(tmp_path, CODE.replace("1 / 0", "1 / 2"))
    assert stored.describe_change(edited) == "the trainable's code changed, in user_net.py"
    assert stored.describe_installed_change() is None


def test_format_1_installed_code_is_compared_with_installed_files(tmp_path, monkeypatch):
    path = write_file(tmp_path / "installed_net.py", CODE)
    monkeypatch.syspath_prepend(tmp_path)
    stored = Source("installed_net", "Net", {"installed_net.py": FORMAT_1_DIGEST})
    assert stored.describe_installed_change() is None
    write_file(path, CODE.replace("1 / 0", "1 / 2"))
    assert stored.describe_installed_change() == "the trainable's code changed, in installed_net.py"
    path.unlink()
    assert stored.has_same_code(replace(stored))


def test_installed_code_includes_relative_imports_from_parent_package(tmp_path, monkeypatch):
    files = {
        "__init__.py": "",
        "net/__init__.py": "from ..adam import Adam\nfrom .. import schedule",
        "adam.py": "from .maths import root\nAdam = 1",
        "maths.py": "root = 1",
        "schedule.py": "",
        "other/__init__.py": "",
    }
    for name, text in files.items():
        write_file(tmp_path / "zoo_of_models" / name, text)
    monkeypatch.syspath_prepend(tmp_path)
    before = Source.from_installed("zoo_of_models.net", "Net")
    assert set(before.digests) == {"__init__.py", "../adam.py", "../maths.py", "../schedule.py"}
    write_file(tmp_path / "zoo_of_models/maths.py", "root = 2")
    assert before.describe_installed_change() == "the trainable's code changed, in ../maths.py"


def test_traceback_shows_snapshot_after_file_is_edited(tmp_path):
    source = read_user_source(tmp_path)
    write_file(tmp_path / "user_net.py", CODE.replace("1 / 0", "1 / 2"))
    with pytest.raises(ZeroDivisionError) as error_info:
        source.load_class()().step()
    assert traceback.extract_tb(error_info.tb)[-1].line == "return 1 / 0"
