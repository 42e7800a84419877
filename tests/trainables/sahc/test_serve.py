"""The exported SAHC model: prediction, scoring and streaming."""

import ast
import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.trainables import sahc
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.kernels import matmul


def train_and_export(data, directory, **config):
    trial = Sahc(Sahc.Config(lr=3e-3, **config), Context(data))
    metrics = trial.step()
    trial.export(directory)
    return Sahc.Model(directory), metrics


@pytest.mark.parametrize(
    "config",
    [
        {"fusion": "avg"},
        {"fusion": "max", "kernel_size": 3, "heads": 8},
        {"fusion": "conv", "kernel_size": 5, "attention_scales": 2},
        {"kernel_size": 1, "scales": 1},
        {"scales": 0},
        {"attention": False, "lookahead": True},
    ],
    ids=str,
)
def test_export_reproduces_validation_scores_and_stream_matches_predict(small_data, tmp_path, config):
    model, metrics = train_and_export(small_data, tmp_path, **config)
    assert model.online
    assert all(metrics[f"val/{name}"] == value for name, value in model.score(small_data.val).items())
    # Longer than the position table, and than the last frame layer's 2,048 steps of history.
    inputs = np.concatenate([video.inputs for video in small_data.val] * 4)[:2100]
    assert len(inputs) == 2100
    stream = model.stream()
    np.testing.assert_allclose([stream.push(frame) for frame in inputs], model.predict(inputs), atol=1e-4, rtol=0)


def test_lookahead_model_is_offline_and_cannot_stream(small_data, tmp_path):
    model, _ = train_and_export(small_data, tmp_path, lookahead=True)
    assert Sahc.Config(lookahead=True).offline and not model.online
    with pytest.raises(UserError, match="lookahead"):
        model.stream()


def test_prediction_is_independent_of_input_dtype_and_layout(small_data, tmp_path):
    model, _ = train_and_export(small_data, tmp_path)
    inputs = small_data.val[0].inputs
    for variant in (inputs.astype(np.float64), np.asfortranarray(inputs), inputs[::-1].copy()[::-1]):
        np.testing.assert_allclose(model.predict(variant), model.predict(inputs), atol=1e-6)
    assert model.predict(inputs[:0]).shape == (0, 7)


def test_invalid_inputs_raise_and_leave_stream_state_unchanged(small_data, tmp_path):
    model, _ = train_and_export(small_data, tmp_path)
    inputs = small_data.val[0].inputs[:4]
    stream = model.stream()
    nan_inputs = inputs.copy()
    nan_inputs[2, 0] = np.nan
    stream.push(inputs[0])
    for invalid_inputs, message in [(inputs[:, :5], "48"), (nan_inputs, "NaN")]:
        with pytest.raises(UserError, match=message):
            model.predict(invalid_inputs)
        with pytest.raises(UserError, match=message):
            stream.push(invalid_inputs[2])
    np.testing.assert_allclose(stream.push(inputs[1]), model.predict(inputs)[1], atol=1e-4)


def test_unsupported_format_version_raises(small_data, tmp_path):
    train_and_export(small_data, tmp_path)
    (tmp_path / "sahc.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        Sahc.Model(tmp_path)


class CallRecorder(TorchFunctionMode):
    """Records the private torch functions that are called, and the size of the largest tensor that any call returns."""

    def __init__(self):
        super().__init__()
        self.private_calls = set()
        self.max_elements = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        is_torch_op = type(function).__module__ == "torch._ops"
        is_private = name.startswith("_") and not name.endswith("__")
        # Public functions such as Module.to make private calls of their own.
        is_called_by_torch = inspect.currentframe().f_back.f_globals["__name__"].startswith("torch.")
        if is_torch_op or (is_private and not is_called_by_torch):
            self.private_calls.add(name)
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.max_elements = max(self.max_elements, result.numel())
        return result


@pytest.mark.parametrize("use_onednn", [False, True])
@pytest.mark.parametrize("config", [{}, {"kernel_size": 2, "fusion": "conv"}], ids=str)
def test_prediction_calls_only_public_torch_functions(small_data, tmp_path, monkeypatch, config, use_onednn):
    monkeypatch.setattr(matmul, "HAS_ONEDNN", use_onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(matmul, "has_bfloat16", lambda: False)
    train_and_export(small_data, tmp_path, **config)
    monkeypatch.delattr(matmul, "has_bfloat16")  # calls a private function that the recorder cannot intercept
    inputs = np.resize(small_data.val[0].inputs, (2100, *small_data.input_shape))
    with CallRecorder() as serving:
        model = Sahc.Model(tmp_path)
        probabilities = model.predict(inputs)
        model.score(small_data.val)
        model.stream().push(inputs[0])
    assert serving.private_calls == set()

    with CallRecorder() as validation:
        expected = model.network.predict_probabilities(torch.from_numpy(inputs))
    assert ("_linear_pointwise.default" if matmul.HAS_ONEDNN else "_addmm_activation") in validation.private_calls
    np.testing.assert_allclose(probabilities, expected, atol=1e-5, rtol=0)


def iterate_import_time_nodes(node):
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef):
            yield child
            yield from iterate_import_time_nodes(child)


def test_import_uses_only_public_torch_names():
    names = set()
    for path in Path(sahc.__file__).parent.rglob("*.py"):
        for node in iterate_import_time_nodes(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Attribute | ast.alias):
                names.add(ast.unparse(node))
    torch_names = {name for name in names if name.startswith("torch.")}
    assert "torch.backends.mkldnn.is_available" in torch_names
    assert {name for name in torch_names if "._" in name or name.startswith("torch.ops")} == set()


def test_largest_prediction_tensor_is_linear_in_video_length(small_data, tmp_path):
    model, _ = train_and_export(small_data, tmp_path, kernel_size=2)
    max_elements = []
    for length in (2048, 8192):
        with CallRecorder() as recorder:
            model.predict(np.zeros((length, *small_data.input_shape), np.float32))
        max_elements.append(recorder.max_elements)
    assert max_elements[1] <= 4.1 * max_elements[0]
