"""Recognise one recording in two datasets: by its signature, or by the known overlaps of public data sets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from searchlab.metrics.surgical import CHOLEC80, CHOLEC80_TOOLS, M2CAI16
from searchlab.video.data import Description
from searchlab.video.signatures import find_copies

if TYPE_CHECKING:
    from searchlab.registry.manifest import TrainingData
    from searchlab.video.dataset import VideoDataset

# From CAMMA's `camma_dataset_overlaps`, which has no video-by-video map for M2CAI16's workflow videos.
M2CAI16_IN_CHOLEC80 = frozenset(range(41, 81))
M2CAI_TOOL_IN_CHOLEC80 = dict(enumerate([*range(67, 77), 61, 62, 64, 65, 66], start=1))
PRESET_COLLECTIONS = {"cholec80": "Cholec80", "cholec80-tecno": "Cholec80", "m2cai16": "M2CAI16"}
PUBLISHED_NAMES = {
    "M2CAI-tool": r"(test|train)?toolvideo\d+",
    "M2CAI16": r"(test|train)?workflowvideo\d+",
    "Cholec80": r"video\d+",
}
PUBLISHED_CLASSES = {"M2CAI-tool": None, "M2CAI16": M2CAI16, "Cholec80": CHOLEC80}


@dataclass(frozen=True)
class PublicVideo:
    collection: str
    cholec80_numbers: frozenset[int]
    """The Cholec80 videos that it is, or may be."""
    is_declared: bool
    """Whether a split preset names the collection. Otherwise only the name and the labels suggest it."""


@dataclass(frozen=True)
class VideoSet:
    """Some videos of one dataset, with the evidence of which recordings they are."""

    names: Sequence[str]
    classes: Sequence[str] = ()
    tool_names: Sequence[str] = ()
    split_preset: str | None = None
    signatures: Mapping[str, str] = field(default_factory=dict)
    """Precomputed features and datasets of earlier versions have none."""

    @classmethod
    def from_description(cls, description: Description, names: Sequence[str]) -> Self:
        split_option = str(description.provenance.get("split")).lower()
        preset = split_option if split_option in PRESET_COLLECTIONS else None
        signatures = description.provenance.get("signatures", {})
        selected = {name: signatures[name] for name in names if name in signatures}
        return cls(names, description.classes, description.tool_names, preset, selected)

    @classmethod
    def from_training_data(cls, data: "TrainingData", names: Sequence[str]) -> Self:
        metadata = data.model_extra or {}
        keys = ("classes", "tool_names", "split_preset", "signatures")
        return cls(names, **{key: metadata[key] for key in keys if key in metadata})

    def identify_public_video(self, name: str) -> PublicVideo | None:
        """A name alone proves nothing: it also takes a split preset, or the data set's own labels."""
        numbers = re.findall(r"\d+", name)
        plain_name = re.sub(r"[\W_]", "", name.casefold())
        named = next((key for key, pattern in PUBLISHED_NAMES.items() if re.fullmatch(pattern, plain_name)), None)
        collection = named if named == "M2CAI-tool" else PRESET_COLLECTIONS.get(self.split_preset or "", named)
        if not collection or not numbers:
            return None
        if self.classes:
            has_published_labels = tuple(self.classes) == PUBLISHED_CLASSES[collection]
        else:
            has_published_labels = bool(self.split_preset) or set(self.tool_names) == set(CHOLEC80_TOOLS)
        if not has_published_labels:
            return None
        number = int(numbers[-1])
        if collection == "M2CAI-tool":
            number = M2CAI_TOOL_IN_CHOLEC80.get(number, 0)
        cholec80_numbers = M2CAI16_IN_CHOLEC80 if collection == "M2CAI16" else frozenset([number])
        return PublicVideo(collection, cholec80_numbers, is_declared=bool(self.split_preset))


def get_identity_metadata(dataset: "VideoDataset") -> dict[str, Any]:
    """Return what a model records to identify its encoder's revision, and its train and val videos."""
    names = [entry.name for entry in dataset.entries if entry.split != "test"]
    videos = VideoSet.from_description(dataset.description, names)
    return {
        "encoder_revision": dataset.description.provenance.get("encoder_revision"),
        "tool_names": videos.tool_names,
        "split_preset": videos.split_preset,
        "signatures": videos.signatures,
    }


def describe_overlap(held_out: VideoSet, used: VideoSet) -> str | None:
    """Return sentences on the videos of `held_out` that are also in `used`, or None if none is known to be."""
    from searchlab.video.ingest.names import format_names

    copies = [f"{name} shows the same recording as {other}" for name, other in match_signatures(held_out, used)]
    return f"{format_names(copies)}." if copies else _describe_public_overlap(held_out, used)


def match_signatures(first: VideoSet, second: VideoSet) -> list[tuple[str, str]]:
    """Return the pairs of a name in `first` and a name in `second` that show the same recording."""
    signatures = {
        (side, name): videos.signatures[name]
        for side, videos in enumerate([first, second])
        for name in videos.names
        if name in videos.signatures
    }
    pairs = find_copies(signatures, lambda key, other_key: key[0] != other_key[0])
    return [(name, other_name) for (_, name), (_, other_name) in pairs]


def _describe_public_overlap(held_out: VideoSet, used: VideoSet) -> str | None:
    from searchlab.video.ingest.names import format_names

    used_videos = {name: video for name in used.names if (video := used.identify_public_video(name))}
    overlaps = {}
    for name in held_out.names:
        video = held_out.identify_public_video(name)
        for used_name, used_video in used_videos.items():
            if not video or video.collection == used_video.collection:
                continue
            are_known_to_differ = name in held_out.signatures and used_name in used.signatures
            is_public = (video.is_declared and used_video.is_declared) or not are_known_to_differ
            if is_public and video.cholec80_numbers & used_video.cholec80_numbers:
                overlaps[name] = f"{video.collection} and {used_video.collection}"
    if not overlaps:
        return None
    return (
        f"{next(iter(overlaps.values()))} share videos, which may include {format_names(overlaps)}: M2CAI16's videos "
        "from Strasbourg are among Cholec80's 41-80. If yours are not from these data sets, rename them and use a "
        "split file."
    )
