"""Exports of the VAE, future and backbone. A registered model carries its code, so it may call no private torch API."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch.overrides import TorchFunctionMode

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.trainables.backbone import Backbone
from searchlab.trainables.future import Future
from searchlab.trainables.vae import Vae
from searchlab.trainables.vae import serve as vae_serve
from searchlab.video.data import Description, TrialData, Video

LATENT_SIZE = 4
VAE_CONFIG = Vae.Config(latent=LATENT_SIZE, channels=4, wide=32, narrow=16)
CASES = {
    "vae pixels": (Vae, VAE_CONFIG, (64, 64, 3)),
    "vae texture": (Vae, replace(VAE_CONFIG, view="texture"), (64, 64, 3)),
    "future": (Future, Future.Config(), (LATENT_SIZE,)),
    "backbone": (Backbone, Backbone.Config("resnet18", pretrained=False, epoch_frames=4), (32, 32, 3)),
}
# Called by torch itself, inside the public `no_grad` and `Module.to`.
TORCH_INTERNAL_CALLS = {"_set_grad_enabled", "_parse_to", "_has_compatible_shallow_copy_type"}


class PrivateCallRecorder(TorchFunctionMode):
    """Records calls to `torch.ops.*`, and to torch functions and tensor methods with a leading underscore."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        is_operator = isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        if is_operator or (name.startswith("_") and not name.endswith("__")):
            self.names.add(name)
        return function(*args, **(kwargs or {}))


def create_data(input_shape):
    rng = np.random.default_rng(0)
    indices = np.arange(32)
    inputs = rng.integers(0, 256, (len(indices), *input_shape), np.uint8)
    if len(input_shape) == 1:
        inputs = inputs.astype(np.float32)
    video = Video(
        "video", "train", indices, inputs, phases=indices % 2, tools=(indices[:, None] // 16).astype(np.uint8)
    )
    return TrialData("noise", "", Description(("a", "b")), input_shape, [video], [video])


def export_future(directory):
    Future(Future.Config(), Context(create_data((LATENT_SIZE,)))).export(directory)


def add_assessment_files(directory):
    detector = {
        "centre": np.zeros(LATENT_SIZE),
        "axes": np.eye(LATENT_SIZE),
        "slopes": np.ones((1, 2 * LATENT_SIZE)),
        "intercepts": np.zeros(1),
    }
    save_file(detector, directory / vae_serve.DETECTOR_FILE)
    export_future(directory)


@pytest.mark.parametrize("case", CASES)
def test_prediction_uses_public_apis_and_matches_validation(case, tmp_path):
    trainable_class, config, input_shape = CASES[case]
    data = create_data(input_shape)
    trial = trainable_class(config, Context(data))
    with PrivateCallRecorder() as training_calls:
        metrics = trial.step()
    uses_onednn = trial.network.density.is_tuned if trainable_class is Future else trainable_class is Vae
    if uses_onednn and torch.backends.mkldnn.is_available():
        assert "_linear_pointwise" in training_calls.names
    trial.export(tmp_path)
    if trainable_class is Vae:
        add_assessment_files(tmp_path)

    inputs = data.val[0].inputs
    with PrivateCallRecorder() as prediction_calls:
        model = trainable_class.Model(tmp_path)
        scores = {f"val/{name}": value for name, value in model.score(data.val).items()}
        model.encode(inputs)
        if trainable_class is not Future:
            model.predict(inputs)
            model.stream().push(inputs[0])
    assert prediction_calls.names <= TORCH_INTERNAL_CALLS
    del metrics["train/loss"]
    assert {name: scores[name] for name in metrics} == pytest.approx(metrics, rel=1e-3)


def test_newer_export_format_is_rejected_before_schema_validation(tmp_path):
    (tmp_path / "future.json").write_text(json.dumps({"format": 2, "new_field": 0}))
    with pytest.raises(UserError, match="format 2"):
        Future.Model(tmp_path)


def test_weights_file_has_default_permissions(tmp_path):
    export_future(tmp_path)
    (tmp_path / "reference").touch()
    assert (tmp_path / "future.safetensors").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_trainables_do_not_import_pydantic():
    """`benchmarks.gpu` imports them on GPU images that lack it."""
    code = "import sys, searchlab.trainables.vae, searchlab.trainables.backbone; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
