"""The process's captured graphs. Trials of the same shapes share them, by copying their state in for each epoch."""

import copy
import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import asdict, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..common.adam import Adam
from ..common.graphs import GraphSet, GraphStream, copy_tensors, list_state
from .device_step import DeviceStep
from .kernel_check import create_device_step
from .loss import Targets, build_targets
from .model import PhaseNetwork

MAX_STREAMS = 8
"""CUDA's default number of hardware queues. Further trials take turns on these streams."""
MAX_CACHE_FRACTION = 0.04
"""Of the GPU's memory."""
CPU_CACHE_BYTES = 2**26
GRAPH_BYTES = 2**20
"""An estimate of the driver's memory for one graph, which torch does not report."""
RUNTIME_FIELDS = frozenset(
    "lr halve_lr_every weight_decay dropout beta lambda_ balance_classes standardize stretch feature_dropout "  # noqa: SIM905
    "feature_shift ema_decay smoother_window".split()
)
"""The config fields that a graph reads from a tensor, or not at all."""


class Bucket(NamedTuple):
    is_training: bool
    length: int


class BucketBuffers(NamedTuple):
    features: Tensor
    targets: Targets | tuple[()]
    output: Tensor
    """In training the sum of the losses, and in validation the probabilities."""


class SharedStream(GraphStream):
    """Its graphs also share one input buffer, which is far larger than their weights."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._features = torch.zeros(0, device=device)

    def get_feature_buffer(self, length: int, feature_count: int) -> Tensor:
        if len(self._features) < length * feature_count:
            self._features = self._features.new_zeros(length * feature_count)  # earlier graphs keep the previous one
        return self._features[: length * feature_count].view(length, feature_count)


class CapturedModel:
    """A network and an optimiser at fixed addresses, with a graph for each bucket."""

    def __init__(self, network: PhaseNetwork, stream: SharedStream) -> None:
        self.stream = stream
        self.network = copy.deepcopy(network)
        # `DeviceStep` cancels the config's dropout scale, with a rounding that would depend on the first trial.
        self.network.config = replace(network.config, dropout=0)
        self.optimizer = Adam(self.network, lr=0.0)
        self.step = create_device_step(self.network, self.optimizer)
        self.state = list_state(self.network, self.optimizer)
        self.loss_sum = torch.zeros((), device=stream.device)
        self.graphs = GraphSet(stream)
        self.buffers: dict[Bucket, BucketBuffers] = {}

    def add_buckets(self, buckets: Iterable[Bucket], initial_state: list[Tensor]) -> None:
        """Capture the largest first, so that later graphs fit in the memory of earlier ones."""
        for bucket in sorted(set(buckets) - self.buffers.keys(), reverse=True):
            copy_tensors(self.state, initial_state)  # the previous trial may have diverged
            buffers = self._create_buffers(bucket)
            # Random inputs, so that the verification does not depend on which trial comes first.
            inputs = [buffers.features, *buffers.targets, self.optimizer.lr, self.step.dropout, self.step.weight_decay]
            generator = torch.Generator(self.stream.device)
            for tensor in inputs:
                tensor.uniform_(0.01, 0.5, generator=generator)
            self.step.seed.fill_(1)
            self.loss_sum.zero_()
            step = partial(_train_on_buffers if bucket.is_training else _predict_on_buffers, self.step, buffers)
            state = [*self.state, self.step.seed, buffers.output]
            self.graphs.add_step(bucket, step, [*inputs, self.step.seed], state)
            self.buffers[bucket] = buffers

    def run_step(self, bucket: Bucket, features: Tensor, targets: Targets | tuple[()] = ()) -> Tensor:
        """Return the bucket's output buffer. `features` is padded here, and `targets` must already be."""
        buffers = self.buffers[bucket]
        buffers.features[: len(features)].copy_(features, non_blocking=True)
        buffers.features[len(features) :].zero_()
        copy_tensors(buffers.targets, targets)
        self.graphs.steps[bucket]()
        return buffers.output

    def estimate_bytes(self) -> int:
        buffers = (tensor for _, targets, output in self.buffers.values() for tensor in (*targets, output))
        return sum(tensor.nbytes for tensor in (*self.state, *buffers)) + GRAPH_BYTES * len(self.buffers)

    def _create_buffers(self, bucket: Bucket) -> BucketBuffers:
        network = self.network
        features = self.stream.get_feature_buffer(bucket.length, network.projection.in_features)
        if not bucket.is_training:
            return BucketBuffers(features, (), features.new_zeros(bucket.length, network.class_count))
        targets = build_targets(np.zeros(bucket.length, np.int64), network.class_count, network.config)
        return BucketBuffers(features, Targets(*(features.new_zeros(part.shape) for part in targets)), self.loss_sum)


_models: dict[Hashable, CapturedModel] = {}
"""The least recently used is first."""
_stream_by_owner: weakref.WeakKeyDictionary[object, SharedStream] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def acquire_model(owner: object, network: PhaseNetwork, optimizer: Adam, buckets: Iterable[Bucket]) -> CapturedModel:
    """Return a model with the shapes of `network`, on the stream that the fewest living owners use."""
    device = optimizer.lr.device
    with _lock:
        owner_counts = Counter(_stream_by_owner.values())
        stream = _stream_by_owner[owner] = min(_list_streams(device), key=owner_counts.__getitem__)
        key = (stream, *_describe_shapes(network))
        with stream.use_stream():
            model = _models.pop(key) if key in _models else CapturedModel(network, stream)
            _models[key] = model
            model.add_buckets(buckets, list_state(network, optimizer))
        _evict_models(device)
    return model


@cache
def _list_streams(device: torch.device) -> list[SharedStream]:
    return [SharedStream(device) for _ in range(MAX_STREAMS)]


def _describe_shapes(network: PhaseNetwork) -> tuple[Hashable, ...]:
    fields = {name: value for name, value in asdict(network.config).items() if name not in RUNTIME_FIELDS}
    if fields.get("scales") == 0:  # SAHC then has no segments
        del fields["kernel_size"], fields["fusion"]
    return type(network), *fields.items(), *(weight.shape for weight in network.parameters())


def _evict_models(device: torch.device) -> None:
    """An evicted model is freed once no trial uses it."""
    max_bytes: float = CPU_CACHE_BYTES
    if device.type == "cuda":
        max_bytes = MAX_CACHE_FRACTION * torch.cuda.get_device_properties(device).total_memory
    total_bytes = sum(model.estimate_bytes() for model in _models.values())
    while total_bytes > max_bytes:
        total_bytes -= _models.pop(next(iter(_models))).estimate_bytes()


def _train_on_buffers(step: DeviceStep, buffers: BucketBuffers) -> None:
    assert buffers.targets
    buffers.output.add_(step.train_on_video(buffers.features, buffers.targets))


def _predict_on_buffers(step: DeviceStep, buffers: BucketBuffers) -> None:
    buffers.output.copy_(step.predict_probabilities(step.network, buffers.features))
