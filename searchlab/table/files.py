"""The Arrow file of one split. It is an IPC stream, in which each batch may have its own dictionaries."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from searchlab.table.hashing import hash_rows


def map_table(path: Path) -> pa.Table:
    return pa.ipc.open_stream(pa.memory_map(str(path))).read_all()


def hash_table(table: pa.Table | pa.RecordBatch, feature_names: Sequence[str]) -> np.ndarray:
    """Return uint64 [2, rows]: the hashes of the features, and of the other columns."""
    other_names = [name for name in table.schema.names if name not in feature_names]
    return np.stack([hash_rows(table.select(names).columns, len(table)) for names in (feature_names, other_names)])


class SplitDigest:
    """Digests a split's values, whatever its batch sizes."""

    def __init__(self) -> None:
        self._digests = {"inputs": hashlib.sha256(), "other": hashlib.sha256()}

    def add_rows(self, hashes: np.ndarray) -> None:
        """`hashes` is from `hash_table`."""
        for digest, values in zip(self._digests.values(), hashes, strict=True):
            digest.update(np.ascontiguousarray(values).data)

    def get_digests(self) -> dict[str, str]:
        return {name: digest.hexdigest() for name, digest in self._digests.items()}
