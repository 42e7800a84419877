from pathlib import Path

import numpy as np
import pytest
from inline import run_inline

from searchlab.store import Store
from searchlab.video.data import Description, Video

CENTROIDS_PATH = Path(__file__).parents[1] / "registry" / "centroids.py"


@pytest.fixture
def run_centroids():
    """Return a function that sweeps Centroids: its defaults as trial 0, and then each of the given configurations."""
    rng = np.random.default_rng(0)
    phases = np.arange(60) // 20
    videos = []
    for index, split in enumerate(["train"] * 3 + ["val"] * 4 + ["test"] * 2):
        inputs = (2 * np.eye(4)[phases] + rng.normal(size=(60, 4))).astype(np.float32)
        videos.append(Video(f"d{index}", split, np.arange(60) * 25, inputs, phases))
    Store().publish_dataset("d", Description(("a", "b", "c")), videos)

    def run_sweep(*start, name="s", **overrides):
        space = {"trainable": f"{CENTROIDS_PATH}:Centroids", "data": "d", "metric": "val/accuracy", "mode": "max"}
        return run_inline(space | {"epochs": 1, "sampler": "grid", "start": list(start)} | overrides, name)

    return run_sweep
