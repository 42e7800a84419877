"""The ensemble of a trial's fold models. Smoothing their mean scores higher than averaging their smoothed outputs."""

from collections.abc import Sequence

import numpy as np

from searchlab.video.ensemble import Ensemble
from searchlab.video.model import Model

from .smoother import SmoothedStream, Smoother, smooth_probabilities


class SmoothedEnsemble(Ensemble):
    def __init__(self, unsmoothed_members: Sequence[Model], smoother: Smoother) -> None:
        super().__init__(unsmoothed_members)
        self.smoother = smoother
        start_stream = self.stream
        self.stream = lambda: SmoothedStream(start_stream(), smoother)  # type: ignore[assignment, return-value]

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return smooth_probabilities(super().predict(inputs), self.smoother)
