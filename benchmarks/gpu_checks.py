"""The parts of `benchmarks.gpu` that compare a GPU's results with the CPU's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_workload import Result, Workload, build_demo_data, build_demo_features, create_graphed_trial
from benchmarks.plain_trial import PlainTrial
from benchmarks.sahc_trials import collect_best_scores, compare_scores
from searchlab.trainable import Context
from searchlab.trainables.backbone import Backbone
from searchlab.trainables.future import Future
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.config import Config
from searchlab.trainables.sahc.loss import build_targets, compute_loss
from searchlab.trainables.sahc.model import Network
from searchlab.trainables.tecno import Tecno
from searchlab.trainables.vae import Vae
from searchlab.video.data import Video
from searchlab.video.demo import frames

CONFIGS = [Config(), Config(kernel_size=3, fusion="conv", smoothing="log"), Config(fusion="max", lookahead=True)]
RECIPE: dict[str, Any] = {
    "weight_decay": 0.1,
    "standardize": True,
    "stretch": 1.7,
    "feature_dropout": 0.3,
    "feature_shift": 0.3,
    "ema_decay": 0.8,
    "smoother_window": 0.02,
}


def compute_relative_error(actual: Any, expected: Any) -> float:
    actual, expected = (torch.as_tensor(value).detach().cpu().double() for value in (actual, expected))
    return float((actual - expected).norm() / expected.norm())


def run_network(config: Config, length: int, device: str, dtype: torch.dtype) -> list[Tensor]:
    """Return the logits, the probabilities and the flattened gradients for a seeded random video."""
    torch.manual_seed(0)
    network = Network(config, 64, 7, length).to(device, dtype)
    inputs = torch.randn(length, 64).to(device, dtype)
    targets = build_targets(torch.randint(7, (length,)).numpy(), 7, config)
    logits = network(inputs)
    compute_loss(logits, targets.to(dtype).to(torch.device(device)), config).backward()
    gradients = [weight.grad.flatten() for weight in network.parameters() if weight.grad is not None]
    return [logits, network.predict_probabilities(inputs), torch.cat(gradients)]


def check_sahc(workload: Workload) -> Iterator[Result]:
    """Compare one step with float64 on the CPU, then padded and captured epochs with the CPU's unpadded ones."""
    errors = []
    for config, length in product(CONFIGS, workload.checked_lengths):
        outputs = run_network(config, length, workload.device, torch.float32)
        reference_outputs = run_network(config, length, "cpu", torch.float64)
        errors.append(list(map(compute_relative_error, outputs, reference_outputs)))
    limits = {"logits": 1e-4, "probabilities": 1e-4, "gradients": 1e-2}  # rounding flips a few ReLUs
    for (name, limit), max_error in zip(limits.items(), np.max(errors, axis=0), strict=True):
        yield Result(f"SAHC {name}: relative error", float(max_error), maximum=limit)
    demo = build_demo_features(workload)
    for index, config in enumerate(replace(config, dropout=0) for config in CONFIGS):
        actual = create_graphed_trial(Sahc, config, Context(demo, workload.device)).step()
        error = compute_relative_error(actual["train/loss"], Sahc(config, Context(demo)).step()["train/loss"])
        yield Result(f"SAHC configuration {index}: relative error of an epoch's loss", error, maximum=1e-2)
        yield from _report_verification(f"SAHC configuration {index}", actual, workload)


def check_recipe(workload: Workload) -> Iterator[Result]:
    """The losses have a wide bound, because a GPU samples different augmentations and dropout masks."""
    demo = build_demo_features(workload)
    for trainable in (Sahc, Tecno):
        config = trainable.Config(**RECIPE)
        label = f"{trainable.__name__} with the recipe"
        create_trial = partial(create_graphed_trial, trainable, context=Context(demo, workload.device))
        history = _train_trial(create_trial(config), workload)
        error = _compare_losses(history, _train_trial(trainable(config, Context(demo)), workload))
        yield Result(f"{label}: relative error of the losses", error, maximum=0.25)
        yield from _report_verification(label, history[0], workload)
        # The first of these reuses the graphs of the trial above.
        trials = [create_trial(replace(config, lr=1e-2, dropout=0.1)), *(create_trial(config) for _ in range(2))]
        difference_count = 0
        for expected in history:
            for trial in trials:
                trial.enqueue_epoch()
            _, *results = [trial.step() for trial in trials]
            difference_count += sum(metrics != expected for metrics in results)
        del trial, trials
        difference_count += _train_trial(create_trial(config), workload) != history
        yield Result(f"{label}: results changed by streams or reused graphs", difference_count, maximum=0)


def check_pixel_models(workload: Workload) -> Iterator[Result]:
    """The loss has a wider bound for the VAE, whose noise differs by device, and for the backbone's bfloat16."""
    pixels = build_demo_data(frames.DESCRIPTION, frames.generate_videos(), workload.demo_length)

    def encode_videos(videos: Any) -> list[Video]:
        return [replace(v, inputs=v.inputs[:, ::16, ::16, 0].reshape(-1, 16) / np.float32(255)) for v in videos]

    encodings = replace(pixels, input_shape=(16,), train=encode_videos(pixels.train), val=encode_videos(pixels.val))
    vae_config = Vae.Config(channels=4, wide=64, view="texture") if workload.is_small else Vae.Config()
    batch_size = 4 if workload.is_small else 32
    backbone_config = Backbone.Config("resnet18", False, lr=1e-4, batch_size=batch_size, epoch_frames=2 * batch_size)
    for trainable, config, data, limit in [
        (Future, Future.Config(), encodings, 0.05),
        (Vae, vae_config, pixels, 0.25),
        (Backbone, backbone_config, replace(pixels, val=pixels.val[:1]), 0.25),
    ]:
        name = trainable.__name__
        create_trial = partial(create_graphed_trial, trainable, context=Context(data, workload.device))
        if trainable is not Backbone:  # its batch norm trains at any learning rate
            untrained = replace(config, lr=1e-12)
            actual, expected = create_trial(untrained).step(), trainable(untrained, Context(data)).step()
            difference = np.max([abs(actual[key] - expected[key]) for key in expected if key.startswith("val/")])
            yield Result(f"{name} untrained: largest validation score difference", float(difference), maximum=0.02)
        # The loss decreases in training, so wrong updates on the device show as a different loss.
        history = _train_trial(create_trial(config), workload)
        error = _compare_losses(history, _train_trial(trainable(config, Context(data)), workload))
        yield Result(f"{name} losses in training: relative error", error, maximum=limit)
        yield from _report_verification(name, history[-1], workload)


def check_scores(workload: Workload) -> Iterator[Result]:
    demo = build_demo_features(workload)
    tuned, plain = (
        collect_best_scores(create_trial, demo, workload.device, workload.seed_count, workload.scored_epochs)
        for create_trial in (partial(create_graphed_trial, Sahc), PlainTrial)
    )
    for name, value in compare_scores(tuned, plain).items():
        yield Result(f"Best Jaccard over {workload.seed_count} seeds: {name}", value, 0.01 if name == "p" else None)


def _train_trial(trial: Any, workload: Workload) -> list[dict[str, float]]:
    return [trial.step() for _ in range(workload.trained_epochs)]


def _compare_losses(*histories: list[dict[str, float]]) -> float:
    return compute_relative_error(*([metrics["train/loss"] for metrics in history] for history in histories))


def _report_verification(label: str, metrics: dict[str, float], workload: Workload) -> Iterator[Result]:
    yield Result(f"{label}: graphs passed verification", metrics["train/graphs"], minimum=1)
    if "train/kernels" in metrics and workload.device != "cpu":
        yield Result(f"{label}: kernels passed verification", metrics["train/kernels"], minimum=1)
