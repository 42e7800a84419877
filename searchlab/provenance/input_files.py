"""Detect changes in the files that a trainable reads. They are its data, so a change in one is a change of dataset."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from searchlab.provenance.file_digest import SAMPLE_DIGEST_LENGTH, are_digests_equal, compute_input_digest
from searchlab.provenance.file_listing import MISSING, is_pattern, list_matching_files, read_signature

OVERWRITTEN = "overwritten"
"""Reported in place of the digest of content that a trial read, and that was replaced before it could be hashed."""
NODE_PREFIX = "node:"
"""Marks a recorded path that the driver lacks, and that only workers can check."""


class RunLocation(NamedTuple):
    """The directories from which a trainable may have built its paths."""

    root: str | None
    """The directory of its code; None for installed code."""
    directory: str
    """The working directory."""

    @classmethod
    def from_current_directory(cls, root: str | None) -> "RunLocation":
        return cls(root, str(Path.cwd()))


def describe_reported_changes(recorded: Mapping[str, str], reported: Mapping[str, str | None]) -> list[str]:
    """Return a clause for each digest from a worker that contradicts the sweep's record."""
    changes = []
    for name in sorted(reported, key=is_pattern):
        digest = reported[name]
        expected = recorded.get(name) or recorded.get(NODE_PREFIX + name)
        if digest == OVERWRITTEN or (digest and expected and not are_digests_equal(digest, expected)):
            changes.append(_describe_change(name, is_missing=digest == MISSING))
    return changes


def select_input_updates(recorded: Mapping[str, str], reported: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the entries to journal: new digests, complete forms of format 1's, and None for recorded outputs."""
    updates: dict[str, str | None] = {}
    for name, digest in reported.items():
        key = name if name in recorded else NODE_PREFIX + name
        if key in recorded:
            if not digest or (digest != recorded[key] and digest.startswith(recorded[key])):
                updates[key] = digest
        elif digest and digest not in (MISSING, OVERWRITTEN):
            updates[key if read_signature(name) == MISSING else name] = digest
    return updates


def describe_input_changes(
    inputs: Mapping[str, str],
    previous_locations: Sequence[RunLocation],
    location: RunLocation,
    *,
    must_exist: bool = False,
) -> list[str]:
    """Return a clause for each file that differs for a run in `location`.

    Unless `must_exist` is set, a missing absolute path is no change: it may be on another machine.
    """
    changes = []
    for name in sorted(inputs, key=is_pattern):
        if name.startswith(NODE_PREFIX):
            continue
        is_absolute = Path(name).is_absolute()
        paths = [name, *_list_moved_paths(name, previous_locations, location)] if is_absolute else [name]
        digests = {path: digest for path in paths if (digest := compute_input_digest(path)) != MISSING}
        changed_paths = [path for path, digest in digests.items() if not are_digests_equal(digest, inputs[name])]
        if name in changed_paths:
            changes.append(_describe_change(name))
        elif changed_paths:
            changes.append(f"{changed_paths[0]} differs from {name}, which the trainable read")
        elif not digests and not is_absolute:
            directory = previous_locations[-1].directory
            changes.append(f"{name}, which the trainable reads, does not exist here; the sweep was run in {directory}")
        elif not digests and must_exist:
            changes.append(_describe_change(name, is_missing=True))
    return changes


def describe_changed_files(inputs: Mapping[str, str], locations: Sequence[RunLocation]) -> list[str]:
    """Return a clause for each file that has other content where the sweep last ran. A missing file is no change."""
    last = locations[-1]
    absolute_inputs = {
        str(Path(last.directory, name)): digest for name, digest in inputs.items() if not name.startswith(NODE_PREFIX)
    }
    return describe_input_changes(absolute_inputs, locations, last)


def _describe_change(name: str, *, is_missing: bool = False) -> str:
    if is_missing:
        return f"{name}, which the trainable reads, is missing"
    if not is_pattern(name):
        return f"{name}, which the trainable reads, has changed"
    newest_path = max(list_matching_files(name), key=lambda path: os.lstat(path).st_ctime_ns, default=None)
    detail = f" (the newest is {newest_path})" if newest_path else ""
    return f"a file was added to or removed from {name}, which the trainable reads{detail}"


def _list_moved_paths(name: str, previous_locations: Sequence[RunLocation], location: RunLocation) -> list[str]:
    """Return what `name` is now if it was built from `__file__` or the working directory, and the project has moved."""
    paths = set()
    for previous_location in previous_locations:
        for old_base, new_base in zip(previous_location, location, strict=True):
            if old_base and new_base and old_base != new_base:
                paths.add(os.path.normpath(Path(new_base, os.path.relpath(name, old_base))))
    return sorted(paths - {name})


def are_inputs_equal(left: Mapping[str, str], right: Mapping[str, str]) -> bool:
    """Return whether two records of digests by path may describe the same data.

    Trials with other parameters read other files, so records of the same data may list different files, in other
    directories. They must share a digest, and agree on each path and each file name that both have.
    """
    if left == right:
        return True
    left_by_name = _group_by_file_name(left)
    right_by_name = _group_by_file_name(right)
    return (
        _share_digest(set(left.values()), set(right.values()))
        and all(are_digests_equal(left[path], right[path]) for path in left.keys() & right.keys())
        and all(_share_digest(left_by_name[name], right_by_name[name]) for name in left_by_name.keys() & right_by_name)
    )


def _share_digest(left: set[str], right: set[str]) -> bool:
    """Return whether any pair satisfies `are_digests_equal`, in linear time."""
    left_prefixes = {digest[:SAMPLE_DIGEST_LENGTH] for digest in left}
    right_prefixes = {digest[:SAMPLE_DIGEST_LENGTH] for digest in right}
    return bool(left & (right | right_prefixes) or right & left_prefixes)


def _group_by_file_name(inputs: Mapping[str, str]) -> dict[str, set[str]]:
    digests = defaultdict(set)
    for path, digest in inputs.items():
        digests[Path(path).name].add(digest)
    return digests
