"""Epochs on the CPU: each video at its own length, read directly from the store's memory map."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from searchlab.video.data import TrialData

from ..common.adam import Adam
from .examples import ExampleSampler
from .kernels.dropout import sample_masks
from .loss import compute_loss
from .model import PhaseNetwork
from .standardization import Standardization


class Learner(NamedTuple):
    """What an epoch runner trains and validates."""

    network: PhaseNetwork
    optimizer: Adam
    standardization: Standardization | None
    """Of the inputs of `network`."""
    served_network: PhaseNetwork
    """Takes raw features. It is `network` itself if the recipe neither averages nor standardises."""


class EpochRunner:
    use_stream = nullcontext

    def __init__(self, learner: Learner, data: TrialData) -> None:
        self.learner = learner
        config = learner.network.config
        train_features = [video.tensor() for video in data.train]
        self.sampler = ExampleSampler(config, data, train_features, learner.standardization, torch.device("cpu"))
        self.val_features = [video.tensor() for video in data.val]
        self.extra_metrics: dict[str, float] = {}

    def synchronize(self) -> None:
        """The CPU has no queue."""

    def train_epoch(self, rng: np.random.Generator) -> Tensor:
        """Take one optimiser step per training video, and return the mean loss."""
        network = self.learner.network
        losses = []
        for index in rng.permutation(len(self.sampler)):
            features, targets = self.sampler.sample_example(index, rng)
            logits = network(features, sample_masks(len(features), network.config, rng))
            loss = compute_loss(logits, targets, network.config)
            loss.backward()
            self.learner.optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    def predict_val_probabilities(self) -> list[Tensor]:
        """Return the served network's output [T, C] for each validation video."""
        return [self.learner.served_network.predict_probabilities(features) for features in self.val_features]
