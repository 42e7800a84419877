"""Derive one list of classes or tools from a set of label files, whatever spelling or numbering each uses."""

import difflib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from searchlab.errors import UserError
from searchlab.metrics.surgical import CHOLEC80, CHOLEC80_TOOLS, M2CAI16
from searchlab.video.data import UNLABELLED
from searchlab.video.ingest.labels.annotations import Annotations
from searchlab.video.ingest.names import format_names, make_natural_key
from searchlab.video.ingest.tables.cells import is_position, normalize_integer
from searchlab.video.ingest.tables.reader import read_table

CLASS_PRESETS = {"cholec80": CHOLEC80, "m2cai16": M2CAI16}
MAX_CLASSES = 1000
MIN_TYPO_SIMILARITY = 0.92
_UNKNOWN_CLASS_HINT = "Correct the file, or list the classes with --classes."


def normalize_class_name(name: str) -> str:
    """Return one key for `ClippingCutting` and `clipping and cutting`, but two for `Step 1-2` and `Step 12`."""
    name = re.sub(r"^'(?=[=+@-])", "", name)  # The apostrophe that escapes a spreadsheet formula.
    words = re.split(r"(?<=\w)(?:[ _]and[ _]|[\s_&-]+)(?=\w)", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d)\0|\0(?!\d)", "", "\0".join(words))


def parse_classes(option: str) -> tuple[tuple[str, ...], list[int]]:
    """Parse `--classes`: a preset, comma-separated names or a file. Return the names, and any numbers in the file."""
    if option.lower() in CLASS_PRESETS:
        return CLASS_PRESETS[option.lower()], []
    numbers: list[int] = []
    if os.path.isfile(option):  # noqa: PTH113 (a long list of names is not a valid path)
        names, numbers = _read_class_file(Path(option))
    elif "," in option:
        names = [name.strip() for name in option.split(",") if name.strip()]
    else:
        raise UserError(f"--classes takes {', '.join(CLASS_PRESETS)}, a file or comma-separated names, got {option!r}.")
    if not names or not all(names) or len(_normalize_names(names)) < len(names) or len(set(numbers)) < len(numbers):
        raise UserError(f"--classes must give each class one name and number, got: {format_names(names) or 'none'}.")
    return tuple(names), numbers


def match_surgical_classes(names: Iterable[str]) -> tuple[str, ...] | None:
    """Return Cholec80's or M2CAI16's classes if they include most of `names`."""
    keys = _normalize_names(name for name in names if not _is_integer(name))
    if 2 * len(keys & _normalize_names(M2CAI16)) <= len(keys):
        return None
    return M2CAI16 if normalize_class_name(M2CAI16[0]) in keys else CHOLEC80


def infer_classes(files: Sequence[Annotations]) -> tuple[str, ...]:
    """Return the sorted class numbers or names in `files`, each name in its most common spelling."""
    spellings = Counter(_list_names(files))
    if len(spellings) > MAX_CLASSES:
        path = max(files, key=lambda file: len(file.used_names)).table.path
        raise UserError(f"{path} and the other files have over {MAX_CLASSES} classes. See --label-column.")
    if spellings and all(map(_is_integer, spellings)):
        numbers = sorted(map(int, spellings))
        is_dense = numbers[-1] - numbers[0] < 2 * len(numbers)
        return tuple(map(str, range(numbers[0], numbers[-1] + 1) if is_dense else numbers))
    names_by_key: dict[str, str] = {}
    for name, _ in spellings.most_common():
        if not _is_integer(name):
            names_by_key.setdefault(normalize_class_name(name), name)
    _check_class_names(files, names_by_key, expect_numbers=2 * sum(map(_is_integer, spellings)) > len(spellings))
    return tuple(sorted(names_by_key.values(), key=make_natural_key))


def infer_scored_classes(truths: Sequence[Annotations], predictions: Sequence[Annotations]) -> tuple[str, ...]:
    """Return the classes of a prediction's probability columns if there are any, or else the classes of `truths`."""
    for prediction in predictions:
        titles = prediction.probability_titles
        if titles and _normalize_names(titles) >= _normalize_names(prediction.used_names):
            return match_surgical_classes(titles) or tuple(titles)
    files = [*truths, *predictions]
    classes = match_surgical_classes(_list_names(files)) or infer_classes(truths)
    numbers = _collect_class_numbers(predictions)
    # A prediction may use a class that these videos lack, but must not count from 1 where the truth counts from 0.
    has_more_numbers = classes and all(map(_is_integer, classes)) and len(numbers) > len(classes)
    if has_more_numbers and min(numbers) <= int(classes[0]) and int(classes[-1]) <= max(numbers):
        return infer_classes(files)
    return classes


def encode_phases(
    files: Sequence[Annotations], classes: Sequence[str], numbers: Sequence[int] = ()
) -> list[Annotations]:
    """Return `files` with each value an index into `classes`, or UNLABELLED. `numbers` are those of `classes`."""
    used_numbers = _collect_class_numbers(files)
    if used_numbers and not numbers and not any(map(_is_integer, classes)):
        first_number = 1 if min(used_numbers) > 0 else 0
        if first_number == 1 and max(used_numbers) < len(classes):
            raise UserError(
                f"The class numbers in {files[0].table.path} and the other files end at {max(used_numbers)} of "
                f"{len(classes)}, so they could count from 0 or from 1. Give --classes a file of NUMBER NAME lines."
            )
        numbers = range(first_number, first_number + len(classes))
    indices = {str(number): index for index, number in enumerate(numbers)}
    indices |= {normalize_class_name(name): index for index, name in enumerate(classes)}
    encoded = []
    for file in files:
        for name in file.used_names:
            if normalize_class_name(name) not in indices:
                raise _create_class_error(file, name, f"The classes are {format_names(classes, 20)}.")
        codes = np.array([indices.get(normalize_class_name(name), UNLABELLED) for name in file.names])
        encoded.append(replace(file, values=codes.take(file.values), names=classes))
    return encoded


def check_classes_in_train(files: Mapping[str, Annotations], splits: Mapping[str, str]) -> None:
    """Reject a class that no training video has. `files` are the results of `encode_phases`, by video name."""
    codes = {video: set(np.unique(file.values).tolist()) - {UNLABELLED} for video, file in files.items()}
    train_codes = {code for video in files if splits[video] == "train" for code in codes[video]}
    for video, file in files.items():
        if train_codes and codes[video] - train_codes:
            name = file.names[min(codes[video] - train_codes)]
            raise UserError(
                f"{file.table.path}: unknown class {name!r}, which {splits[video]} video {video} has "
                f"and no training video does. {_UNKNOWN_CLASS_HINT}"
            )


def match_tool_columns(files: Sequence[Annotations], classes: Sequence[str]) -> list[Annotations]:
    """Return `files` with their columns matched by name and put in one order."""
    tool_count = files[0].values.shape[1]
    default_names = tuple(f"Tool{index + 1}" for index in range(tool_count))
    if tuple(classes) == CHOLEC80 and tool_count == len(CHOLEC80_TOOLS):
        default_names = CHOLEC80_TOOLS
    names = next((tuple(file.names) for file in files if file.names), default_names)
    if _normalize_names(names) == _normalize_names(CHOLEC80_TOOLS):
        names = CHOLEC80_TOOLS
    matched = []
    for file in files:
        columns = {normalize_class_name(name): column for column, name in enumerate(file.names or names)}
        if columns.keys() != _normalize_names(names) or file.values.shape[1] != len(columns):
            actual = format_names(file.names, 20) or f"{file.values.shape[1]} tool columns"
            raise UserError(f"{file.table.path} has {actual}, but needs one column each for {format_names(names, 20)}.")
        order = [columns[normalize_class_name(name)] for name in names]
        matched.append(replace(file, values=file.values[:, order], names=names))
    return matched


def _read_class_file(path: Path) -> tuple[list[str], list[int]]:
    table = read_table(path, is_position, has_spaces_in_names=True)
    columns = [[normalize_integer(cell) for cell in column.to_pylist()] for column in table.columns]
    if len(columns) == 1:
        if table.titles[0] and table.line_numbers[0] > 2:
            raise UserError(f"{path}: {table.titles[0]!r} may be a header or a class. Start each line with a number.")
        return columns[0], []
    numbers = [column for column in columns if all(map(_is_integer, column))]
    titled = [columns[column] for column in table.find_columns("name", "phase")]
    names = [column for column in titled + columns if column not in numbers]
    if not numbers or not names:
        raise UserError(f"{path} needs NAME on every line, or NUMBER NAME, which allows a delimiter in the name.")
    pairs = sorted(zip(map(int, numbers[-1]), names[0], strict=True))
    return [name for _, name in pairs], [number for number, _ in pairs]


def _check_class_names(files: Sequence[Annotations], names_by_key: dict[str, str], *, expect_numbers: bool) -> None:
    """Reject a mix of numbers and names, and a name in a single file that is a likely typo of a name in several."""
    file_counts = Counter(key for file in files for key in _normalize_names(file.used_names))
    common_keys = [key for key in names_by_key if file_counts[key] > 1]
    for file in files:
        for name in file.used_names:
            if _is_integer(name) != expect_numbers:
                raise _create_class_error(file, name, f"Most classes are {'numbers' if expect_numbers else 'names'}.")
            key = normalize_class_name(name)
            if file_counts[key] > 1:
                continue
            # Step1 and Step2 are different classes.
            candidates = [other for other in common_keys if _remove_digits(other) != _remove_digits(key)]
            if matches := difflib.get_close_matches(key, candidates, n=1, cutoff=MIN_TYPO_SIMILARITY):
                raise _create_class_error(file, name, f"Is it {names_by_key[matches[0]]!r}?")


def _create_class_error(file: Annotations, name: str, detail: str) -> UserError:
    row = int(np.argmax(file.values == file.names.index(name)))
    return file.table.create_error(row, f"unknown class {name!r}. {detail} {_UNKNOWN_CLASS_HINT}")


def _list_names(files: Sequence[Annotations]) -> list[str]:
    return [name for file in files for name in file.used_names]


def _collect_class_numbers(files: Sequence[Annotations]) -> set[int]:
    return {int(name) for name in _list_names(files) if _is_integer(name)}


def _normalize_names(names: Iterable[str]) -> set[str]:
    return set(map(normalize_class_name, names))


def _is_integer(name: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,400}", name))


def _remove_digits(key: str) -> str:
    return re.sub(r"\d+", "", key)
