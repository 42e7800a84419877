from dataclasses import replace

import pytest

from searchlab.store import Store
from searchlab.video.demo import features as demo


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    return (
        Store(tmp_path_factory.mktemp("store"))
        .publish_dataset("demo", demo.DESCRIPTION, demo.generate_videos())
        .for_trials()
    )


@pytest.fixture(scope="session")
def small_data(demo_data):
    return replace(demo_data, train=demo_data.train[:3], val=demo_data.val[:2])
