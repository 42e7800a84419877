"""Vectorised 64-bit hashes of Arrow values. Fingerprints and folds depend on them, so they must never change."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from searchlab.table.encoding import is_string

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
NULL_HASH = np.uint64(0xD6E8FEB86659FD93)
WORD_BYTES = 8


def hash_rows(columns: Iterable[Any], row_count: int) -> np.ndarray:
    """Return a uint64 for each row of `columns`, which are Arrow arrays or chunked arrays."""
    hashes = np.zeros(row_count, np.uint64)
    for column in columns:
        start = 0
        for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
            if len(chunk):
                mix_values(hashes[start : start + len(chunk)], _convert_to_words(chunk))
            start += len(chunk)
    return hashes


def mix_values(hashes: np.ndarray, values: Any) -> np.ndarray:
    """Update `hashes` in place, and return it."""
    hashes ^= values
    hashes *= MULTIPLIER
    hashes ^= hashes >> np.uint64(32)
    return hashes


def _convert_to_words(array: pa.Array) -> np.ndarray:
    """Return an unsigned integer for each value, equal for equal values."""
    if array.null_count == len(array):
        return np.full(len(array), NULL_HASH)
    if pa.types.is_dictionary(array.type):
        if len(array.dictionary) > len(array):
            return _convert_to_words(array.dictionary_decode())
        words = _convert_to_words(array.dictionary)[np.asarray(array.indices.fill_null(0))]
    elif pa.types.is_boolean(array.type):
        return _convert_to_words(array.cast(pa.int64()))
    elif pa.types.is_primitive(array.type) and array.type.byte_width <= WORD_BYTES:
        words = np.frombuffer(array.buffers()[1], f"u{array.type.byte_width}", array.offset + len(array))
        words = words[array.offset :]
    elif is_string(array.type):
        words = _hash_strings(array.cast(pa.large_string()))
    elif pa.types.is_decimal(array.type):
        return _convert_to_words(array.cast(pa.string()))
    else:
        return _convert_to_words(pa.array(list(map(repr, array.to_pylist()))))
    return np.where(np.asarray(array.is_valid()), words, NULL_HASH) if array.null_count else words


def _hash_strings(array: pa.LargeStringArray) -> np.ndarray:
    """Mix in WORD_BYTES of every string at a time."""
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, array.offset + len(array) + 1)[array.offset :]
    data = data_buffer[offsets[0] : offsets[-1]].to_pybytes() + bytes(WORD_BYTES)
    word_at_byte: np.ndarray = np.ndarray(len(data) - WORD_BYTES + 1, "<u8", data, strides=(1,))
    starts = offsets[:-1] - offsets[0]
    lengths = np.diff(offsets)
    hashes = lengths.astype(np.uint64)
    rows: Any = slice(None)
    while len(starts):
        excess_bits = 8 * (WORD_BYTES - np.minimum(lengths, WORD_BYTES))
        hashes[rows] = mix_values(hashes[rows], word_at_byte[starts] << excess_bits.view(np.uint64))
        unfinished = np.flatnonzero(lengths > WORD_BYTES)
        rows = unfinished if isinstance(rows, slice) else rows[unfinished]
        starts = starts[unfinished] + WORD_BYTES
        lengths = lengths[unfinished] - WORD_BYTES
    return hashes
