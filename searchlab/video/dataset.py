"""A dataset of the store whose groups are videos."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from searchlab.store import Dataset, Split
from searchlab.store.columns import read_columns
from searchlab.store.folds import UnitCounts, assign_folds
from searchlab.store.manifest import DatasetManifest, GroupEntry
from searchlab.video.data import UNLABELLED, Description, InputKind, TrialData, Video, get_input_kind

_DESCRIPTION_SCHEMA = TypeAdapter(Description)


class VideoEntry(GroupEntry, frozen=True):
    phase_counts: list[int]
    tool_rows: int
    """The number of rows in which any tool is present."""


class VideoDataset(Dataset):
    description: Description
    entries: Sequence[VideoEntry]

    def __init__(self, path: Path, manifest: DatasetManifest) -> None:
        super().__init__(path, manifest)
        self.description = _DESCRIPTION_SCHEMA.validate_python(manifest.description)
        self.entries = [VideoEntry.model_validate(entry.model_dump()) for entry in manifest.groups]

    @property
    def kind(self) -> InputKind:
        return get_input_kind(self.input_shape)

    def get_groups(self, split: Split) -> list[Video]:
        self.verify_files([split])
        entries = (entry for entry in self.entries if entry.split == split)
        return [
            replace(read_video(self.path / entry.file, entry.name, split), subject=entry.subject) for entry in entries
        ]

    videos = get_groups

    def build_trial_data(self, train: Sequence[Video], val: Sequence[Video]) -> TrialData:
        return TrialData(self.name, self.fingerprint, self.description, self.input_shape, train, val)

    def count_units(self) -> UnitCounts:
        _, units = self._list_units()
        return UnitCounts(total=len(units), val=sum(unit[0].split == "val" for unit in units))

    def split_fold(self, fold: int, fold_count: int) -> tuple[list[Video], list[Video]]:
        videos, units = self._list_units()
        folds = assign_folds([sum(map(len, unit)) for unit in units], fold_count)
        held_out = {video for index in np.flatnonzero(folds == fold) for video in units[index]}
        return [video for video in videos if video not in held_out], [video for video in videos if video in held_out]

    def _list_units(self) -> tuple[list[Video], list[list[Video]]]:
        """Return the train and val videos, and by subject those that a fold may hold out."""
        val = self.videos("val")
        videos = sorted([*self.videos("train"), *val], key=lambda video: video.name)
        # A video that lacks a property of all val videos would give no score, or an optimistic one.
        requirements = [
            is_met
            for is_met in (_has_phases, _has_tools, self._is_new_to_encoder)
            if (all(map(is_met, val)) if val else any(map(is_met, videos)))
        ]
        units = defaultdict(list)
        for video in videos:
            units[(video.name,) if video.subject is None else video.subject].append(video)
        return videos, [unit for unit in units.values() if all(all(map(is_met, unit)) for is_met in requirements)]

    def _is_new_to_encoder(self, video: Video) -> bool:
        encoder = self.description.encoder
        trained_on = encoder.trained_on if encoder else ()
        return not trained_on or self.normalize_group_name(video.name) not in map(self.normalize_group_name, trained_on)

    def get_input_metadata(self) -> dict[str, Any]:
        from searchlab.video.identity import get_identity_metadata
        from searchlab.video.ingest.timeline import estimate_spacing

        description = self.description
        encoder = description.encoder
        videos = self.videos("train")
        return {
            "classes": description.classes,
            "fps": description.fps,
            "source_fps": description.source_fps,
            "frame_step": estimate_spacing(max(videos, key=len).frames) if videos else 1.0,
            "consecutive": bool(description.provenance.get("consecutive")),
            "encoder": encoder.name if encoder else None,
            "encoder_digest": description.encoder_digest,
            "ingested": self.created,
            "encoder_trained_on": encoder.trained_on if encoder else [],
            "encoder_picked_on": encoder.picked_on if encoder else [],
            **get_identity_metadata(self),
        }

    def normalize_group_name(self, name: str) -> str:
        from searchlab.video.ingest.names import normalize_video_name

        return normalize_video_name(name)


def _has_phases(video: Video) -> bool:
    return video.phases is not None and bool((video.phases != UNLABELLED).any())


def _has_tools(video: Video) -> bool:
    return video.tools is not None


def read_video(path: Path, name: str, split: Split) -> Video:
    return Video(name, split, **read_columns(path))
