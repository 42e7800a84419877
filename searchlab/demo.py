"""Small seeded synthetic datasets, generated on first use."""

from typing import Any

from searchlab.store import Store


def open_dataset(name: str) -> Any:
    """Open a dataset of the workspace's store, such as `demo-features` or `demo-frames`."""
    return Store().open(name)
