"""Read phase and tool files: assign roles to their columns, and split their rows by video."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from searchlab.cells import normalize_text
from searchlab.errors import UserError
from searchlab.video.ingest.discovery import LabelKind, find_label_files
from searchlab.video.ingest.labels.annotations import Annotations, LabelOptions, build_intervals
from searchlab.video.ingest.labels.classes import match_surgical_classes
from searchlab.video.ingest.names import format_names, is_image_name, pair_names
from searchlab.video.ingest.tables import cells
from searchlab.video.ingest.tables.cells import Unit, is_position
from searchlab.video.ingest.tables.reader import read_table

_POSITION_ROLES = [("start", "end"), ("start", "duration"), ("frame",), ("time",), ("start",), ()]  # by precedence


class LabelSource:
    """The labels in one file, or in a directory with one file per video."""

    def __init__(self, path: Path, kind: LabelKind, options: LabelOptions) -> None:
        self.path = path
        self.kind = kind
        self.options = options
        self._videos = {} if path.is_dir() else LabelFile(path, kind, options).read_videos()
        self._paths = find_label_files(path, kind) if path.is_dir() else {}
        self.video_names = [*self._videos, *self._paths]

    def read_videos(self, videos: Sequence[str]) -> list[Annotations]:
        if len(videos) == len(self._videos) == 1:
            return list(self._videos.values())
        names = pair_names(videos, self.video_names)
        missing = [video for video in videos if video not in names]
        if missing:
            raise UserError(
                f"{self.path} has no {self.kind} labels for video {format_names(missing)}. Give a directory with "
                f"{missing[0]}.txt, or one file with a Video column. Found: {format_names(self.video_names) or 'none'}."
            )
        return [self._videos.get(names[video]) or self._read_file(*self._paths[names[video]]) for video in videos]

    def _read_file(self, path: Path, *other_paths: Path) -> Annotations:
        if other_paths:
            raise UserError(f"Both {path} and {other_paths[0]} label one video. Keep one of them.")
        annotations, *others = LabelFile(path, self.kind, self.options).read_videos().values()
        if others:
            raise UserError(f"{path} labels several videos. Give that file in place of its directory.")
        return annotations


class LabelFile:
    """A table, and the column of each role."""

    def __init__(self, path: Path, kind: LabelKind, options: LabelOptions) -> None:
        self.options = options
        self.has_tools = kind == "tool"
        is_value = (lambda cell: is_position(cell) or cell.casefold() in cells.FLAGS) if self.has_tools else is_position
        self.table = read_table(path, is_value, has_spaces_in_names=not self.has_tools)
        self.first_row = [column[0].as_py() for column in self.table.columns]
        if options.header:
            self.table = replace(self.table, titles=options.header.split(","))
            if len(self.table.titles) != len(self.first_row):
                raise UserError(f"{path}: {options.prefix}-header needs one title for each of {self.first_row}.")
        self.roles: dict[str, int] = {}

    def read_videos(self) -> dict[str, Annotations]:
        """Return the labels by video. A file with no video column labels the video that it is named after."""
        path = self.table.path
        annotations = self._read_tools() if self.has_tools else self._read_phases()
        is_selected = np.ones(len(annotations.values), bool)
        if "track" in self.roles:
            tracks, codes = self.table.parse_column(self.roles["track"], str)
            name = None if self._find_named_columns() else self.options.column
            if name not in tracks and len(tracks) > 1 and all(re.search(r"\d", track) for track in tracks):
                self.roles.setdefault("video", self.roles["track"])
            else:
                track = self._select_title(tracks, name)
                is_selected = codes == track
                annotations.table.titles[-1:] += [f"in {tracks[track]}"] if tracks[track] else []
        if annotations.layout == "intervals" and "" in annotations.names:  # ELAN gives each tier a column of its own.
            is_selected &= annotations.values != annotations.names.index("")
        if not is_selected.any() or list(annotations.names) == [""]:
            raise UserError(f"{path} has no labels.")
        annotations = annotations if is_selected.all() else annotations.select_rows(is_selected)
        if "video" not in self.roles:
            return {path.stem: build_intervals(annotations)}
        videos, codes = self.table.parse_column(self.roles["video"], cells.parse_video)
        if len(videos) == 1 and re.search(r"\d", path.stem):
            videos = [path.stem]
        codes = codes[is_selected]
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return {videos[codes[rows[0]]]: build_intervals(annotations.select_rows(rows)) for rows in groups if rows.size}

    def _find_named_columns(self) -> list[int]:
        key = normalize_text(self.options.column or "")
        return [column for column, title in enumerate(self.table.titles) if key and normalize_text(title) == key]

    def _assign_titled_columns(self) -> list[int]:
        """Fill `roles` by title, and return the other columns."""
        for role in ("frame", "time", "start", "end", "duration", "track", "video", "file"):
            for column in sorted(
                self.table.find_columns(role), key=lambda index: not is_position(self.first_row[index])
            ):
                if role == "file" or (role == "video" and is_image_name(self.first_row[column])):
                    self.roles.setdefault("frame" if is_position(self.first_row[column]) else "video", column)
                else:
                    self.roles.setdefault(role, column)
        return [column for column in range(len(self.first_row)) if column not in self.roles.values()]

    def _read_tools(self) -> Annotations:
        """`names` is empty if the file has no header."""
        titles = self.table.titles
        columns = self._assign_titled_columns()
        if not self.roles and not all(map(cells.is_flag, self.table.columns[0][:3].to_pylist())):
            self.roles["frame"] = columns.pop(0)
        columns = [column for column in columns if titles[column] or not any(titles)]
        if not columns:
            raise UserError(f"{self.table.path} has no tool columns. It needs a column of 0 and 1 for each tool.")
        parsed = [self.table.parse_column(column, cells.parse_flag) for column in columns]
        values = np.stack([np.array(flags, np.uint8)[codes] for flags, codes in parsed], axis=1)
        return self._create_annotations(values, [titles[column] for column in columns if titles[column]])

    def _read_phases(self) -> Annotations:
        """Columns without a known title are read as `phase`, `frame, phase` or `start, end, phase`."""
        titles = self.table.titles
        row = self.first_row
        if len(row) > 2 and row[1] and row[1] in titles[2:]:  # A prediction's classes may have any name.
            self.table = replace(self.table, titles=titles[:2] + [""] * (len(row) - 2))
        others = self._assign_titled_columns()
        texts = [column for column in others if not is_position(row[column])]
        if not any(titles) and len(row) > 2 and texts == [0, len(row) - 1]:
            self.roles["track"] = texts.pop(0)  # ELAN writes a tier, then start, end and duration in each time format.
            others = ([column for column in others if ":" in row[column]] or others[1:-1])[:2]
        candidates = self._find_named_columns()
        name = None if candidates or "track" in self.roles else self.options.column
        candidates = candidates or self.table.find_columns("phase") or self.table.find_columns("name") or texts
        candidates = candidates or (others if self.roles else others[-1:])
        positions = [column for column in others if column not in candidates and is_position(row[column])]
        if not self.roles.keys() & {"frame", "time", "start", "end"} and len(positions) <= 2:
            self.roles.update(zip(["frame"] if len(positions) == 1 else ["start", "end"], positions, strict=False))
        elif not self.roles.keys() & {"frame", "time"} and not self.roles.keys() >= {"start", "end"}:
            # A later column of numbers may be the end, under an unknown title.
            has_end = "duration" not in self.roles and max(positions, default=0) > self.roles.get("start", 0)
            candidates = [] if has_end or "start" not in self.roles else candidates
        if not candidates:
            hint = (
                f"Name them with a header or with {self.options.prefix}-header, as in Frame,Phase or Start,End,Phase."
            )
            raise UserError(f"Cannot determine the columns of {self.table.path}. {hint}")
        self.roles["phase"] = candidates[self._select_title([titles[column] for column in candidates], name)]
        names, values = self.table.parse_column(self.roles["phase"], cells.parse_label)
        is_lone_name = titles == [""] and len(values) > 10 and not is_position(names[0]) and values[1:].min() > 0
        if is_lone_name and not match_surgical_classes(names[:1]):
            hint = f"Delete the title, or give {self.options.prefix}-header Phase."
            raise self.table.create_error(0, f"{names[0]!r} may be a title or a class. {hint}")
        probability_titles = list(filter(None, titles[self.roles["phase"] + 1 :]))
        return replace(self._create_annotations(values, names), probability_titles=probability_titles)

    def _select_title(self, titles: list[str], name: str | None) -> int:
        """Return the index of `name`, or else of the only title, of `Phase`, or of `X_name` beside `X_id`."""
        keys = [normalize_text(title) for title in titles]
        stem, *other_stems = {re.sub("(name|id|idx|index|no|number)$", "", key) for key in keys}
        defaults = ["phase", "phases", "phasename", *([] if other_stems else [f"{stem}name", stem, keys[0]])]
        for key in [normalize_text(name)] if name else defaults:
            if keys.count(key) == 1:
                return keys.index(key)
        option = f"{self.options.prefix}-{'column' if any(titles) else 'header'}"
        raise UserError(
            f"{self.table.path} may have its phases in {format_names(map(repr, titles))}. Select by {option}."
        )

    def _create_annotations(self, values: np.ndarray, names: list[str]) -> Annotations:
        roles = next(roles for roles in _POSITION_ROLES if self.roles.keys() >= set(roles))
        used_columns = [self.roles[role] for role in ("video", *roles, "phase") if role in self.roles]
        titles = [self.table.titles[column] or f"#{column + 1}" for column in used_columns]
        table = replace(self.table, titles=titles, columns=[])
        may_be_header = not any(self.table.titles) and cells.is_column_numbering(self.first_row)
        annotations = Annotations(
            table, self.options, "rows", ("frames",), values, values, values, names, may_be_header
        )
        if not roles:
            return annotations
        starts, units = self._parse_positions(
            roles[0], ("frames",) if "frame" in roles else ("frames", "seconds", "ms")
        )
        annotations = replace(annotations, layout="samples", units=units, starts=starts)
        if len(roles) == 1:
            return annotations
        ends, end_units = self._parse_positions(roles[1], units)
        ends = starts + ends if "duration" in roles else ends
        units = tuple(unit for unit in units if unit in end_units)
        if not units or (ends < starts).any():
            message = "this interval ends before it starts, or in another unit. Correct it, or add a header."
            raise table.create_error(np.argmax(ends < starts), f"read as start, end and phase, {message}")
        return replace(annotations, layout="intervals", units=units, ends=ends, has_exclusive_ends="duration" in roles)

    def _parse_positions(self, role: str, default_units: tuple[Unit, ...]) -> tuple[np.ndarray, tuple[Unit, ...]]:
        """Return a column's values and possible units. `default_units` apply unless the file or an option has one."""
        column = self.roles[role]
        units = (self.options.unit,) if self.options.unit else cells.get_title_units(self.table.titles[column])
        if is_image_name(self.first_row[column]) or ":" in self.first_row[column]:
            units = ("frames",) if is_image_name(self.first_row[column]) else ("seconds",)
        units = units or default_units
        with contextlib.suppress(pa.ArrowInvalid):
            return np.from_dlpack(self.table.columns[column].cast(pa.uint32())).astype(float), units
        has_integers = any(map(str.isdecimal, self.table.columns[column].to_pylist()))
        hint = f"Correct it, or give its unit as {self.options.prefix}-unit."
        values, codes = self.table.parse_column(
            column, lambda cell: cells.parse_position(cell, units, has_integers, hint)
        )
        is_integral = all(value.is_integer() for value in values)
        return np.array(values)[codes], tuple(unit for unit in units if unit != "frames" or is_integral)
