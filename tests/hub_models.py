"""Tiny, randomly initialised timm and DINOv2 models, in a Hugging Face cache of the test's own."""

import json

import pytest

TINY_TIMM = "lab/tiny-timm"
TINY_DINOV2 = "lab/tiny-dinov2"
FIRST_REVISION = "1" * 40
MEAN = [0.5] * 3
STD = [0.25] * 3


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    cache = tmp_path / "hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    write_timm_model(create_snapshot(cache, TINY_TIMM))
    write_dinov2_model(create_snapshot(cache, TINY_DINOV2))
    return cache


def create_snapshot(cache, name, revision=FIRST_REVISION):
    """Return the empty directory of a new commit on the model's main branch."""
    repository = cache / f"models--{name.replace('/', '--')}"
    (repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(revision)
    return repository / "snapshots" / revision


def write_timm_model(directory, seed=0):
    """It has dropout, batch norm layers that include an activation, and preprocessing unlike ResNet-50's."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    network = timm.create_model("test_efficientnet")
    for _ in range(20):  # Without fitted batch norm statistics, the features hardly depend on the image.
        network(torch.randn(2, 3, 24, 24))
    save_file(network.state_dict(), directory / "model.safetensors")
    preprocessing = {"input_size": [3, 40, 40], "crop_pct": 0.8, "crop_mode": "squash", "interpolation": "bilinear"}
    config = {
        "architecture": "test_efficientnet",
        "model_args": {"drop_rate": 0.2},
        "pretrained_cfg": preprocessing | {"mean": MEAN, "std": STD, "classifier": "classifier", "num_classes": 1000},
    }
    (directory / "config.json").write_text(json.dumps(config))


def write_dinov2_model(directory):
    import torch
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56, patch_size=14)
    Dinov2Model(config).save_pretrained(directory)
    processor = BitImageProcessor(size={"shortest_edge": 32}, crop_size=28, image_mean=MEAN, image_std=STD)
    processor.save_pretrained(directory)
