"""The SAHC trainable: training, resuming and input validation."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.loss import build_targets, compute_loss
from searchlab.video.data import UNLABELLED


def test_accuracy_exceeds_a_per_frame_classifier_on_demo_data(demo_data):
    per_frame = LogisticRegression().fit(
        np.concatenate([video.inputs for video in demo_data.train]),
        np.concatenate([video.phases for video in demo_data.train]),
    )
    baseline = np.mean([per_frame.score(video.inputs, video.phases) for video in demo_data.val])
    trial = Sahc(Sahc.Config(lr=2e-3), Context(demo_data))
    assert max(trial.step()["val/accuracy"] for _ in range(12)) > baseline + 0.1


def test_a_resumed_trial_is_bit_identical(small_data, tmp_path):
    config = Sahc.Config(halve_lr_every=2)
    context = Context(small_data, seed=3)
    uninterrupted = Sahc(config, context)
    uninterrupted.step()
    uninterrupted.save(tmp_path)
    expected = [uninterrupted.step(), uninterrupted.step()]
    resumed = Sahc(config, context)
    resumed.load(tmp_path)
    assert [resumed.step(), resumed.step()] == expected
    torch.testing.assert_close(resumed.network.state_dict(), uninterrupted.network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("weight_decay", [0, 20])
def test_training_matches_torch_adamw_with_step_decay(small_data, weight_decay):
    video = small_data.train[0]
    config = Sahc.Config(dropout=0, halve_lr_every=2, weight_decay=weight_decay)
    context = Context(replace(small_data, train=[video]))
    trial = Sahc(config, context)
    network = Sahc(config, context).network
    targets = build_targets(video.phases, 7, config).to(torch.float32)
    optimizer = torch.optim.AdamW(network.parameters(), config.lr, weight_decay=weight_decay)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for _ in range(6):
        optimizer.zero_grad()
        loss = compute_loss(network(video.tensor()), targets, config)
        loss.backward()
        optimizer.step()
        scheduler.step()
        assert trial.step()["train/loss"] == pytest.approx(loss.item(), rel=1e-3)


def test_seed_determines_metrics(small_data):
    first, other, repeated = (Sahc(Sahc.Config(), Context(small_data, seed=seed)).step() for seed in (1, 2, 1))
    assert first == repeated != other
    assert set(first) == {"train/loss", "val/accuracy", "val/precision", "val/recall", "val/jaccard"}


def test_a_diverged_trial_reports_nan_rather_than_a_score(small_data):
    assert math.isnan(Sahc(Sahc.Config(lr=1e6), Context(small_data)).step()["val/jaccard"])


def test_invalid_data_raises_with_a_hint(small_data):
    invalid_data = {
        "--data": None,
        "--encoder": replace(small_data, input_shape=(64, 64, 3)),
        "--split": replace(small_data, val=[]),
        "--phases": replace(small_data, train=[replace(small_data.train[0], phases=None)]),
        "unlabelled": replace(small_data, val=[replace(small_data.val[0], phases=np.full(5, UNLABELLED))]),
    }
    for hint, data in invalid_data.items():
        with pytest.raises(UserError, match=hint):
            Sahc.check_data(data)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel_size", 0),
        ("scales", -1),
        ("attention_scales", 4),
        ("heads", 3),
        ("dropout", 1),
        ("lr", math.nan),
        ("stretch", 0.5),
        ("ema_decay", 1),
        ("weight_decay", -1),
    ],
)
def test_invalid_config_error_names_the_parameter(name, value):
    with pytest.raises(ValueError, match=f"{name} is {value}, but must be"):
        Sahc.Config(**{name: value})
