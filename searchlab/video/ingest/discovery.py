"""Find the video files, frame directories, feature files or label files under a directory, by video name."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from searchlab.errors import UserError
from searchlab.video.ingest.names import (
    TABLE_SUFFIXES,
    TAG_PATTERN,
    is_image_name,
    make_natural_key,
    normalize_video_name,
)

LabelKind = Literal["phase", "tool", "pred"]

_IGNORED_STEMS = {"readme", "license", "licence", "split", "classes", "mapping", "groups"}
# How well a file's name matches the kind of label.
_EXCLUDED, _FALLBACK, _NEUTRAL, _EXACT = range(4)


def find_source_files(directory: Path, suffixes: Collection[str], kind: str) -> dict[str, Path]:
    paths = list_files_by_suffix(directory, suffixes)
    if not paths:
        raise UserError(f"{directory} has no {kind} ({', '.join(sorted(suffixes))}).")
    return _index_by_name({path: qualify_video_name(path.stem, path, directory) for path in paths})


def find_frame_directories(directory: Path) -> dict[str, Path]:
    paths = [parent for parent, names in _walk_directory(directory) if any(map(is_image_name, names))]
    if not paths:
        raise UserError(f"{directory} has no images. --frames takes a directory with one subdirectory per video.")
    paths = [path for path in paths if path != directory] or paths
    is_nested = len(paths) > 1 and len({path.name for path in paths}) == 1  # video01/frames, video02/frames
    return _index_by_name(
        {path: qualify_video_name(path.parent.name if is_nested else path.name, path, directory) for path in paths}
    )


def find_label_files(directory: Path, kind: LabelKind) -> dict[str, list[Path]]:
    """Return each video's best candidates for its label file. `directory` may also have files of other kinds."""
    paths = list_files_by_suffix(directory, {*TABLE_SUFFIXES, ""})  # MS-TCN's results have no suffix.
    ranks = {path: _rank_label_file(path, kind) for path in paths if path.stem.casefold() not in _IGNORED_STEMS}
    # Fallbacks count only if there are no other files, so a prediction never replaces one video's missing truth.
    min_rank = _NEUTRAL if any(rank > _FALLBACK for rank in ranks.values()) else _FALLBACK
    videos: dict[str, tuple[str, list[Path]]] = {}
    for path in sorted(ranks, key=lambda path: -ranks[path]):
        if ranks[path] >= min_rank:
            name = qualify_video_name(TAG_PATTERN.sub("", path.stem), path, directory)
            _, candidates = videos.setdefault(normalize_video_name(name), (name, []))
            if not candidates or ranks[path] == ranks[candidates[0]]:
                candidates.append(path)
    return dict(videos.values())


def list_files_by_suffix(directory: Path, suffixes: Collection[str]) -> list[Path]:
    return [
        parent / name
        for parent, names in _walk_directory(directory)
        for name in names
        if Path(name).suffix.lower() in suffixes
    ]


def qualify_video_name(name: str, path: Path, root: Path) -> str:
    """Add the prefix `test_` in `test_dataset/`, because M2CAI16 numbers its training and test videos from 1 each."""
    is_test_video = path != root and path.parent.name == "test_dataset"
    return f"test_{name}" if is_test_video and not name.startswith("test") else name


def _rank_label_file(path: Path, kind: LabelKind) -> int:
    match = TAG_PATTERN.search(path.stem)
    tag = match[0].lower() if match else ""
    if "tool" in tag and "phase" not in tag and kind != "tool":
        return _EXCLUDED
    if "timestamp" in tag or ("pred" in tag and kind != "pred"):
        return _FALLBACK
    if "phase" in tag and "tool" not in tag and kind == "tool":
        return _FALLBACK
    if kind in tag:
        return _EXACT
    return _FALLBACK if path.suffix.lower() in (".json", "") else _NEUTRAL  # Beside text files, these are metadata.


def _walk_directory(directory: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory in the tree with its file names. Skip hidden entries, such as macOS's `._` files."""
    if not directory.exists():
        raise UserError(f"The directory {directory} does not exist.")
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory.")

    def raise_error(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

    for parent, subdirectories, names in os.walk(directory, onerror=raise_error, followlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        yield Path(parent), sorted(name for name in names if not name.startswith("."))


def _index_by_name(names: dict[Path, str]) -> dict[str, Path]:
    """Return the paths by untagged name, in natural order. Reject two paths that name the same video."""
    paths_by_key: dict[str, Path] = {}
    for path, name in names.items():
        other_path = paths_by_key.setdefault(normalize_video_name(name), path)
        if other_path != path:
            raise UserError(f"{other_path} and {path} name the same video. Remove one, or rename it if they differ.")
    paths = {TAG_PATTERN.sub("", name) or name: path for path, name in names.items()}
    return {name: paths[name] for name in sorted(paths, key=make_natural_key)}
