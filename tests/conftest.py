import gc
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings
from running import PROGRAM

from searchlab.tracking.client import create_client

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import, which torch may trigger in any test
gc.set_threshold(100_000)  # As the CLI does. At the default, importing the libraries triggers hundreds of collections.


@pytest.fixture(autouse=True, scope="module")
def freeze_objects():
    """Exclude the imported libraries from later collections. Each inline sweep runs a full one."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Give every test its own workspace, and return that SEARCHLAB_HOME."""
    monkeypatch.setenv("SEARCHLAB_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Return an mlflow.db for tests to copy, because creating its schema takes seconds."""
    directory = tmp_path_factory.mktemp("empty")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SEARCHLAB_HOME", str(directory))
        monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
        create_client()
    return directory / "mlflow.db"


@pytest.fixture
def database(home, empty_database):
    """Give the workspace a copy of `empty_database`."""
    home.mkdir(exist_ok=True)
    shutil.copy(empty_database, home)


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("SEARCHLAB_TEST_DATA")
    if not directory:
        pytest.skip("SEARCHLAB_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def cli():
    """Run `searchlab ARGS` in a subprocess, and check its exit code. With --json, return the parsed document."""

    def run_command(*args, code=0, program=PROGRAM, **options):
        command = [*program, *map(str, args)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
        assert process.returncode == code, process.stdout + process.stderr
        return json.loads(process.stdout) if "--json" in args and process.stdout else process

    return run_command
