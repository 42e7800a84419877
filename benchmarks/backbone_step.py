"""CPU time of a backbone epoch, with augmentation and validation, on one thread and synthetic frames.

Plain is the same network in a stock loop: torchvision's transforms on each frame, float32 and default AdamW. The floor
is the network's bare forward and backward passes on a ready batch, in the precisions that the trainable uses.
"""

import argparse
import os
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import torch
import torch.nn.functional as F
from torchvision import models
from torchvision.transforms import v2

from benchmarks.table import Row, run_benchmark
from searchlab.metrics.phases import compute_strict_means
from searchlab.metrics.surgical import CHOLEC80
from searchlab.trainable import Context
from searchlab.trainables.backbone import Backbone
from searchlab.trainables.backbone.kernels.frozen_network import FrozenNetwork
from searchlab.trainables.backbone.loss import has_native_bfloat16
from searchlab.trainables.backbone.transforms import IMAGENET_MEAN_STD
from searchlab.video.data import Description, TrialData, Video

CLASS_COUNT = len(CHOLEC80)


def create_plain_epoch(config, data):
    network = getattr(models, config.architecture)(num_classes=CLASS_COUNT)
    optimizer = torch.optim.AdamW(network.parameters(), config.lr, weight_decay=config.weight_decay)
    normalise = v2.Compose(
        [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*IMAGENET_MEAN_STD.reshape(2, 3).tolist())]
    )
    augment = v2.Compose(
        [
            v2.RandomResizedCrop(data.input_shape[:2], scale=(config.crop, 1), ratio=(1, 1)),
            v2.RandomRotation(config.rotation, v2.InterpolationMode.BILINEAR),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(config.colour, config.colour, config.colour),
            normalise,
        ]
    )
    train, val = (videos[0].tensor().permute(0, 3, 1, 2) for videos in (data.train, data.val))
    phases = torch.from_numpy(data.train[0].phases)

    def run_epoch():
        network.train()
        for rows in torch.randperm(len(train)).split(config.batch_size):
            optimizer.zero_grad()
            F.cross_entropy(network(torch.stack([augment(train[row]) for row in rows])), phases[rows]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            predicted = torch.cat([network(normalise(batch)).argmax(1) for batch in val.split(config.batch_size)])
        return compute_strict_means([data.val[0].phases], [predicted.numpy()], CLASS_COUNT)

    return run_epoch


def create_bare_epoch(trial, data):
    batch_size = trial.config.batch_size
    frozen = FrozenNetwork(trial.body, "cpu").network
    batch = torch.randn(batch_size, *data.input_shape).permute(0, 3, 1, 2)

    def run_epoch():
        for _ in range(len(data.train[0]) // batch_size):
            with torch.autocast("cpu", torch.bfloat16, enabled=has_native_bfloat16("cpu")):
                features = trial.body(batch)
            features.float().square().mean().backward()
            trial.body.zero_grad()
        with torch.inference_mode():
            for _ in range(len(data.val[0]) // batch_size):
                frozen(batch)

    return run_epoch


def measure_epochs(architecture, side, batch_size, batches, rounds):
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    rng = np.random.default_rng(0)
    frames = np.arange(batches * batch_size)
    shape = (len(frames), side, side, 3)
    train, val = (
        [Video(split, split, frames, rng.integers(0, 256, shape, np.uint8), frames % CLASS_COUNT)]
        for split in ("train", "val")
    )
    data = TrialData("noise", "", Description(CHOLEC80, synthetic=True), (side, side, 3), train, val)
    config = Backbone.Config(architecture, pretrained=False, batch_size=batch_size)
    trial = Backbone(config, Context(data))
    epochs = {"tuned": trial.step, "plain": create_plain_epoch(config, data), "floor": create_bare_epoch(trial, data)}
    samples = {name: [] for name in epochs}
    for _ in range(1 + rounds):  # the first round is a warm-up
        for name, run_epoch in epochs.items():
            start = time.process_time()
            run_epoch()
            samples[name].append(time.process_time() - start)
    tuned_seconds, plain_seconds, floor_seconds = (float(np.median(seconds[1:])) for seconds in samples.values())
    precision = "bfloat16" if has_native_bfloat16("cpu") else "float32"
    label = f"Backbone epoch: {architecture}, {side} px, {len(frames)} train and val frames, {precision}"
    yield Row(label, tuned_seconds, "s", "plain PyTorch", plain_seconds)
    yield Row(label, tuned_seconds, "s", "floor: the bare passes", floor_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", choices=["resnet18", "resnet50"], default="resnet18")
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    run_benchmark(parser, measure_epochs)
