import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hub_models import TINY_DINOV2, TINY_TIMM, hub_cache  # noqa: F401
from safetensors.torch import load_file
from torchvision import models, transforms

from searchlab.errors import UserError
from searchlab.store import Store
from searchlab.trainable import Context
from searchlab.trainables.backbone import Backbone, train
from searchlab.trainables.backbone.transforms import augment_images
from searchlab.video.data import UNLABELLED, Description, EncoderInfo, Video
from searchlab.video.ingest import create_model_encoder

CONFIG = Backbone.Config("resnet18", pretrained=False, lr=3e-4, batch_size=8)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    phases = np.arange(33) % 3
    colours = 150 * np.eye(3, dtype=np.uint8)[phases, None, None]
    videos = [
        Video(split, split, np.arange(33), rng.integers(0, 99, (33, 32, 32, 3), np.uint8) + colours, phases)
        for split in ("train", "val")
    ]
    return Store().publish_dataset("colours", Description(("red", "green", "blue")), videos).for_trials()


def test_trial_learns_and_export_reproduces_validation_scores(data, tmp_path):
    trial = Backbone(CONFIG, Context(data))
    metrics = [trial.step() for _ in range(5)][-1]
    assert metrics["val/accuracy"] > 0.9
    trial.export(tmp_path)
    model = Backbone.Model(tmp_path)
    assert {f"val/{name}": value for name, value in model.score(data.val).items()}.items() <= metrics.items()

    frames = data.val[0].inputs
    plain = models.resnet18(num_classes=3).eval()
    plain.load_state_dict(load_file(tmp_path / "weights.safetensors"))
    normalise = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    )
    with torch.no_grad():
        expected = plain(torch.stack([normalise(frame.copy()) for frame in frames])).softmax(1)
    assert np.allclose(model.predict(frames), expected, atol=1e-4)
    assert np.allclose(model.stream().push(frames[5]), expected[5], atol=1e-4)
    encoder = create_model_encoder(EncoderInfo("tuned/1"), tmp_path, Backbone.Model)
    assert (encoder.size, encoder.load()(frames).shape) == ((32, 32), (33, 512))
    with pytest.raises(UserError, match="shape"):
        model.predict(frames[:, :16])
    with pytest.raises(UserError, match="at least 1 frame"):
        model.predict(frames[:0])


@pytest.mark.parametrize(("name", "width", "body_lr"), [(TINY_TIMM, 256, 3e-3), (TINY_DINOV2, 32, 3e-5)])
def test_hub_model_trains_resumes_and_loads_without_the_hub(data, tmp_path, hub_cache, name, width, body_lr):  # noqa: F811
    config = Backbone.Config(name, batch_size=8)
    trial, resumed = (Backbone(config, Context(data)) for _ in range(2))
    assert trial.optimizer.param_groups[0]["lr"] == pytest.approx(body_lr)
    first_metrics, *_ = [trial.step() for _ in range(3)]
    trial.save(tmp_path)
    resumed.load(tmp_path)
    metrics = trial.step()
    assert resumed.step() == metrics
    assert metrics["train/loss"] < first_metrics["train/loss"]
    trial.export(tmp_path)
    shutil.rmtree(hub_cache)
    frames = data.val[0].inputs
    mean, std = 0.5, 0.25
    with torch.no_grad():
        expected = trial.body.eval()((torch.tensor(frames).permute(0, 3, 1, 2) / 255 - mean) / std)
    features = Backbone.Model(tmp_path).encode(frames)
    assert features.shape == (33, width)
    assert np.allclose(features, expected, atol=1e-4)


def test_unlabelled_rows_change_neither_loss_nor_scores(data):
    def append_unlabelled_rows(video):
        inputs = np.concatenate([video.inputs, 255 - video.inputs[:7]])
        return replace(video, frames=np.arange(40), inputs=inputs, phases=np.append(video.phases, [UNLABELLED] * 7))

    padded = replace(data, train=[append_unlabelled_rows(data.train[0])], val=[append_unlabelled_rows(data.val[0])])
    config = replace(CONFIG, epoch_frames=9)
    assert Backbone(config, Context(padded)).step() == Backbone(config, Context(data)).step()


def test_resumed_trial_is_identical(data, tmp_path):
    config = replace(CONFIG, epoch_frames=9)
    original, resumed = (Backbone(config, Context(data, seed=3)) for _ in range(2))
    original.step()
    original.save(tmp_path)
    resumed.load(tmp_path)
    assert resumed.step() == original.step()
    assert all(map(torch.equal, resumed.network.state_dict().values(), original.network.state_dict().values()))


def test_augmentation_differs_by_frame_and_can_be_disabled():
    images = torch.rand(1, 3, 16, 16).expand(32, -1, -1, -1)
    disabled = Backbone.Config(crop=1, rotation=0, flip=False, colour=0)
    assert torch.allclose(augment_images(images, disabled, np.random.default_rng(0)), images, atol=1e-5)
    for option in ({"crop": 0.5}, {"rotation": 20}, {"flip": True}, {"colour": 0.3}):
        augmented = augment_images(images, replace(disabled, **option), np.random.default_rng(0))
        assert augmented.std(0).mean() > 0.02
        assert 0 <= augmented.min() <= augmented.max() <= 1


def test_invalid_data_and_config_are_rejected(data):
    for invalid_data, message in [
        (None, "--encoder pixels"),
        (replace(data, input_shape=(8,)), "holds features"),
        (replace(data, description=Description()), "--phases"),
        (replace(data, val=[]), "val split .* too few frames: 0"),
    ]:
        with pytest.raises(UserError, match=message):
            Backbone.check_data(invalid_data)
    with pytest.raises(ValueError, match="crop must be"):
        Backbone.Config(crop=0)
    with pytest.raises(ValueError, match="architecture must be"):
        Backbone.Config("resnet5")


def test_bfloat16_loss_is_close_to_float32_loss(data, monkeypatch):
    losses = []
    for use_bfloat16 in (False, True):
        monkeypatch.setattr(train, "has_native_bfloat16", lambda device, result=use_bfloat16: result)
        trial = Backbone(replace(CONFIG, epoch_frames=8), Context(data))
        losses.append(trial.step()["train/loss"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.1)
    assert {weight.dtype for weight in trial.network.parameters()} == {torch.float32}
