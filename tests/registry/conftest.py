import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from inline import run_inline

from searchlab.store import Store
from searchlab.tracking.client import create_client, get_tracking_uri
from searchlab.video.data import Description, Video

CENTROIDS_PATH = Path(__file__).with_name("centroids.py")
DEFAULT_SPLITS = ("train",) * 3 + ("val",) * 4 + ("test",) * 2


@pytest.fixture(autouse=True)
def use_database(database):
    """Creating MLflow's schema takes seconds."""


@pytest.fixture
def publish_dataset():
    def publish_videos(name="d", seed=0, splits=DEFAULT_SPLITS, names=None, classes=("a", "b", "c"), width=4, **fields):
        """Publish one video for each item of `splits`. `fields` go to the Description."""
        rng = np.random.default_rng(seed)
        phases = np.arange(60) // 20
        videos = [
            Video(
                names[index] if names else f"{name}{index}",
                split,
                np.arange(60) * 25,
                (2 * np.eye(width)[phases] + rng.normal(size=(60, width))).astype(np.float32),
                phases,
            )
            for index, split in enumerate(splits)
        ]
        return Store().publish_dataset(name, Description(classes, **fields), videos)

    return publish_videos


@pytest.fixture
def purge_experiment():
    def delete_and_collect(sweep, database_uri):
        """Permanently delete the experiment of `sweep` and its runs with `mlflow gc`."""
        client = create_client()
        experiment_id = client.get_run(sweep.read_run_ids()["parent"]).info.experiment_id
        client.delete_experiment(experiment_id)
        variables = {"MLFLOW_TRACKING_URI": get_tracking_uri(), "MLFLOW_DISABLE_TELEMETRY": "true"}
        command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", database_uri]
        output = subprocess.check_output(command, cwd=sweep.path, env=os.environ | variables, text=True)
        assert f"Experiment with ID {experiment_id} has been permanently deleted" in output

    return delete_and_collect


@pytest.fixture
def run_sweep(publish_dataset):
    def run_centroids(*start, name="s", data="d", **overrides):
        """Run the defaults as trial 0, and then each configuration of `start`."""
        if data == "d":
            publish_dataset()
        space = {"trainable": f"{CENTROIDS_PATH}:Centroids", "data": data, "metric": "val/accuracy", "mode": "max"}
        return run_inline(space | {"epochs": 1, "sampler": "grid", "start": list(start)} | overrides, name)

    return run_centroids
