"""The data, the sizes and the result type that the parts of `benchmarks.gpu` share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np

from searchlab.trainable import Context
from searchlab.trainables.common import graphs
from searchlab.video.data import Description, TrialData, Video
from searchlab.video.demo import features


@dataclass(frozen=True)
class Workload:
    """The defaults have the size of Cholec80."""

    device: str = "cuda"
    is_small: bool = False
    train_count: int = 32
    val_count: int = 8
    length_range: tuple[int, int] = (740, 6000)
    feature_count: int = 2048
    checked_lengths: tuple[int, ...] = (1, 300, 2300)
    trained_epochs: int = 3
    timed_seconds: float = 3.0
    seed_count: int = 6
    scored_epochs: int = 10
    demo_length: int | None = None
    process_count: int = 8


SMALL = Workload(
    is_small=True,
    train_count=2,
    val_count=1,
    length_range=(20, 30),
    feature_count=16,
    checked_lengths=(40,),
    trained_epochs=1,
    timed_seconds=0.0,
    seed_count=3,
    scored_epochs=1,
    demo_length=24,
    process_count=2,
)


@dataclass(frozen=True)
class Result:
    label: str
    value: float
    minimum: float | None = None
    maximum: float | None = None

    @property
    def is_passing(self) -> bool:
        """False for NaN."""
        return (self.minimum or 0) <= self.value and (self.maximum is None or self.value <= self.maximum)

    def to_dict(self) -> dict[str, Any]:
        bounds = {"least": self.minimum, "most": self.maximum}
        return {"what": self.label, "value": self.value, **bounds, "passed": self.is_passing}

    def format_line(self) -> str:
        bound = ""
        if self.minimum:
            bound = f"at least {self.minimum}"
        elif self.maximum is not None:
            bound = f"at most {self.maximum}"
        status = "ok" if bound else ""
        if not self.is_passing:
            status = "FAILED"
        return f"{self.label:68}{self.value:12.4g}  {bound:16}{status}".rstrip()


def create_graphed_trial(trainable: Any, config: Any, context: Context) -> Any:
    """Return a trial that takes the GPU code path on any device."""
    with patch.object(graphs, "ENABLED_ON_CPU", True):
        return trainable(config, context)


def build_demo_data(description: Description, videos: Iterator[Video], length: int | None) -> TrialData:
    """Keep about `length` evenly spaced rows of each video, or all rows if it is None."""
    subsampled = []
    for video in videos:
        stride = len(video) // (length or len(video))
        columns = {name: getattr(video, name) for name in ("inputs", "phases", "tools")}
        columns = {name: column[::stride].copy() for name, column in columns.items() if column is not None}
        subsampled.append(replace(video, frames=video.frames[: len(columns["inputs"])], **columns))
    train = [video for video in subsampled if video.split == "train"]
    val = [video for video in subsampled if video.split == "val"]
    return TrialData("demo", "", description, subsampled[0].inputs.shape[1:], train, val)


def build_demo_features(workload: Workload) -> TrialData:
    video_counts: Any = {"train": 2, "val": 1} if workload.is_small else features.VIDEO_COUNTS
    return build_demo_data(features.DESCRIPTION, features.generate_videos(video_counts), workload.demo_length)


def build_random_data(workload: Workload) -> TrialData:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(workload.length_range).mean(), 0.4, workload.train_count + workload.val_count)
    videos = []
    for length in lengths.clip(*workload.length_range).astype(int):
        inputs = rng.random((length, workload.feature_count), np.float32)
        inputs.flags.writeable = False  # as in the store, so that trials share one upload
        videos.append(Video("video", "train", np.arange(length), inputs, np.arange(length) * 7 // length))
    train = videos[: workload.train_count]
    val = videos[workload.train_count :]
    return TrialData("random", "", features.DESCRIPTION, (workload.feature_count,), train, val)
