"""The SAHC trainable, and its base class: an epoch takes one optimiser step per video, then validates."""

import copy
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.video.data import UNLABELLED, TrialData

from ..common import graphs
from ..common.adam import Adam
from ..common.allocator import configure_allocator
from ..common.checkpoint import load_checkpoint, save_checkpoint
from ..common.training import build_epoch_metrics, create_epoch_rng, use_torch_seed
from . import serve
from .averaging import update_average
from .buckets import BucketedEpochRunner
from .config import Config as SahcConfig
from .epochs import EpochRunner, Learner
from .examples import get_phases
from .feature_cache import get_standardization
from .recipe import Recipe
from .smoother import fit_smoother, smooth_probabilities

FOLD_SEED_STRIDE = 1_000_003


class QueuedEpoch(NamedTuple):
    loss: Tensor
    is_finite: Tensor
    val_probabilities: list[Tensor]


class PhaseTrainable:
    """A subclass sets `Config` and `Model`, which creates the network. Only `data.train` is used for fitting."""

    Model: ClassVar[type[serve.PhaseModel]]

    @classmethod
    def check_data(cls, data: TrialData | None) -> None:
        name = cls.__name__.lower()
        if data is None:
            raise UserError(f"{name} needs a dataset. Name one with `data:` in the space, or with --data.")
        if data.kind != "features":
            raise UserError(
                f"{name} trains on features, but dataset {data.name!r} holds pixels. "
                "Ingest its frames again with --encoder resnet50."
            )
        for split, videos in {"train": data.train, "val": data.val}.items():
            if not videos:
                raise UserError(
                    f"{name} needs {split} videos, but {data.name!r} has none. Ingest it again with --split."
                )
            for video in videos:
                if video.phases is None:
                    raise UserError(
                        f"{name} needs phase labels, but video {video.name} of {data.name!r} has none. "
                        "Ingest it again with --phases."
                    )
            if all(np.all(video.phases == UNLABELLED) for video in videos):
                raise UserError(
                    f"{name} needs phase labels, but every row of the {split} videos of {data.name!r} is unlabelled. "
                    "Ingest it again with other --phases or another --split."
                )

    def __init__(self, config: Recipe, context: Context) -> None:
        self.check_data(context.data)
        configure_allocator()
        self.config = config
        self.data: TrialData = context.data
        # Fold models that differ in their initial weights make a better ensemble.
        self.seed = (context.seed + FOLD_SEED_STRIDE * (context.fold or 0)) % 2**64
        self.epoch = 0
        self.metadata = serve.Metadata(
            format=serve.FORMAT_VERSION,
            config=asdict(config),
            classes=list(self.data.classes),
            features=self.data.input_shape[0],
            positions=max(map(len, self.data.train)),
        )
        self.smoother = None
        if config.smoother_window:
            phases = get_phases(self.data)
            self.smoother = fit_smoother(phases, len(self.data.classes), config.smoother_window, config.balance_classes)
            self.metadata["smoother"] = asdict(self.smoother)
        device = torch.device(context.device)
        with use_torch_seed(self.seed):
            self.network = self.Model.create_network(self.metadata).to(device)
        self.optimizer = Adam(self.network, config.lr, config.weight_decay)
        standardization = get_standardization(self.data, device) if config.standardize else None
        self.served_network = copy.deepcopy(self.network) if config.ema_decay or standardization else self.network
        self.learner = Learner(self.network, self.optimizer, standardization, self.served_network)
        runner_class = BucketedEpochRunner if graphs.is_enabled(device) else EpochRunner
        self.epoch_runner: EpochRunner | BucketedEpochRunner = runner_class(self.learner, self.data)
        self._queued_epoch: QueuedEpoch | None = None

    def enqueue_epoch(self) -> None:
        """Queue an epoch on this trial's CUDA stream, without waiting for it. The next `step` returns its metrics."""
        with self.epoch_runner.use_stream():
            loss = self.train_epoch()
            weight_norms = torch._foreach_norm([weight.detach() for weight in self.network.parameters()])
            is_finite = torch.stack([loss, *weight_norms]).isfinite().all()
            self._queued_epoch = QueuedEpoch(loss, is_finite, self.epoch_runner.predict_val_probabilities())

    def step(self) -> dict[str, float]:
        if self._queued_epoch is None:
            self.enqueue_epoch()
        assert self._queued_epoch
        loss, is_finite, outputs = self._queued_epoch
        self._queued_epoch = None
        self.epoch_runner.synchronize()
        probabilities = (smooth_probabilities(rows.cpu().numpy(), self.smoother) for rows in outputs)
        scores = serve.score_probabilities(probabilities, self.data.val, len(self.data.classes))
        if not is_finite:
            scores = dict.fromkeys(scores, float("nan"))  # argmax would turn NaN into a valid class index
        return build_epoch_metrics(loss, scores) | self.epoch_runner.extra_metrics

    def train_epoch(self) -> Tensor:
        """Return the epoch's mean loss, without copying it to the host."""
        self.optimizer.lr.fill_(self.config.lr * 0.5 ** (self.epoch // self.config.halve_lr_every))
        loss = self.epoch_runner.train_epoch(create_epoch_rng(self.seed, self.epoch))
        self.epoch += 1
        if self.served_network is not self.network:
            update_average(self.served_network, self.network, self.learner.standardization, self.epoch)
        return loss

    def save(self, directory: Path) -> None:
        save_checkpoint(directory, self.epoch, self._get_checkpointed_module(), self.optimizer)

    def load(self, directory: Path) -> None:
        self.epoch = load_checkpoint(directory, self._get_checkpointed_module(), self.optimizer)

    def export(self, directory: Path) -> None:
        self.Model.write_export(directory, self.metadata, self.served_network)

    def _get_checkpointed_module(self) -> nn.Module:
        if self.served_network is self.network:
            return self.network
        return nn.ModuleDict({"trained": self.network, "served": self.served_network})


class Sahc(PhaseTrainable):
    Config = SahcConfig
    Model = serve.Model
