"""Epochs on a GPU: videos padded to a few bucket lengths, one CUDA graph per bucket, and no host synchronisation.

Right padding is exact, since no frame reads a later one and padding rows have weight 0 in the loss.
"""

import math
import weakref

import numpy as np
from torch import Tensor

from searchlab.video.data import TrialData

from ..common.graphs import copy_tensors, list_state
from .epochs import Learner
from .examples import ExampleSampler, list_lengths
from .feature_cache import upload_features
from .graph_cache import Bucket, acquire_model
from .recipe import Recipe

BUCKETS_PER_OCTAVE = 2


def compute_padded_length(length: int, config: Recipe) -> int:
    """Return a video's bucket length. It depends on no other video, so that trials and folds have the same buckets."""
    if config.offline:  # frames would attend to the padding
        return length
    steps = range(BUCKETS_PER_OCTAVE * length.bit_length() + 1)
    bucket_lengths = [math.ceil(2 ** (step / BUCKETS_PER_OCTAVE)) for step in steps]
    # A level that holds only padding would get a zero gradient, with which Adam still updates its weights.
    bucket_lengths += [level.span - 1 for level in config.list_levels()]
    return min(bucket_length for bucket_length in bucket_lengths if bucket_length >= length)


class BucketedEpochRunner:
    """Has the interface of `EpochRunner`. Call its methods inside `use_stream`, then `synchronize` before reading."""

    def __init__(self, learner: Learner, data: TrialData) -> None:
        self.learner = learner
        config = learner.network.config
        device = learner.optimizer.lr.device
        features = upload_features(data, device)
        lengths = {length for video in data.train for length in list_lengths(len(video), config.stretch)}
        padded_lengths = {length: compute_padded_length(length, config) for length in {*lengths, *map(len, data.val)}}
        get_padded_length = padded_lengths.__getitem__
        self._train_buckets = {length: Bucket(True, get_padded_length(length)) for length in lengths}
        self._val_videos = [(Bucket(False, get_padded_length(len(video))), features[video]) for video in data.val]
        train_features = [features[video] for video in data.train]
        self.sampler = ExampleSampler(config, data, train_features, learner.standardization, device, get_padded_length)
        self._state = list_state(learner.network, learner.optimizer)
        buckets = [*self._train_buckets.values(), *(bucket for bucket, _ in self._val_videos)]
        self.model = acquire_model(self, learner.network, learner.optimizer, buckets)
        self.extra_metrics = self.model.graphs.get_metrics() | {"train/kernels": float(self.model.step.uses_kernels)}
        self.use_stream = self.model.stream.use_stream
        self.synchronize = self.model.stream.synchronize
        # If the trial is dropped during an epoch, the stream must finish with its tensors before they are reused.
        weakref.finalize(self, self.synchronize)

    def train_epoch(self, rng: np.random.Generator) -> Tensor:
        model = self.model
        order = rng.permutation(len(self.sampler))
        copy_tensors([*model.state, model.optimizer.lr], [*self._state, self.learner.optimizer.lr])
        model.step.load_config(self.learner.network.config)
        model.step.seed.fill_(int(rng.integers(2**62)))
        model.loss_sum.zero_()
        for index in order:
            features, targets = self.sampler.sample_example(index, rng)
            model.run_step(self._train_buckets[len(features)], features, targets)
        copy_tensors(self._state, model.state)
        return model.loss_sum / len(order)

    def predict_val_probabilities(self) -> list[Tensor]:
        copy_tensors(list(self.model.network.parameters()), list(self.learner.served_network.parameters()))
        return [self.model.run_step(bucket, features)[: len(features)].clone() for bucket, features in self._val_videos]
