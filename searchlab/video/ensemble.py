"""The mean of several phase models' probabilities. It is causal, and streams, if its members are and do."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from searchlab.errors import UserError
from searchlab.metrics.phases import compute_strict_means
from searchlab.video.data import Video
from searchlab.video.model import Model, ModelSpec, Stream


def create_ensemble(members: Sequence[Model]) -> "Ensemble | None":
    """Return None unless the members are phase models with the same classes. Encodings cannot be averaged."""
    specs = [ModelSpec.from_model(member) for member in members]
    if any(spec.missing_members or spec.task != "phase" or spec.encode for spec in specs):
        return None
    if len({tuple(member.classes) for member in members}) > 1:
        return None
    return getattr(members[0], "create_ensemble", Ensemble)(members)


class Ensemble:
    task: Literal["phase", "tool"] = "phase"

    def __init__(self, members: Sequence[Model]) -> None:
        self.members = members
        self.classes = members[0].classes
        self.input_shape = members[0].input_shape
        # ModelSpec detects a capability by its attribute, so those that the members lack must be missing.
        specs = [ModelSpec.from_model(member) for member in members]
        if specs[0].online is not None:
            self.online = all(spec.online for spec in specs)
        if specs[0].stream:
            self.stream = lambda: _EnsembleStream([spec.start_stream() for spec in specs])

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.mean([member.predict(inputs) for member in self.members], axis=0)

    def score(self, videos: Sequence[Video]) -> dict[str, float]:
        """Return the strict phase metrics."""
        truths = [video.phases for video in videos if video.phases is not None]
        if len(truths) < len(videos):
            raise UserError("A video has no phase labels to score against. Ingest it with --phases.")
        predictions = [self.predict(video.inputs).argmax(1) for video in videos]
        return compute_strict_means(truths, predictions, len(self.classes))


class _EnsembleStream:
    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = streams

    def push(self, frame: np.ndarray) -> np.ndarray:
        return np.mean([stream.push(frame) for stream in self._streams], axis=0)
