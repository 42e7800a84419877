"""Named, immutable, fingerprinted datasets: groups of rows, memory-mapped from Arrow files."""

from searchlab.store.catalog import Store
from searchlab.store.checksums import CorruptDatasetError
from searchlab.store.dataset import Dataset, load_dataset
from searchlab.store.manifest import SPLITS, Split

__all__ = ["SPLITS", "CorruptDatasetError", "Dataset", "Split", "Store", "load_dataset"]
