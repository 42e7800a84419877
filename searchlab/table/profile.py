"""Decide what each column of a new table is for, from a sample of its rows."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from searchlab.errors import UserError
from searchlab.table.description import Column, Kind, Problem, Unit
from searchlab.table.encoding import is_string
from searchlab.table.hashing import hash_rows
from searchlab.table.reader import UNNAMED_PREFIX

MAX_CATEGORIES = 10_000
MAX_CLASSES = 10_000
MAX_SMALL_CARDINALITY = 20
"""A column with no more distinct values is never an identifier, and a target of so few integers holds classes."""
MAX_CHANCE_DUPLICATES = 0.1
"""If a row is expected to have more duplicates by chance, identical rows count as independent observations."""
_INDEX_NAME = re.compile(rf"{UNNAMED_PREFIX}\d+|__index_level_\d+__")
_IDENTIFIER_NAME = re.compile(r"(?i:index|idx|row|(.*[\W_])?id)|.*[a-z](Id|ID)")


def describe_columns(sample: pa.Table, given_roles: Mapping[str, str]) -> list[Column]:
    """`given_roles` holds the roles that options have set, by column name."""
    labels = [sample[name] for name, role in given_roles.items() if role in ("target", "group")]
    columns = []
    for name, values in zip(sample.column_names, sample.columns, strict=True):
        kind = _detect_kind(values)
        role = given_roles.get(name) or _detect_role(name, values, kind, labels)
        columns.append(Column(name, str(values.type), kind, role))
    if not any(column.role == "feature" for column in columns):
        roles = ", ".join(f"{column.name} ({column.role})" for column in columns)
        raise UserError(f"No column is a feature: {roles}. Add one with --include-column.")
    return columns


def count_classes(batches: Iterable[pa.Array], target: Column, problem: Problem | None) -> dict[str, int]:
    """Return each class's row count, in the order of the values. Return {} for regression."""
    is_numeric = target.kind in ("float", "integer")
    if target.kind in ("timestamp", "other") or (problem == "regression" and not is_numeric):
        expected = "numbers" if problem == "regression" else "classes or numbers"
        raise UserError(f"The target {target.name!r} must hold {expected}, got type {target.type}.")
    if problem == "regression":
        return {}
    is_inferred = is_numeric and not problem
    counts: Counter[tuple[Any, str]] = Counter()
    for values in batches:
        distinct, value_counts = pc.value_counts(values).flatten()
        if len(distinct) <= MAX_CLASSES:
            keys = zip(distinct.to_pylist(), distinct.cast(pa.string()).to_pylist(), strict=True)
            counts.update(dict(zip(keys, value_counts.to_pylist(), strict=True)))
        class_count = max(len(counts), len(distinct))
        if is_inferred and (class_count > MAX_SMALL_CARDINALITY or any(value % 1 for value, _ in counts)):
            return {}
        if class_count > MAX_CLASSES:
            raise UserError(f"The target {target.name!r} has more than {MAX_CLASSES:,} classes, the limit.")
    if len(counts) < 2:
        raise UserError(f"The target {target.name!r} has the same value in every row.")
    if not problem and not is_numeric:
        _check_spellings([name for _, name in counts], target.name)
    if not problem and 2 * len(counts) > counts.total():
        if is_numeric:
            return {}
        if len(counts) > MAX_SMALL_CARDINALITY:
            raise UserError(
                f"The target {target.name!r} is text with {len(counts):,} distinct values in {counts.total():,} rows, "
                f"such as {next(iter(counts))[1]!r}. If those are classes, give --task classification."
            )
    return {name: counts[value, name] for value, name in sorted(counts)}


def _check_spellings(class_names: Sequence[str], target_name: str) -> None:
    spellings: dict[str, str] = {}
    for name in class_names:
        other_name = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(". "), name)
        if other_name != name:
            raise UserError(
                f"The target {target_name!r} has both {other_name!r} and {name!r}. Use one spelling, "
                "or give --task classification if they are different classes."
            )


def choose_unit(sample: pa.Table, feature_names: Sequence[str], row_count: int) -> Unit:
    """Keep identical rows together, unless the features have so few combinations that rows coincide by chance."""
    match_probability = math.prod(_estimate_match_probability(sample[name]) for name in feature_names)
    return "row" if match_probability * (row_count - 1) > MAX_CHANCE_DUPLICATES else "features"


def _estimate_match_probability(values: pa.ChunkedArray) -> float:
    """Return the probability that two different rows have the same value."""
    counts = _count_values(values)
    return float((counts * (counts - 1)).sum() / max(len(values) * (len(values) - 1), 1))


def _count_values(values: pa.ChunkedArray) -> np.ndarray:
    return np.unique(hash_rows([values], len(values)), return_counts=True)[1]


def _is_mostly_distinct(values: pa.ChunkedArray) -> bool:
    values = values.drop_null()
    return len(_count_values(values)) > max(MAX_SMALL_CARDINALITY, len(values) / 2)


def _detect_kind(values: pa.ChunkedArray) -> Kind:
    arrow_type = values.type
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        return "float"
    if pa.types.is_integer(arrow_type):
        return "integer"
    if pa.types.is_boolean(arrow_type):
        return "boolean"
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return "timestamp"
    if pa.types.is_dictionary(arrow_type) or (is_string(arrow_type) and not _is_mostly_distinct(values)):
        return "category" if len(_count_values(values)) <= MAX_CATEGORIES else "text"
    return "text" if is_string(arrow_type) else "other"


def _detect_role(name: str, values: pa.ChunkedArray, kind: Kind, labels: Sequence[pa.ChunkedArray]) -> str:
    """A row number or an identifier often follows the target's order, and would leak it."""
    if _INDEX_NAME.fullmatch(name):
        return "unused: it has no name"
    if kind in ("integer", "float") and _IDENTIFIER_NAME.fullmatch(name) and _is_mostly_distinct(values):
        return "unused: an identifier"
    if kind == "text":
        return "unused: free text or an identifier"
    if kind == "other":
        return "unused: no conversion for its type"
    if any(values.equals(label) for label in labels):
        return "unused: a copy of the target or the group"
    return "feature"
