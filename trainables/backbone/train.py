"""The backbone trainable: fine-tune a pretrained network to classify each frame's phase."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.video import hub
from searchlab.video.data import UNLABELLED, TrialData

from ..common import checkpoint, checks, graphs, training
from ..common.allocator import configure_allocator
from . import serve
from .config import RESNET_FEATURE_COUNTS
from .config import Config as BackboneConfig
from .hub_network import build_hub_network
from .kernels.frozen_network import FrozenNetwork
from .loss import compute_loss, has_native_bfloat16
from .model import build_resnet, fetch_imagenet_weights
from .transforms import augment_images, load_images, normalise_images

_LR_SCALE_WITHOUT_BATCH_NORM = 0.01
_INGEST_HINT = "Create one with: searchlab ingest NAME --videos DIR --phases DIR --encoder pixels --size 224"


class Backbone:
    Config = BackboneConfig
    Model = serve.Model

    @staticmethod
    def check_data(data: TrialData | None) -> None:
        data = checks.require_dataset(data, "backbone", "pixels", _INGEST_HINT)
        if not data.classes:
            raise UserError(f"backbone needs phase labels, but {data.name!r} has none. Ingest it again with --phases.")
        checks.check_frame_counts(data, "backbone", train=2, val=2)

    def __init__(self, config: BackboneConfig, context: Context) -> None:
        self.check_data(context.data)
        assert context.data
        configure_allocator()
        self.config = config
        self.data = context.data
        self.seed = context.seed
        self.device = context.device
        self.epoch = 0
        is_resnet = config.architecture in RESNET_FEATURE_COUNTS
        self.snapshot = (
            None if is_resnet else hub.fetch_snapshot(config.architecture, include_weights=config.pretrained)
        )
        with training.use_torch_seed(self.seed):
            self.body, feature_count = self._build_body()
            self.head = nn.Linear(feature_count, len(self.data.classes))
        self.network = nn.Sequential(self.body, self.head).to(self.device)
        self.optimizer = torch.optim.AdamW(
            self._list_parameter_groups(), config.lr, weight_decay=config.weight_decay, fused=True
        )
        self.training_step = self._create_training_step()
        examples = np.concatenate(
            [
                np.column_stack([np.full(len(video), index), np.arange(len(video)), np.asarray(video.phases)])
                for index, video in enumerate(self.data.train)
            ]
        )
        self.examples = examples[examples[:, 2] != UNLABELLED]
        """One row per labelled train frame: the video's index, the frame's index in that video, and the phase."""

    def _build_body(self) -> tuple[nn.Module, int]:
        """Return the network without a classifier, and its feature count."""
        architecture = self.config.architecture
        if self.snapshot:
            return build_hub_network(self.snapshot, pretrained=self.config.pretrained)
        weights_path = fetch_imagenet_weights(architecture) if self.config.pretrained else None
        return build_resnet(architecture, weights_path), RESNET_FEATURE_COUNTS[architecture]

    def _list_parameter_groups(self) -> list[dict[str, Any]]:
        """`lr` suits weights under batch norm. It would erase the pretraining of a transformer or a ConvNeXt."""
        has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in self.body.modules())
        if has_batch_norm or not self.config.pretrained:
            return [{"params": self.network.parameters()}]
        body_lr = self.config.lr * _LR_SCALE_WITHOUT_BATCH_NORM
        return [{"params": self.body.parameters(), "lr": body_lr}, {"params": self.head.parameters()}]

    def _create_training_step(self) -> graphs.TrainingStep:
        train = partial(_update_weights, use_bfloat16=has_native_bfloat16(self.device))
        return graphs.TrainingStep(train, self.network, self.optimizer)

    def step(self) -> dict[str, float]:
        loss = self.train_epoch()
        scores = serve.compute_scores(FrozenNetwork(self.body, self.device), self.head, self.data.val)
        return training.build_epoch_metrics(loss, scores) | self.training_step.get_metrics()

    def train_epoch(self) -> Tensor:
        """Return the mean loss, on the device."""
        rng = training.create_epoch_rng(self.seed, self.epoch)
        examples = rng.permutation(self.examples)[: self.config.epoch_frames]
        max_batch_count = len(examples) // 2  # batch norm needs two frames
        batch_count = min(math.ceil(len(examples) / self.config.batch_size), max_batch_count)
        with training.use_torch_seed(int(rng.spawn(1)[0].integers(2**63)), self.device):  # for a hub model's dropout
            losses = [self.train_batch(batch, rng) for batch in np.array_split(examples, batch_count)]
        self.epoch += 1
        return torch.stack(losses).mean()

    def train_batch(self, examples: np.ndarray, rng: np.random.Generator) -> Tensor:
        frames = np.stack([self.data.train[video_index].inputs[row] for video_index, row, _ in examples])
        images = augment_images(load_images(frames, self.device), self.config, rng)
        phases = training.copy_to_device(torch.tensor(examples[:, 2]), self.device)
        return self.training_step(normalise_images(images, self.body), phases)

    def save(self, directory: Path) -> None:
        checkpoint.save_checkpoint(directory, self.epoch, self.network, self.optimizer)

    def load(self, directory: Path) -> None:
        self.epoch = checkpoint.load_checkpoint(directory, self.network, self.optimizer)
        self.training_step = self._create_training_step()  # loading has replaced the optimiser's tensors

    def export(self, directory: Path) -> None:
        settings = serve.Settings(
            architecture=self.config.architecture,
            classes=tuple(self.data.classes),
            input_shape=self.data.input_shape,
            revision=self.snapshot.name if self.snapshot else None,
        )
        serve.export_network(self.body, self.head, settings, directory, self.snapshot)


def _update_weights(
    network: nn.Sequential, optimizer: torch.optim.Optimizer, images: Tensor, phases: Tensor, *, use_bfloat16: bool
) -> Tensor:
    body, head = network
    loss = compute_loss(body, head, images, phases, use_bfloat16=use_bfloat16)
    loss.backward()
    for group in optimizer.param_groups:  # Fused AdamW only checks this flag: it warns if it is set outside a capture.
        group["capturable"] = images.is_cuda and torch.cuda.is_current_stream_capturing()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()
