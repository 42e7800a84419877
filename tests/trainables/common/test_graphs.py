"""The GPU code path of the VAE, future prediction and the backbone, and the verification that they share with SAHC."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hub_models import TINY_DINOV2, TINY_TIMM, hub_cache  # noqa: F401
from recorded_graph import RecordedGraph, use_graphs
from torch.utils._python_dispatch import TorchDispatchMode

from searchlab.trainable import Context
from searchlab.trainables.backbone import Backbone
from searchlab.trainables.common import graphs
from searchlab.trainables.common.adam import Adam
from searchlab.trainables.future import Future
from searchlab.trainables.vae import Vae
from searchlab.video.data import Description, TrialData, Video

CASES = {
    "vae": (Vae, Vae.Config("texture", latent=8, channels=4, wide=32, narrow=16, batch_size=12), (64, 64, 3)),
    "future": (Future, Future.Config(length=2, state=16, batch_size=12), (4,)),
    "batch norm": (Backbone, Backbone.Config(TINY_TIMM, batch_size=3, epoch_frames=8), (16, 16, 3)),
    "transformer": (Backbone, Backbone.Config(TINY_DINOV2, batch_size=3, epoch_frames=8), (16, 16, 3)),
}


@pytest.fixture(autouse=True)
def disable_onednn():
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield


def create_trial(case):
    trainable, config, input_shape = CASES[case]
    indices = np.arange(35)
    inputs = np.random.default_rng(0).integers(0, 256, (35, *input_shape), np.uint8)
    if len(input_shape) == 1:
        inputs = inputs.astype(np.float32)
    video = Video("video", "train", indices, inputs, indices % 2, (indices[:, None] // 18).astype(np.uint8))
    val_video = replace(video, **{name: column[12:24] for name, column in video.get_columns().items()})
    return trainable(config, Context(TrialData("", "", Description(("a", "b")), input_shape, [video], [val_video])))


@pytest.mark.parametrize("case", CASES)
def test_replays_match_the_cpu_path_and_resume_exactly(case, monkeypatch, tmp_path, request):
    if CASES[case][0] is Backbone:
        request.getfixturevalue("hub_cache")
    reference = create_trial(case)
    captured_steps = use_graphs(monkeypatch, RecordedGraph)
    trial = create_trial(case)
    assert trial.step() == pytest.approx(reference.step() | {"train/graphs": 1}, rel=1e-3)
    trial.save(tmp_path)
    metrics = trial.step()
    assert metrics == pytest.approx(reference.step() | {"train/graphs": 1}, rel=1e-3)
    assert len(captured_steps) == 2  # one for each batch size
    trial.load(tmp_path)
    assert trial.step() == metrics


def train_on_batch(network, optimizer, inputs):
    loss = network(inputs).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def train_linear_layer():
    torch.manual_seed(0)
    network = torch.nn.Linear(4, 4)
    step = graphs.TrainingStep(train_on_batch, network, Adam(network, 0.1))
    return [step(torch.randn(size, 4)).item() for size in (3, 3, 2, 3)], step.get_metrics()


def capture_with_frozen_input(step):
    _, (buffer,), _ = step.args
    frozen = buffer.clone()
    return lambda: (buffer.copy_(frozen), step())


def fail_after_backward(step):
    step()
    for weight in step.args[0].args[0].parameters():
        weight.grad = torch.ones_like(weight)
    raise RuntimeError("operation not permitted when stream is capturing")


FAULTY_CAPTURES = {
    "empty": lambda step: lambda: None,
    "twice": lambda step: lambda: (step(), step()),
    "frozen input": capture_with_frozen_input,
    "failing": fail_after_backward,
}


@pytest.mark.parametrize("fault", FAULTY_CAPTURES)
def test_faulty_capture_warns_once_and_falls_back_to_eager_steps(fault, monkeypatch):
    expected_losses, _ = train_linear_layer()
    use_graphs(monkeypatch, FAULTY_CAPTURES[fault])
    with pytest.warns(UserWarning, match="without CUDA graphs.*(different results|not permitted)") as warnings:
        assert train_linear_layer() == (expected_losses, {"train/graphs": 0})
    assert len(warnings) == 1


def test_verification_allows_for_nondeterministic_kernels():
    state = torch.zeros(1000)
    rng = np.random.default_rng(0)
    graph_set = graphs.GraphSet(graphs.GraphStream(state.device))
    graph_set.add_step("key", lambda: state.add_(torch.tensor(rng.normal(1, 0.01, 1000))), [], [state])
    assert graph_set.get_metrics() == {"train/graphs": 1}
    assert not state.any()


class Tf32Emulation(TorchDispatchMode):
    """Where TF32 is enabled, truncates the operands of products and convolutions to a mantissa of 10 bits."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_product = op.overloadpacket.__name__ in {"mm", "addmm", "bmm", "convolution", "convolution_backward"}
        if is_product and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = [(x.view(torch.int32) & -(2**13)).view(x.dtype) if torch.is_tensor(x) else x for x in args]
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", ["vae", "future"])
def test_tf32_barely_changes_training(case, monkeypatch):
    use_graphs(monkeypatch)
    trial, reference = create_trial(case), create_trial(case)
    for _ in range(3):
        with Tf32Emulation():
            metrics = trial.step()
        expected = reference.step()
        assert metrics != expected
        assert metrics["train/loss"] == pytest.approx(expected["train/loss"], rel=5e-3)
    assert torch.backends.cuda.matmul.fp32_precision != "tf32"
