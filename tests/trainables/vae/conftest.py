from itertools import islice

import pytest

from searchlab.video.data import TrialData
from searchlab.video.demo import frames as demo


@pytest.fixture(scope="session")
def frames():
    """Return a dataset of the first three demo videos: two for training and one for validation."""
    videos = list(islice(demo.generate_videos(), 3))
    return TrialData("frames", "", demo.DESCRIPTION, (64, 64, 3), videos[:2], videos[2:])


@pytest.fixture
def no_cmdstan(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
