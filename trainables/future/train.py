"""The future-prediction trainable. It trains on the order of the encodings, and reads labels only for validation."""

from pathlib import Path

import torch
from torch import Tensor

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.video import tool_metrics
from searchlab.video.data import TrialData

from ..common import checkpoint, checks, graphs, training
from ..common.adam import Adam
from ..common.allocator import configure_allocator
from . import serve
from .config import Config as FutureConfig
from .loss import compute_loss
from .model import Network
from .sequences import concatenate_inputs, find_sequence_starts, iter_batches

_INGEST_HINT = (
    "Create a VAE's encodings with `searchlab ingest NAME --from DATASET --encoder MODEL`, and pass --data NAME."
)


class Future:
    Config = FutureConfig
    Model = serve.Model

    @staticmethod
    def check_data(data: TrialData | None) -> None:
        data = checks.require_dataset(data, "future", "features", _INGEST_HINT)
        check_sequence_length(data, 1)
        tool_metrics.check_validation_labels(data)

    def __init__(self, config: FutureConfig, context: Context) -> None:
        self.check_data(context.data)
        assert context.data
        check_sequence_length(context.data, config.length)
        configure_allocator()
        self.config = config
        self.data = context.data
        self.seed = context.seed
        self.epoch = 0
        self.encodings = concatenate_inputs(self.data.train, context.device)
        self.starts = find_sequence_starts(self.data.train, 2 * config.length)
        with training.use_torch_seed(self.seed):
            self.network = Network(config, self.data.input_shape[0]).to(context.device)
        self.network.fit_normalisation(self.encodings)
        self.network.density.is_tuned = torch.backends.cpu.get_cpu_capability() == "AVX512"
        self.optimizer = Adam(self.network, config.lr)
        self.train_batch = graphs.TrainingStep(_update_weights, self.network, self.optimizer)

    def step(self) -> dict[str, float]:
        loss = self.train_epoch()
        scores = serve.compute_scores(self.network, self.data.val)
        return training.build_epoch_metrics(loss, scores) | self.train_batch.get_metrics()

    def train_epoch(self) -> Tensor:
        """Return the mean loss, on the device."""
        starts = training.create_epoch_rng(self.seed, self.epoch).permutation(self.starts)
        batches = iter_batches(self.encodings, starts, 2 * self.config.length, self.config.batch_size)
        losses = [self.train_batch(batch) for batch in batches]
        self.epoch += 1
        return torch.stack(losses).mean()

    def save(self, directory: Path) -> None:
        checkpoint.save_checkpoint(directory, self.epoch, self.network, self.optimizer)

    def load(self, directory: Path) -> None:
        self.epoch = checkpoint.load_checkpoint(directory, self.network, self.optimizer)

    def export(self, directory: Path) -> None:
        serve.export_network(self.network, directory)


def _update_weights(network: Network, optimizer: Adam, sequences: Tensor) -> Tensor:
    loss = compute_loss(network, sequences)
    loss.backward()
    optimizer.step()
    return loss.detach()


def check_sequence_length(data: TrialData, length: int) -> None:
    """Raise UserError unless both splits contain `length` past frames followed by `length` future frames."""
    for split, videos in {"train": data.train, "val": data.val}.items():
        if not len(find_sequence_starts(videos, 2 * length)):
            raise UserError(
                f"The {split} split of {data.name!r} has too few frames: a sequence length of {length} needs "
                f"{2 * length} consecutive frames of one video, with no gap. Use shorter sequences or more frames."
            )
