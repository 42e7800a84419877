"""The Triton kernels without a GPU: their results in the interpreter, their compilation, and the run-time check."""

import copy
import json
import os
import subprocess
import sys
import textwrap
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import interpreter

from benchmarks import plain_sahc
from searchlab.trainables.common import graphs
from searchlab.trainables.common.adam import Adam
from searchlab.trainables.sahc import config as sahc_config
from searchlab.trainables.sahc import graph_cache, kernel_check, model
from searchlab.trainables.sahc.config import WIDTH, Config
from searchlab.trainables.sahc.device_step import DeviceStep
from searchlab.trainables.sahc.fused_step import FusedStep
from searchlab.trainables.sahc.kernels import attention
from searchlab.trainables.sahc.kernels.dropout import compute_masks
from searchlab.trainables.sahc.kernels.fused import adam as fused_adam
from searchlab.trainables.sahc.kernels.fused import attention as fused_attention
from searchlab.trainables.sahc.kernels.fused import dilated as fused_dilated
from searchlab.trainables.sahc.kernels.fused.loss import compute_loss_and_grad
from searchlab.trainables.sahc.loss import build_targets, compute_loss
from searchlab.trainables.tecno import Tecno
from searchlab.trainables.tecno import model as tecno_model
from searchlab.video.data import UNLABELLED

FEATURE_COUNT = 8
CLASS_COUNT = 5
POSITION_COUNT = 40


@pytest.fixture(autouse=True)
def speed_up_interpreter(monkeypatch):
    """Skip the overflow checks, and the patching of `triton.language` that each nested call repeats."""
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    patches = interpreter._patch_lang(tl.sum.fn)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", lambda self, *a, **k: self.rewrite()(*a, **k))
    torch.manual_seed(0)
    yield
    patches.restore()


@pytest.fixture
def shallow_stacks(monkeypatch):
    for module in (sahc_config, model, plain_sahc):
        monkeypatch.setattr(module, "FRAME_LAYERS", 3)
        monkeypatch.setattr(module, "SEGMENT_LAYERS", 2)


def create_step(step_class, network):
    step = step_class(network, Adam(network, network.config.lr))
    step.seed.fill_(2**61 + 2**31 + 5)
    return step


def create_video(config, length, class_count=CLASS_COUNT):
    phases = torch.randint(class_count, (length,))
    return torch.randn(length, FEATURE_COUNT), phases, build_targets(phases.numpy(), class_count, config)


def get_gradients(network):
    return {name: weight.grad for name, weight in network.named_parameters() if weight.grad is not None}


def assert_near(actual, expected, name=None):
    assert (actual - expected).norm() <= 1e-9 + 1e-5 * expected.norm(), name


@pytest.mark.parametrize(
    ("config", "length"),
    [
        (Config(kernel_size=2, scales=2, dropout=0.3, beta=0.7, lambda_=20), 67),
        (Config(kernel_size=5, fusion="conv", heads=1, smoothing="log", attention_scales=1), 32),
        (Config(kernel_size=1, scales=2, fusion="max", heads=2, lookahead=True, dropout=0), 31),
        (Config(kernel_size=128, scales=6, heads=1), 1),
        (Config(kernel_size=3, attention=False), 10),
    ],
)
def test_sahc_matches_the_plain_model_in_float64(config, length, shallow_stacks, monkeypatch):
    sizes = FEATURE_COUNT, CLASS_COUNT, POSITION_COUNT
    network = model.Network(config, *sizes)
    with torch.no_grad():  # weights initialised to 0 or 1 would hide errors in their use
        for weight in network.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.05)
    plain = plain_sahc.PlainSahc(config, *sizes).double()
    plain.load_state_dict(plain_sahc.convert_state_dict(network.state_dict()), strict=False)
    step = create_step(FusedStep, network)
    features, phases, targets = create_video(config, length)
    assert_near(step.predict_probabilities(network, features), plain.eval()(features.double())[0].softmax(1))

    masks = (mask for level in compute_masks(length, config, step.seed, step.dropout) for mask in level)
    monkeypatch.setattr(plain_sahc.F, "dropout", lambda update, rate, _: update * next(masks).T / (1 - rate))
    expected_loss = plain.compute_loss(plain(features.double()), phases)
    expected_loss.backward()
    assert_near(step.compute_gradients(features, targets.to(torch.float32)), expected_loss)
    gradients = plain_sahc.convert_state_dict(get_gradients(network))
    assert gradients.keys() == get_gradients(plain).keys()
    for name, expected in get_gradients(plain).items():
        assert_near(gradients[name], expected, name)


@pytest.mark.parametrize(("stages", "layers", "length"), [(2, 2, 130), (1, 14, 20)])
def test_tecno_matches_the_plain_step_in_float64(stages, layers, length):
    config = Tecno.Config(stages=stages, layers=layers, lambda_=5)
    network = tecno_model.Network(config, FEATURE_COUNT, CLASS_COUNT)
    fused = create_step(FusedStep, network)
    plain = create_step(DeviceStep, copy.deepcopy(network).double())
    features, _, targets = create_video(config, length)
    assert_near(fused.predict_probabilities(network, features), plain.network.predict_probabilities(features.double()))
    loss = fused.compute_gradients(features, targets.to(torch.float32))
    assert_near(loss, plain.compute_gradients(features.double(), targets))
    for name, expected in get_gradients(plain.network).items():
        assert_near(get_gradients(network)[name], expected, name)


@pytest.mark.parametrize(
    ("heads", "length", "lookahead"),
    [(1, 130, False), (2, 65, True), *((heads, 3, False) for heads in (4, 8, 16, 32, 64))],
)
def test_attention_matches_float64_for_every_head_count(heads, length, lookahead):
    config = Config(kernel_size=1, scales=1, heads=heads, lookahead=lookahead)
    inputs = [torch.randn(length, WIDTH, requires_grad=True), torch.randn(length + 1, 2 * WIDTH, requires_grad=True)]
    actual = fused_attention.compute_attention(*inputs, config).flatten(1)
    expected = attention.compute_attention(*(x.double() for x in inputs), heads, [length + 1], [int(not lookahead)])
    grad = torch.randn_like(actual)
    results = [[output, *torch.autograd.grad(output, inputs, grad)] for output in (actual, expected)]
    for pair in zip(*results, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize(("smoothing", "class_count", "length"), [("log", 8, 70), ("probability", 600, 4)])
def test_loss_matches_float64_with_large_logits_and_unlabelled_rows(smoothing, class_count, length):
    config = Config(scales=0, smoothing=smoothing, lambda_=class_count)
    phases = np.arange(length) % class_count
    phases[2] = UNLABELLED
    targets = build_targets(phases, class_count, config)
    logits = (200 + 4 * torch.randn(length, class_count)).requires_grad_()
    expected = compute_loss(logits.double(), targets, config)
    loss, grad = compute_loss_and_grad(logits.detach(), targets.to(torch.float32), smoothing == "log")
    assert_near(loss, expected)
    assert_near(grad, torch.autograd.grad(expected, logits)[0])


@pytest.mark.parametrize("step_class", [DeviceStep, FusedStep])
def test_updates_match_adamw_and_skip_weights_without_a_gradient(step_class):
    network = torch.nn.Linear(40, 30)
    network.config = Config(lr=0.1)
    reference = copy.deepcopy(network).double()
    optimizer = torch.optim.AdamW(reference.parameters(), lr=0.1, weight_decay=0.4)
    step = create_step(step_class, network)
    step.load_config(Config(weight_decay=0.4))
    for names in (["weight", "bias"], ["bias"], ["weight", "bias"]):
        for name in names:
            network.get_parameter(name).grad = torch.randn_like(network.get_parameter(name))
            reference.get_parameter(name).grad = network.get_parameter(name).grad.double()
        step.update_weights()
        optimizer.step()
        optimizer.zero_grad()
    for pair in zip(network.parameters(), reference.parameters(), strict=True):
        assert_near(*pair)


def test_plain_step_uses_the_dropout_tensor_and_increments_the_seed():
    config = Tecno.Config(layers=2, dropout=0.2)
    network = tecno_model.Network(config, FEATURE_COUNT, CLASS_COUNT).double()
    reused = create_step(DeviceStep, copy.deepcopy(network))
    reused.network.config = replace(config, dropout=0.7)
    features, _, targets = create_video(config, 9)
    seed = reused.seed.clone()
    logits = network(features.double(), compute_masks(9, config, seed, reused.dropout))
    assert_near(reused.train_on_video(features.double(), targets), compute_loss(logits, targets, config))
    assert reused.seed == seed + 1


@pytest.mark.parametrize("dropout", [0.0, 0.1, 0.5, 0.9])
def test_hashed_masks_are_independent_with_the_expected_keep_probability(dropout):
    config = Tecno.Config(layers=2)
    (first, next_layer), (next_level, _) = compute_masks(2000, config, torch.tensor(0), torch.tensor(dropout))
    next_seed = compute_masks(3000, config, torch.tensor(1), torch.tensor(dropout))[0][0, : len(first)]
    assert first.float().mean() == pytest.approx(1 - dropout, abs=0.005)
    for other in (next_layer, next_level, next_seed, first.roll(1, 0), first.roll(1, 1)):
        assert (first & other).float().mean() == pytest.approx((1 - dropout) ** 2, abs=0.005)


@pytest.fixture
def create_checked_step(monkeypatch):
    """Run the check on the CPU, with the operands of TF32 products truncated as a GPU truncates them."""
    create_dot = interpreter.InterpreterBuilder.create_dot

    def create_tf32_dot(builder, left, right, accumulator, precision, *args):
        if precision.name == "TF32":
            truncated = ((x.data.view(np.int32) & -(1 << 13)).view(np.float32) for x in (left, right))
            left, right = (interpreter.TensorHandle(data, tl.float32) for data in truncated)
        return create_dot(builder, left, right, accumulator, precision, *args)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", create_tf32_dot)
    monkeypatch.setattr(kernel_check, "_supports_triton", lambda device: True)

    def create_checked_step(config):
        network = model.Network(config, FEATURE_COUNT, CLASS_COUNT, POSITION_COUNT)
        return kernel_check.create_device_step(network, Adam(network, config.lr))

    yield create_checked_step
    kernel_check.verify_kernels.cache_clear()


def test_check_accepts_tf32_rounding_and_runs_once(create_checked_step, shallow_stacks, monkeypatch):
    assert create_checked_step(Config(heads=1)).uses_kernels
    monkeypatch.delattr(kernel_check, "measure_kernel_errors")
    assert create_checked_step(Config(heads=1, kernel_size=3, scales=1, dropout=0.1)).uses_kernels


@pytest.mark.parametrize(
    ("module", "name", "fault", "heads", "symptom"),
    [
        (fused_attention, "_count_visible_keys", lambda *_: 64, 1, "the probabilities"),
        (fused_dilated, "compute_input_grad", lambda grad, *_: grad, None, "the gradient of projection.weight"),
        (fused_adam, "BETA2", tl.constexpr(0.99), None, "the update of projection.weight"),
    ],
)
def test_check_catches_a_planted_fault(
    module, name, fault, heads, symptom, create_checked_step, shallow_stacks, monkeypatch
):
    monkeypatch.setattr(module, name, fault)
    with pytest.warns(UserWarning, match=f"without Triton kernels.*differ from plain PyTorch in {symptom}"):
        assert not create_checked_step(Config(heads=heads) if heads else Config(scales=0)).uses_kernels


def test_check_falls_back_without_triton(create_checked_step, monkeypatch):
    monkeypatch.setitem(sys.modules, "searchlab.trainables.sahc.fused_step", None)
    with pytest.warns(UserWarning, match="without Triton kernels.*ModuleNotFoundError"):
        assert not create_checked_step(Config()).uses_kernels


@pytest.mark.parametrize(("capability", "shared_kibibytes"), [(80, 163), (89, 99), (90, 227)])
def test_kernels_compile_within_shared_memory_and_once_for_all_lengths(capability, shared_kibibytes, tmp_path):
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    environment |= {"DISABLE_PTXAS_OPT": "1", "TRITON_DISABLE_LINE_INFO": "1"}  # both only shorten the compilation
    compilations = json.loads(subprocess.check_output(command, env=environment))
    assert max(size for _, size in compilations) <= 1024 * shared_kibibytes
    counts = Counter(name for name, _ in compilations)
    assert len(counts) == 11
    for name, count in counts.items():  # for training and for inference, and for the narrowest and widest group
        assert count == (2 if "forward" in name.split("_") else 1) * (2 if "attention" in name else 1), name


class LaunchCounter(TorchDispatchMode):
    """Counts the most kernels, copies and memsets that CUDA launches for each operator. An unlisted one is an error."""

    LAUNCH_COUNTS = (
        dict.fromkeys(["empty_like", "new_empty", "_unsafe_view"], 0)
        | dict.fromkeys(["add", "add_", "clone", "copy_", "div", "zero_", "zeros_like"], 1)
        | {"addmm": 3, "mm": 2}  # a copy of the bias, the product, and the reduction of a split product
        | {"sum": 2, "mean": 2, "slice_backward": 2}  # a memset, then a kernel
        | {"cat": 1, "_foreach_add_": 1, "_foreach_copy_": 1}  # for up to 64 contiguous tensors
    )

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        if not op.is_view:
            self.counts[name] += self.LAUNCH_COUNTS[name]
        if name == "cat" or name.startswith("_foreach"):
            assert len(args[0]) <= 64 and all(tensor.is_contiguous() for tensor in args[0])
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("length", [2300, 6000])
def test_default_training_step_takes_at_most_150_launches(length, monkeypatch):
    """Includes the copies into the graph's input buffers."""
    counter = LaunchCounter()
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", lambda *_, **__: counter.counts.update(["triton"]))
    monkeypatch.setattr(graph_cache, "create_device_step", FusedStep)
    monkeypatch.setattr(graphs, "_capture_and_verify", lambda stream, step, *_: step)
    network = model.Network(Config(), FEATURE_COUNT, CLASS_COUNT, length)
    captured = graph_cache.CapturedModel(network, graph_cache.SharedStream(torch.device("cpu")))
    bucket = graph_cache.Bucket(is_training=True, length=length)
    captured.add_buckets([bucket], captured.state)
    features, _, targets = create_video(Config(), length)
    targets = targets.to(torch.float32)
    captured.run_step(bucket, features, targets)
    counter.counts.clear()
    with counter:
        captured.run_step(bucket, features, targets)
    assert counter.counts["triton"] > 0
    assert counter.counts.total() <= 150, counter.counts


def test_cpu_training_and_serving_never_import_triton(tmp_path):
    code = """
        import sys, pathlib, numpy as np
        from searchlab.trainable import Context
        from searchlab.trainables.sahc import Sahc
        from searchlab.video.data import Description, TrialData, Video
        video = Video("video", "train", np.arange(9), np.ones((9, 4), np.float32), np.arange(9) % 2)
        data = TrialData("ones", "", Description(classes=["a", "b"]), (4,), [video], [video])
        trial = Sahc(Sahc.Config(ema_decay=0.5), Context(data))
        trial.step()
        trial.export(pathlib.Path(sys.argv[1]))
        Sahc.Model(pathlib.Path(sys.argv[1])).predict(video.inputs)
        assert "triton" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code), tmp_path], check=True)
