"""Assign videos to the train, val and test splits, keeping each group of videos in one split."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from searchlab.cells import MISSING_VALUES, normalize_text, parse_split
from searchlab.errors import UserError
from searchlab.metrics.surgical import CHOLEC80, M2CAI16
from searchlab.store import Split
from searchlab.video.data import EncoderInfo
from searchlab.video.ingest.names import format_names, normalize_video_name, normalize_video_path, pair_names
from searchlab.video.ingest.tables.cells import normalize_integer
from searchlab.video.ingest.tables.reader import Table, read_table


class SplitPreset(NamedTuple):
    last_train_video: int
    last_val_video: int
    video_count: int
    classes: tuple[str, ...]

    def get_split(self, video_number: int) -> Split:
        if video_number <= self.last_train_video:
            return "train"
        return "val" if video_number <= self.last_val_video else "test"


SPLIT_PRESETS = {
    "cholec80": SplitPreset(32, 40, 80, CHOLEC80),
    "cholec80-tecno": SplitPreset(40, 48, 80, CHOLEC80),
    "m2cai16": SplitPreset(20, 27, 41, M2CAI16),
}
HELD_OUT_FRACTION = 0.2  # for val and for test each


def assign_splits(
    videos: Sequence[str],
    option: str | None,
    seed: int,
    encoder: EncoderInfo | None,
    log: Callable[[str], None],
    groups: Mapping[str, str] | None = None,
) -> dict[str, Split]:
    """Return each video's split. `option` is `--split`: a preset, a file, or None to draw the splits from `seed`."""
    groups = groups or {video: video for video in videos}
    if option is None:
        return _draw_splits(groups, seed, encoder)
    if option.lower() in SPLIT_PRESETS:
        splits = _apply_preset(videos, option.lower(), log)
    elif not Path(option).is_file():
        raise UserError(f"--split {option} is neither a file nor a preset ({', '.join(SPLIT_PRESETS)}).")
    elif option.lower().endswith(".bundle"):
        splits = _select_videos(_read_bundles(Path(option)), videos, option, "split", log)
        if "val" not in splits.values():
            log(f"{option} has no val bundle beside it, so val is drawn from train by --seed.")
            drawn = _draw_splits({video: groups[video] for video in videos if splits[video] == "train"}, seed, encoder)
            splits |= {video: split for video, split in drawn.items() if split == "val"}
    else:
        splits = _select_videos(_read_split_file(Path(option), videos), videos, option, "split", log)
    first_videos: dict[str, str] = {}
    for video, group in groups.items():
        other = first_videos.setdefault(group, video)
        if splits[other] != splits[video]:
            raise UserError(
                f"Data leakage: --split {option} separates group {group}, with {other} in {splits[other]} and {video} "
                f"in {splits[video]}. Put the group in one split, or omit --split to draw one that does."
            )
    return splits


def read_groups(path: Path, videos: Sequence[str]) -> dict[str, str]:
    """Return each video's group from rows of `video,group`. `P01` and `p1` are one group."""
    table = read_table(path, lambda cell: pair_names(videos, [cell]))
    video_column = _find_video_column(table, videos, excluded=table.find_columns("group"))
    others = [column for column in range(len(table.columns)) if column != video_column]
    named = [column for column in others if normalize_text(table.titles[column]) == "group"]
    columns = named or table.find_columns("group") or [column for column in others if table.titles[column]] or others
    if len(columns) != 1:
        raise UserError(f"{path} needs a video column and one group column. Name them `video` and `group`.")
    spellings: dict[str, str] = {}

    def parse_group(cell: str) -> str | None:
        group = normalize_integer(cell)
        return None if group.casefold() in MISSING_VALUES else spellings.setdefault(normalize_video_name(group), group)

    entries = _read_entries(table, video_column, columns[0], parse_group, "group")
    return _select_videos(entries, videos, str(path), "group", lambda _: None)


def check_data_leakage(splits: dict[str, Split], encoder: EncoderInfo | None) -> None:
    if not encoder:
        return
    for used_videos, usage, allowed_splits in [
        (encoder.trained_on, "trained on", ("train",)),
        (encoder.picked_on, "selected by its score on", ("train", "val")),
    ]:
        used_keys = set(map(normalize_video_name, used_videos))
        leaked = [
            f"{video} ({split})"
            for video, split in splits.items()
            if split not in allowed_splits and normalize_video_name(video) in used_keys
        ]
        if leaked:
            raise UserError(
                f"Data leakage: encoder {encoder.name} was {usage} {format_names(leaked)}. "
                f"Put those videos in {' or '.join(allowed_splits)}, or use an encoder that has not seen them."
            )


def _read_split_file(path: Path, videos: Sequence[str]) -> dict[str, Split]:
    table = read_table(path, parse_split)
    columns = [column for column, cells in enumerate(table.columns) if any(map(parse_split, cells.to_pylist()))]
    if not columns or len(table.columns) < 2:
        raise UserError(f"{path} needs two columns: a video name, and train, val or test.")
    columns = table.find_columns("split")[:1] or columns
    if len(columns) > 1:
        raise UserError(f"{path} has several columns of splits. Name the one to use `split`.")
    return _read_entries(table, _find_video_column(table, videos, columns), columns[0], parse_split, "split")


def _read_bundles(path: Path) -> dict[str, Split]:
    """Read MS-TCN's lists of videos: `train.split1.bundle`, and `test.split1.bundle` and any val list beside it."""
    prefix, _, suffix = path.name.partition(".")
    if not parse_split(prefix):
        raise UserError(f"The name of {path} must start with its split, as train.split1.bundle does.")
    entries: dict[str, Split] = {}
    for bundle in sorted(path.parent.iterdir()):
        prefix, _, other_suffix = bundle.name.partition(".")
        split = parse_split(prefix)
        if not split or other_suffix != suffix:
            continue
        for name in read_table(bundle, bool).columns[0].to_pylist():
            if entries.setdefault(name, split) != split:
                raise UserError(
                    f"{bundle}: video {name} is in two splits, {entries[name]} and {split}. Keep it in one."
                )
    return entries


def _find_video_column(table: Table, videos: Sequence[str], excluded: list[int]) -> int:
    """Without a known title, it is the column that names the most `videos`."""
    keys = set(map(normalize_video_name, videos))

    def rank_column(column: int) -> tuple[bool, int, int, bool]:
        cells = table.columns[column].to_pylist()
        is_titled = column in table.find_columns("video", "file", "name", "frame")
        match_count = len(keys.intersection(map(normalize_video_path, cells)))
        # A data frame's untitled index loses a tie.
        return (
            is_titled and bool(pair_names(videos, cells)),
            match_count,
            len(pair_names(videos, cells)),
            bool(table.titles[column]),
        )

    return max((column for column in range(len(table.columns)) if column not in excluded), key=rank_column, default=0)


def _read_entries[T](
    table: Table, video_column: int, value_column: int, parse: Callable[[str], T | None], noun: str
) -> dict[str, T]:
    """Return the value of each listed video. `noun` says what the values are."""
    entries: dict[str, tuple[str, T]] = {}
    rows = zip(table.columns[video_column].to_pylist(), table.columns[value_column].to_pylist(), strict=True)
    for row, (name, cell) in enumerate(rows):
        value = parse(cell)
        if not value or not name:
            expected = "train, val or test" if noun == "split" else "a group"
            raise table.create_error(row, f"expected a video name and {expected}, got {name!r}, {cell!r}.")
        _, first_value = entries.setdefault(normalize_video_path(name), (name, value))
        if first_value != value:
            raise table.create_error(row, f"video {name} is in two {noun}s, {first_value} and {value}. Keep it in one.")
    return dict(entries.values())


def _select_videos[T](
    entries: dict[str, T], videos: Sequence[str], path: str, noun: str, log: Callable[[str], None]
) -> dict[str, T]:
    names = pair_names(videos, list(entries))
    unlisted = [video for video in videos if video not in names]
    if unlisted:
        raise UserError(f"{path} gives no {noun} for {format_names(unlisted)}. Add a row for each.")
    absent = [name for name in entries if name not in names.values()]
    if absent:
        log(f"{path} also lists videos that were not found: {format_names(absent)}.")
    return {video: entries[names[video]] for video in videos}


def _apply_preset(videos: Sequence[str], name: str, log: Callable[[str], None]) -> dict[str, Split]:
    preset = SPLIT_PRESETS[name]
    videos_by_number: dict[int, str] = {}
    for video in videos:
        numbers = re.findall(r"\d+", video)
        number = int(numbers[-1]) if numbers else 0
        if name == "m2cai16" and "test" in video.lower() and 0 < number <= preset.video_count - preset.last_val_video:
            number += preset.last_val_video  # M2CAI16 numbers its test videos from 1.
        if not 1 <= number <= preset.video_count:
            raise UserError(
                f"Split {name} is for videos numbered 1 to {preset.video_count}, and {video} is not. Use a split file."
            )
        other_video = videos_by_number.setdefault(number, video)
        if other_video != video:
            raise UserError(f"Both {other_video} and {video} are video {number} of {name}. Keep one of them.")
    if len(videos) < preset.video_count:
        log(f"Split {name} has {preset.video_count} videos, and only {len(videos)} were found.")
    return {video: preset.get_split(number) for number, video in videos_by_number.items()}


def _draw_splits(groups: Mapping[str, str], seed: int, encoder: EncoderInfo | None) -> dict[str, Split]:
    """Hold out `HELD_OUT_FRACTION` of the groups for val and for test, or fewer if more would leak from `encoder`."""

    def find_groups(videos: Sequence[str]) -> set[str]:
        keys = set(map(normalize_video_name, videos))
        return {group for video, group in groups.items() if normalize_video_name(video) in keys}

    train_groups = find_groups(encoder.trained_on if encoder else ())
    val_groups = find_groups(encoder.picked_on if encoder else ())
    names = set(groups.values())
    candidates = list(names - train_groups)
    candidates.sort(key=lambda group: hashlib.sha256(f"{seed} {normalize_video_name(group)}".encode()).digest())
    candidates.sort(key=lambda group: group not in val_groups)
    held_out_count = min(2 * max(1, round(HELD_OUT_FRACTION * len(names))), len(names) - 1, len(candidates))
    val = candidates[: (held_out_count + 1) // 2]
    test = [group for group in candidates[len(val) :] if group not in val_groups][: held_out_count // 2]
    return {video: "val" if group in val else "test" if group in test else "train" for video, group in groups.items()}
