"""Resolve and validate a dataset's videos, splits and labels before any frame is encoded."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from searchlab.errors import UserError
from searchlab.store import SPLITS, Split
from searchlab.video.data import Description, Video
from searchlab.video.dataset import VideoDataset
from searchlab.video.ingest.discovery import find_frame_directories, find_source_files
from searchlab.video.ingest.encoders import Encoder
from searchlab.video.ingest.features import FeatureFile, orient_files
from searchlab.video.ingest.images import FrameDirectory
from searchlab.video.ingest.labels.alignment import AlignedLabels, align_labels, describe_labels, infer_timeline
from searchlab.video.ingest.labels.annotations import Annotations, LabelOptions
from searchlab.video.ingest.labels.classes import (
    check_classes_in_train,
    encode_phases,
    infer_classes,
    match_surgical_classes,
    match_tool_columns,
    parse_classes,
)
from searchlab.video.ingest.labels.files import LabelSource
from searchlab.video.ingest.names import FEATURE_SUFFIXES, VIDEO_SUFFIXES, format_names
from searchlab.video.ingest.sources import Source, StoredFrames
from searchlab.video.ingest.splits import SPLIT_PRESETS, assign_splits, check_data_leakage, read_groups
from searchlab.video.ingest.timeline import RATE_TOLERANCE

_MISSING_RATE_HINTS = {
    "videos": "If the labels count frames at another rate than the video's, give it as --source-fps.",
    "frames": "If the images were sampled at 1 fps from 25 fps and numbered 1, 2, 3, "
    "add --consecutive --fps 1 --source-fps 25.",
    "features": "If the rows were sampled at 1 fps from 25 fps, add --fps 1 --source-fps 25.",
}
_WRONG_RATE_HINT = "--source-fps is the rate that the labels count in. If they count the rows, set it to --fps."


@dataclass(frozen=True)
class IngestOptions:
    """The options of `searchlab ingest`."""

    kind: Literal["videos", "frames", "features"]
    directory: Path
    phases: Path | None = None
    tools: Path | None = None
    split: str | None = None
    classes: str | None = None
    fps: float | None = None
    source_fps: float | None = None
    consecutive: bool = False
    seed: int = 0
    groups: Path | None = None
    labels: LabelOptions = field(default_factory=LabelOptions)
    """How to read `phases`."""


@dataclass(frozen=True, eq=False)
class PlannedVideo:
    name: str
    split: Split
    source: Source
    phases: np.ndarray | None = None
    tools: np.ndarray | None = None
    subject: str | None = None

    @property
    def row_count(self) -> int:
        return len(self.source.timeline)

    def build_video(self, inputs: np.ndarray) -> Video:
        return Video(self.name, self.split, self.source.timeline.frames, inputs, self.phases, self.tools, self.subject)


@dataclass(frozen=True)
class DatasetPlan:
    description: Description
    videos: Sequence[PlannedVideo]
    encoder: Encoder | None
    """None for precomputed features."""


def plan_files(
    options: IngestOptions, encoder: Encoder | None, log: Callable[[str], None] = lambda _: None
) -> DatasetPlan:
    paths = _find_sources(options)
    encoder_info = encoder.info if encoder else None
    groups = read_groups(options.groups, list(paths)) if options.groups else {}
    splits = assign_splits(list(paths), options.split, options.seed, encoder_info, log, groups)
    check_data_leakage(splits, encoder_info)
    phases = _read_phase_files(options, splits)
    classes = next((file.names for file in phases.values()), ())
    tools = _read_tool_files(options, list(paths), classes)
    files_by_column = {column: files for column, files in [("phases", phases), ("tools", tools)] if files}
    annotations = {name: {column: files[name] for column, files in files_by_column.items()} for name in paths}

    sources = _open_sources(options, paths, annotations, log)
    videos = []
    dropped_frames = {}
    aligned = {name: _align_source(options, name, source, annotations[name]) for name, source in sources.items()}
    for column in files_by_column:
        log(describe_labels(column.capitalize(), [labels[column] for labels in aligned.values()]))
    for name, source in sources.items():
        row_count = min((len(labels.values) for labels in aligned[name].values()), default=len(source.timeline))
        if row_count < len(source.timeline):
            dropped_frames[name] = len(source.timeline) - row_count
            source.timeline = source.timeline.select_rows(slice(row_count))
        columns = {column: labels.values[:row_count] for column, labels in aligned[name].items()}
        videos.append(PlannedVideo(name, splits[name], source, **columns, subject=groups.get(name)))
    _check_duplicates(sources)

    provenance = {
        options.kind: str(options.directory.absolute()),
        "phases": options.phases and str(options.phases.absolute()),
        "tools": options.tools and str(options.tools.absolute()),
        "split": options.split or f"seeded, with --seed {options.seed}",
        "groups": options.groups and str(options.groups.absolute()),
        "consecutive": options.consecutive,
        "dropped_frames": dropped_frames,
    }
    description = Description(
        classes=classes,
        tool_names=next((file.names for file in tools.values()), ()),
        fps=_find_common_rate([source.timeline.fps for source in sources.values()]),
        source_fps=_find_common_rate([source.timeline.source_fps for source in sources.values()]),
        encoder=encoder_info,
        provenance={key: value for key, value in provenance.items() if value},
    )
    return DatasetPlan(description, videos, encoder)


def plan_dataset(dataset: VideoDataset, encoder: Encoder) -> DatasetPlan:
    """Plan to encode a stored pixels dataset with `encoder`, keeping its labels, splits and groups."""
    if dataset.kind != "pixels":
        raise UserError(f"--from needs a dataset made with `--encoder pixels`, and {dataset.name} contains features.")
    check_data_leakage({entry.name: entry.split for entry in dataset.entries}, encoder.info)
    stored_videos = {video.name: video for split in SPLITS for video in dataset.videos(split)}
    videos = []
    for entry in dataset.entries:
        video = stored_videos[entry.name]
        source = StoredFrames(dataset.path / entry.file, video.frames, entry.digest)
        videos.append(PlannedVideo(video.name, video.split, source, video.phases, video.tools, video.subject))
    provenance = {**dataset.description.provenance, "from": f"{dataset.name} ({dataset.fingerprint})"}
    return DatasetPlan(replace(dataset.description, encoder=encoder.info, provenance=provenance), videos, encoder)


def _find_sources(options: IngestOptions) -> dict[str, Path]:
    directory = options.directory.absolute()
    if options.kind == "frames":
        return find_frame_directories(directory)
    return find_source_files(directory, VIDEO_SUFFIXES if options.kind == "videos" else FEATURE_SUFFIXES, options.kind)


def _read_phase_files(options: IngestOptions, splits: dict[str, Split]) -> dict[str, Annotations]:
    if not options.phases:
        return {}
    files = LabelSource(options.phases, "phase", options.labels).read_videos(list(splits))
    known_classes: Sequence[str] | None
    numbers: list[int] = []
    if options.classes:
        known_classes, numbers = parse_classes(options.classes)
    elif preset := SPLIT_PRESETS.get((options.split or "").lower()):
        known_classes = preset.classes
    else:
        known_classes = match_surgical_classes(name for file in files for name in file.used_names)
    phases = dict(zip(splits, encode_phases(files, known_classes or infer_classes(files), numbers), strict=True))
    if not known_classes:
        check_classes_in_train(phases, splits)
    return phases


def _read_tool_files(options: IngestOptions, names: list[str], classes: Sequence[str]) -> dict[str, Annotations]:
    if not options.tools:
        return {}
    files = LabelSource(options.tools, "tool", LabelOptions()).read_videos(names)
    return dict(zip(names, match_tool_columns(files, classes), strict=True))


def _open_sources(
    options: IngestOptions,
    paths: dict[str, Path],
    annotations: dict[str, dict[str, Annotations]],
    log: Callable[[str], None],
) -> dict[str, Source]:
    rates = (options.fps, options.source_fps)
    if options.kind == "frames":
        return {name: FrameDirectory(path, *rates, options.consecutive) for name, path in paths.items()}
    if options.kind == "videos":
        from searchlab.video.ingest.video_file import VideoFile

        videos: dict[str, Source] = {}
        for name, path in paths.items():
            log(f"Scanning {name} ({len(videos) + 1} of {len(paths)})")
            videos[name] = video = VideoFile(path, *rates)
            phases = annotations[name].get("phases")
            if phases and phases.layout in ("rows", "samples") and np.ptp(phases.starts) + 1 == len(phases.starts):
                video.match_label_count(len(phases.starts))
        return videos
    files = {name: FeatureFile(path) for name, path in paths.items()}
    ignored_titles = {title for file in files.values() for title in file.ignored_titles}
    if ignored_titles:
        log(f"These columns are not read as features: {format_names(sorted(ignored_titles), 30)}.")

    def matches_labels() -> bool:
        try:
            for name, file in files.items():
                _align_source(options, name, file, annotations[name])
        except UserError:
            return False
        return True

    orient_files(list(files.values()), *rates, matches_labels)
    return dict(files)


def _align_source(
    options: IngestOptions, name: str, source: Source, files: dict[str, Annotations]
) -> dict[str, AlignedLabels]:
    """Return each file's label per row. A source with no frame indices or rates takes its timeline from the labels."""
    has_both_rates = options.fps and options.source_fps
    if options.kind != "videos" and not source.timeline.has_explicit_frames and not has_both_rates:
        timeline = next(filter(None, (infer_timeline(file, source.timeline) for file in files.values())), None)
        if timeline:
            source.timeline = replace(timeline, fps=options.fps or timeline.fps)
        elif options.source_fps not in (None, 1) and all(file.layout == "rows" for file in files.values()):
            raise UserError(
                f"Video {name} has no frame indices for --source-fps to apply to. Add --fps, its rows per second."
            )
    has_rate_option = options.consecutive if options.kind == "frames" else options.source_fps
    hint = _WRONG_RATE_HINT if has_rate_option else _MISSING_RATE_HINTS[options.kind]
    hint = f"Check that both are of the same video. {hint}"
    return {column: align_labels(file, source.timeline, f"video {name}", hint) for column, file in files.items()}


def _check_duplicates(sources: dict[str, Source]) -> None:
    """Reject two copies of one video. Only videos of equal length are read and compared."""
    length_counts = Counter(source.timeline.source_length for source in sources.values())
    names_by_digest: dict[str, str] = {}
    for name, source in sources.items():
        if length_counts[source.timeline.source_length] > 1:
            other_name = names_by_digest.setdefault(source.compute_digest(), name)
            if other_name != name:
                raise UserError(f"{other_name} and {name} are one video under two names. Remove one of them.")


def _find_common_rate(rates: list[float | None]) -> float | None:
    """Return the median of `rates` if all are known and agree within `RATE_TOLERANCE`."""
    known_rates = [rate for rate in rates if rate]
    if len(known_rates) < len(rates) or max(known_rates) > min(known_rates) * (1 + RATE_TOLERANCE):
        return None
    return round(float(np.median(known_rates)), 6)
