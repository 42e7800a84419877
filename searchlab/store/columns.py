"""The Arrow file of one group: named NumPy arrays with the same row count."""

import hashlib
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from searchlab.errors import UserError


def write_columns(columns: Mapping[str, np.ndarray], path: Path) -> dict[str, str]:
    """Write C-contiguous `columns` as one record batch, so that each maps back as one array. Return their digests."""
    batch = pa.RecordBatch.from_arrays([_convert_to_arrow(values) for values in columns.values()], list(columns))
    with ThreadPoolExecutor(1) as executor, path.open("wb") as file:
        digests = executor.map(compute_digest, columns.values())
        with pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)
        file.flush()
        os.fsync(file.fileno())
    return dict(zip(columns, digests, strict=True))


def read_columns(path: Path) -> dict[str, np.ndarray]:
    """Return read-only views of the memory-mapped file."""
    # Copy-on-write: processes share the pages, and an accidental write reaches neither the file nor other trials.
    batch = pa.ipc.open_file(pa.py_buffer(np.memmap(path, mode="c"))).get_batch(0)
    return {name: _view_as_numpy(batch[name]) for name in batch.schema.names}


def compute_digest(values: np.ndarray) -> str:
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(values.data)
    return digest.hexdigest()


def _convert_to_arrow(values: np.ndarray) -> pa.Array:
    """Avoid `pa.array`, which imports pandas."""
    if values.dtype.kind not in "fiu" or values.dtype.itemsize > 8 or not values.dtype.isnative:
        raise UserError(f"Cannot store an array of dtype {values.dtype}. Convert it to float32, or an integer dtype.")
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values)])
    if values.ndim == 1:
        return flat
    tensor_type = pa.fixed_shape_tensor(flat.type, values.shape[1:])
    rows = pa.Array.from_buffers(tensor_type.storage_type, len(values), [None], children=[flat])
    return pa.ExtensionArray.from_storage(tensor_type, rows)


def _view_as_numpy(column: pa.Array) -> np.ndarray:
    """Avoid `to_numpy`, which would import pandas in every worker."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        value_type = column.type.value_type
        shape = (len(column), *column.type.shape)
    else:
        value_type = column.type
        shape = (len(column),)
    view = np.frombuffer(column.buffers()[-1], value_type.to_pandas_dtype(), math.prod(shape)).reshape(shape)
    view.flags.writeable = False
    return view
