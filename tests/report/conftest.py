import numpy as np
import pytest
from inline import run_inline
from report.fake_trainables import METRIC, SPECIAL_NAMES, make_space

from searchlab.store import Store
from searchlab.video.data import Description, Video


@pytest.fixture
def phase_sweep():
    """A phase sweep on synthetic data, with special characters in every user-supplied name."""
    rng = np.random.default_rng(0)
    videos = []
    for index, split in enumerate(["train"] * 3 + ["val"] * 5 + ["test"] * 2):
        phases = np.repeat(np.arange(5), rng.integers(20, 40, 5) + np.array([0, 0, 60, 0, 0]))
        inputs = (2 * np.eye(5)[phases] + rng.normal(size=(len(phases), 5))).astype(np.float32)
        videos.append(Video(f"{index}{SPECIAL_NAMES[index % 5]}", split, np.arange(len(phases)), inputs, phases))
    Store().publish_dataset("special-names", Description(classes=SPECIAL_NAMES, synthetic=True), videos)
    params = {"bias": {"choices": [0.0, 3.0]}, "kind": {"choices": SPECIAL_NAMES}}
    settings = {"data": "special-names", "metric": METRIC, "epochs": 2, "sampler": "grid", "seeds": 2, "asha": False}
    return run_inline(make_space("ArgmaxPhases", params=params, **settings), "phases")
