"""What is sent to other nodes and what is not. tests/cluster covers the transfer itself."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from searchlab import UserError, check_space
from searchlab.demo import open_dataset
from searchlab.execution import node_checks
from searchlab.execution.dataset_location import DatasetLocation
from searchlab.execution.node_checks import PACKAGE_DIRECTORY, list_worker_files
from searchlab.execution.ray.head import find_head
from searchlab.provenance import resource_files
from searchlab.provenance.resource_files import ResourceFiles
from searchlab.provenance.source import Source
from searchlab.store import Store
from searchlab.study.storage import Storage
from searchlab.tracking.client import redact_uri


@pytest.fixture(autouse=True)
def use_private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://key:hunter2@bucket/x", "AWS_SECRET_ACCESS_KEY"),
        ("s3://key:hun/ter2+hunter2@bucket", "AWS_SECRET_ACCESS_KEY"),
        ("s3://bucket?endpoint_override=me:hunter2@host", "AWS_SECRET_ACCESS_KEY"),
        ("s3://bucket?secret_key=hunter2", "only region"),
        ("ftp://me:hunter2@host/x", "s3://BUCKET"),
        ("s3:/bucket", "two slashes"),
        ("s3://", "s3://BUCKET"),
        ("s3://host:9000/bucket", "AWS_ENDPOINT_URL"),
    ],
)
def test_a_bad_storage_uri_is_rejected_and_not_echoed(uri, expected):
    with pytest.raises(UserError, match=expected) as error:
        check_space(toy.make_space(storage=uri))
    assert "hunter2" not in str(error.value)


def test_a_storage_uri_is_normalized():
    uri = check_space(toy.make_space(storage=" S3://lab/a@b/?region=eu-west-1")).space.storage
    assert (Storage(uri) / "sweeps").uri == "s3://lab/a@b/sweeps?region=eu-west-1"


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_no_password_shows_in_a_message(password):
    assert redact_uri(f"To postgresql://me:{password}@db/x, in vain") == "To postgresql://db/x, in vain"


def test_a_password_option_is_hidden_and_a_path_is_kept():
    assert redact_uri("postgresql://db/x?password=hunter2&a=b") == "postgresql://db/x?password=***&a=b"
    assert redact_uri("sqlite:////home/a@b/mlflow.db") == "sqlite:////home/a@b/mlflow.db"


@pytest.mark.parametrize("address", ["head", "ray://head:10001", "head:port", "head:99999", ":6379", "a..b:6379"])
def test_a_malformed_address_is_rejected(address):
    with pytest.raises(UserError, match="HOST:PORT"):
        find_head(address)


def test_the_same_videos_at_another_rate_are_not_taken_from_the_cache(tmp_path):
    first = open_dataset("demo-features")
    videos = [video for split in ("train", "val", "test") for video in first.videos(split)]
    for fps in (1.0, 5.0):
        dataset = Store().publish_dataset("lab", replace(first.description, fps=fps), videos)
        location = DatasetLocation.from_dataset(dataset, Storage(str(tmp_path / "shared")))
        location.upload_dataset()
        Store().remove("lab")
        cached = location.open_dataset()
        assert (cached.description.fps, cached.fingerprint) == (fps, first.fingerprint)
        assert len(cached.for_trials().train) == len(first.videos("train"))
        assert not cached.videos("test")


def test_only_small_files_that_the_code_names_are_sent(tmp_path, monkeypatch):
    project = tmp_path / "project"
    (project / "assets").mkdir(parents=True)
    (project / "reader.py").write_text(
        "import json, pathlib\n"
        "NAMES = ['.env', 'weights.bin', '../outside.txt']\n"
        "class Reader:\n"
        "    beside = json.loads((pathlib.Path(__file__).parent / 'assets' / 'words.json').read_text())\n"
        "    relative = pathlib.Path('assets/size.txt').read_text()\n"
    )
    texts = {"assets/words.json": json.dumps(["a"]), "assets/size.txt": "3", "weights.bin": "0" * 200}
    for name in ("assets/patients.csv", ".env", "../outside.txt", *texts):
        (project / name).write_text(texts.get(name, "secret"))
    monkeypatch.setattr(resource_files, "MAX_BYTES", 100)
    monkeypatch.chdir(project)
    source = Source.from_reference("reader.py:Reader", project)
    sent = ResourceFiles.from_source(source)
    assert (set(sent.files), list(sent.withheld)) == ({"assets/words.json", "assets/size.txt"}, ["weights.bin"])
    assert sent.install_on_node(source) == source

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    installed = sent.install_on_node(source)
    reader = installed.load_class()
    assert (reader.beside, reader.relative, sent.list_missing_files(installed)) == (["a"], "3", ["weights.bin"])


def test_the_software_check_covers_every_module_that_a_worker_imports():
    """The worker has a dataset, so that it also imports the task's code."""
    script = (
        "import sys; import searchlab.execution.ray.worker, searchlab.execution.node_checks, searchlab.trainables.sahc;"
        "import searchlab.execution.isolation.template, searchlab.execution.trial_runner;"
        "import pathlib, searchlab.store; searchlab.store.load_dataset(pathlib.Path(sys.argv[1])).for_trials();"
        "print(*(module.__file__ for name, module in sys.modules.items() if name.startswith('searchlab.')), sep='\\n')"
    )
    command = [sys.executable, "-c", script, open_dataset("demo-features").path]
    imported = map(Path, subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines())
    platform_files = {file for file in imported if "trainables" not in file.parts}
    assert PACKAGE_DIRECTORY / "execution" / "trial_runner.py" in platform_files
    assert platform_files <= set(list_worker_files())


def test_an_import_that_hangs_fails_the_node_check(tmp_path, monkeypatch):
    (tmp_path / "hanging.py").write_text("import time\ntime.sleep(60)\nclass Hanging: pass\n")
    monkeypatch.setattr(node_checks, "IMPORT_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(UserError, match=r"(?s)cannot load the trainable.*took more than 0\.1 s"):
        node_checks._check_trainable(Source.from_reference("hanging.py:Hanging", tmp_path))
