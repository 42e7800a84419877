"""The VAE trainable. It trains on pixels only, and reads labels only for validation."""

import math
from pathlib import Path

import numpy as np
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
from .assess import Assessment, assess_finalist
from .config import Config as VaeConfig
from .kernels.wide_linear import apply_gradients, enable_tuned_kernels
from .loss import Noise, compute_loss, sample_noise
from .model import Network
from .transforms import INPUT_SHAPE, load_frames

_INGEST_HINT = "Ingest the frames with --encoder pixels."


class Vae:
    Config = VaeConfig
    Model = serve.Model
    Assessment = Assessment
    assess = staticmethod(assess_finalist)

    @staticmethod
    def check_data(data: TrialData | None) -> None:
        data = checks.require_dataset(data, "vae", "pixels", _INGEST_HINT)
        if data.input_shape != INPUT_SHAPE:
            height, width = data.input_shape[:2]
            raise UserError(
                f"vae trains on frames of 64x64 pixels, but dataset {data.name!r} holds frames of {height}x{width} "
                f"pixels. {_INGEST_HINT}"
            )
        checks.check_frame_counts(data, "vae", train=32, val=10)
        tool_metrics.check_validation_labels(data)

    def __init__(self, config: VaeConfig, context: Context) -> None:
        self.check_data(context.data)
        assert context.data
        configure_allocator()
        self.config = config
        self.seed = context.seed
        self.epoch = 0
        self.frames = load_frames(context.data.train, config.view, context.device)
        self.evaluator = serve.Evaluator(context.data.val, config.view, context.device)
        self.generator = torch.Generator(context.device)
        with training.use_torch_seed(self.seed):
            self.network = Network(config).to(context.device)
        if not graphs.is_enabled(context.device):
            enable_tuned_kernels(self.network)
        self.optimizer = Adam(self.network, config.lr)
        self.training_step = graphs.TrainingStep(_update_weights, self.network, self.optimizer)

    def step(self) -> dict[str, float]:
        loss = self.train_epoch()
        scores = self.evaluator.compute_scores(self.network)
        return training.build_epoch_metrics(loss, scores) | self.training_step.get_metrics()

    def train_epoch(self) -> Tensor:
        """Return the mean loss, on the device."""
        rng = training.create_epoch_rng(self.seed, self.epoch)
        self.generator.manual_seed(int(rng.integers(2**63)))
        # Batches have nearly equal sizes, because the MMD of a small final batch would be mostly noise.
        batch_count = math.ceil(len(self.frames) / self.config.batch_size)
        batches = np.array_split(rng.permutation(len(self.frames)), batch_count)
        losses = [self.train_batch(indices) for indices in batches]
        self.epoch += 1
        return torch.stack(losses).mean()

    def train_batch(self, indices: np.ndarray) -> Tensor:
        return self.training_step(self.frames[indices], *sample_noise(self.network, len(indices), self.generator))

    def save(self, directory: Path) -> None:
        checkpoint.save_checkpoint(directory, self.epoch, self.network, self.optimizer)

    def load(self, directory: Path) -> None:
        self.epoch = checkpoint.load_checkpoint(directory, self.network, self.optimizer)

    def export(self, directory: Path) -> None:
        serve.export_network(self.network, directory)


def _update_weights(network: Network, optimizer: Adam, frames: Tensor, *noise: Tensor) -> Tensor:
    loss = compute_loss(network, frames, Noise(*noise))
    loss.backward()
    apply_gradients(network, optimizer)
    return loss.detach()
