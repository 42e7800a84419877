import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Run each test in a directory of its own, which does not contain the workspace."""
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    return directory
