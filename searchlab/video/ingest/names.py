"""Parse, compare and sort the names of videos and their files."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".mxf"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
FEATURE_SUFFIXES = {".npy", ".npz", ".parquet", ".pq"}
TABLE_SUFFIXES = {".txt", ".csv", ".tsv", ".json"}
TAG_PATTERN = re.compile(
    r"(?:[-_. ]+(?:phase|tool|timestamp|pred|prediction|label|annotation|truth|gt|feature|feat|frame)s?)+$", re.I
)


def normalize_video_name(name: str) -> str:
    """Return one key for `video01`, `Video_1.mp4` and `video01-phase.txt`."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (a name from a split file need not be a valid path)
    if suffix.lower() not in VIDEO_SUFFIXES | FEATURE_SUFFIXES | TABLE_SUFFIXES:
        stem = name
    parts = re.findall(r"\d+|[^\W\d_]+", TAG_PATTERN.sub("", unicodedata.normalize("NFKC", stem)).casefold())
    return " ".join(part.lstrip("0") or "0" for part in parts) or stem


def normalize_video_path(path: str) -> str:
    return normalize_video_name(_get_basename(path))


def pair_names(videos: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return the entry of `names` for each video that has one: by name or, if no name matches, by number alone."""
    key_functions: list[Callable[[str], str]] = [
        normalize_video_path,
        lambda name: re.sub(r" capture \d+$", "", normalize_video_path(name)),  # JIGSAWS' suffix for a camera
        lambda name: " ".join(re.findall(r"\d+", normalize_video_path(name))),
    ]
    for make_key in key_functions:
        names_by_key = {make_key(name): name for name in names}
        # A key must identify one name and one video. Spellings of one name count once.
        counts = Counter(map(make_key, {normalize_video_path(name): name for name in names}.values()))
        counts.update(map(make_key, videos))
        keys = {video: make_key(video) for video in videos}
        pairs = {
            video: names_by_key[key] for video, key in keys.items() if key and key in names_by_key and counts[key] == 2
        }
        if pairs:
            return pairs
    return {}


def parse_frame_number(image_path: str) -> int | None:
    """Return the last number in the file name: 125 for `video01/frame_000125.jpg`."""
    numbers = re.findall(r"\d+", _get_basename(image_path).rsplit(".", 1)[0])
    return int(numbers[-1]) if numbers and len(numbers[-1].lstrip("0")) < 16 else None


def is_image_name(name: str) -> bool:
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def make_natural_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key that puts `video2` before `video10`."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", name.casefold())]


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    names = list(names)
    text = ", ".join(names[:max_count])
    return f"{text} and {len(names) - max_count} more" if len(names) > max_count else text


def _get_basename(path: str) -> str:
    """Split on both POSIX and Windows separators."""
    return re.split(r"[/\\]", path)[-1]
