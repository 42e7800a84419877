"""The tuned network against the plain reference, and its causality."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks import plain_sahc
from searchlab.trainables.sahc.config import Config
from searchlab.trainables.sahc.kernels import attention, matmul
from searchlab.trainables.sahc.kernels.dropout import sample_masks
from searchlab.trainables.sahc.loss import build_targets, compute_loss
from searchlab.trainables.sahc.model import Network

FEATURE_COUNT = 12
CLASS_COUNT = 5
POSITION_COUNT = 300

configs = st.builds(
    Config,
    kernel_size=st.integers(1, 11),
    fusion=st.sampled_from(["avg", "max", "conv"]),
    scales=st.integers(0, 3),
    heads=st.sampled_from([1, 4, 8]),
)
lengths = st.integers(1, 30) | st.integers(1, 800)


def create_network(config):
    torch.manual_seed(0)
    network = Network(config, FEATURE_COUNT, CLASS_COUNT, POSITION_COUNT)
    with torch.no_grad():  # weights initialised to 0 or 1 would hide errors in their use
        for name, weight in network.named_parameters():
            if any(fragment in name for fragment in ("positions", "null", "norm")):
                weight.add_(torch.randn_like(weight), alpha=0.3)
    return network


def assert_matches_plain(config, length, dtype=torch.float64, masks=None, output_tolerance=1e-9, grad_tolerance=1e-9):
    network = create_network(config).to(dtype)
    plain = plain_sahc.PlainSahc(config, FEATURE_COUNT, CLASS_COUNT, POSITION_COUNT).to(dtype).train(masks is not None)
    assert not plain.load_state_dict(plain_sahc.convert_state_dict(network.state_dict()), strict=False).unexpected_keys
    features = torch.randn(length, FEATURE_COUNT, dtype=dtype)
    phases = torch.randint(CLASS_COUNT, (length,))

    logits = network(features, masks)
    expected = plain(features)
    loss = compute_loss(logits, build_targets(phases.numpy(), CLASS_COUNT, config).to(dtype), config)
    expected_loss = plain.compute_loss(expected, phases)
    (loss + expected_loss).backward()

    torch.testing.assert_close(
        [logits, loss], [torch.cat(expected), expected_loss], atol=output_tolerance, rtol=output_tolerance
    )
    if masks is None:  # inference has its own code paths
        probabilities = [network.predict_probabilities(features)]
        with matmul.disable_private_ops():
            probabilities.append(network.predict_probabilities(features))
        torch.testing.assert_close(probabilities, [expected[0].softmax(1)] * 2, atol=output_tolerance, rtol=0)
    tuned_gradients = plain_sahc.convert_state_dict(
        {name: get_gradient(weight) for name, weight in network.named_parameters()}
    )
    for name, weight in plain.named_parameters():
        error = (tuned_gradients.get(name, 0) - get_gradient(weight)).norm()
        assert error <= 1e-12 + grad_tolerance * get_gradient(weight).norm(), name


def get_gradient(weight):
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def compute_relative_errors(tensors, references):
    pairs = zip(tensors, references, strict=True)
    return torch.stack([(actual - expected).norm() / expected.norm() for actual, expected in pairs])


@settings(max_examples=25)
@given(configs, lengths, st.booleans(), st.sampled_from(["probability", "log"]), st.booleans())
@example(Config(), 350, False, "log", False)
@example(Config(), 350, False, "log", True)
def test_outputs_and_gradients_match_the_plain_model(config, length, lookahead, smoothing, use_aligned_rows):
    config = replace(config, lookahead=lookahead, smoothing=smoothing, beta=0.7, lambda_=1.3)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(matmul, "HAS_ONEDNN", use_aligned_rows)  # float64 never reaches oneDNN itself
        assert_matches_plain(config, length)


@pytest.mark.parametrize(
    "config",
    [
        Config(attention=False),
        Config(attention_scales=1),
        Config(attention_scales=2),
        Config(kernel_size=128, scales=8),
    ],
)
def test_ablations_match_the_plain_model(config):
    assert_matches_plain(config, 400)


@pytest.mark.parametrize(
    ("config", "length", "use_onednn"),
    [
        (Config(), 2300, True),
        (Config(), 2300, False),
        (Config(kernel_size=1, scales=1), 1025, True),
        (Config(kernel_size=2, fusion="conv", lookahead=True), 1152, True),
    ],
)
def test_long_videos_in_float32_match_the_plain_model(config, length, use_onednn, monkeypatch):
    monkeypatch.setattr(matmul, "HAS_ONEDNN", use_onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(matmul, "has_bfloat16", lambda: False)
    # Rounding flips a few ReLUs, which changes the gradients more than the outputs.
    assert_matches_plain(config, length, torch.float32, output_tolerance=1e-4, grad_tolerance=1e-2)


@pytest.mark.skipif(not matmul.has_bfloat16(), reason="this CPU trains in float32")
@pytest.mark.parametrize(("config", "length"), [(Config(), 2300), (Config(kernel_size=3, fusion="conv"), 500)])
def test_bfloat16_training_is_as_accurate_as_autocast(config, length):
    network = create_network(config)
    plain = plain_sahc.PlainSahc(config, FEATURE_COUNT, CLASS_COUNT, POSITION_COUNT).eval()
    plain.load_state_dict(plain_sahc.convert_state_dict(network.state_dict()))
    features = torch.randn(length, FEATURE_COUNT)
    phases = torch.randint(CLASS_COUNT, (length,))

    def run_plain_model(autocast):
        with torch.autocast("cpu", enabled=autocast):
            logits = [level.float() for level in plain(features)]
        gradients = torch.autograd.grad(plain.compute_loss(logits, phases), list(plain.parameters()))
        return [torch.cat(logits), *gradients]

    logits = network(features)
    compute_loss(logits, build_targets(phases.numpy(), CLASS_COUNT, config).to(torch.float32), config).backward()
    tuned_gradients = plain_sahc.convert_state_dict({name: weight.grad for name, weight in network.named_parameters()})
    expected = run_plain_model(autocast=False)
    errors = compute_relative_errors(
        [logits, *(tuned_gradients[name] for name, _ in plain.named_parameters())], expected
    )
    autocast_errors = compute_relative_errors(run_plain_model(autocast=True), expected)
    assert 0 < errors[0] < min(0.01, autocast_errors[0])
    assert errors.median() < min(0.03, 2 * autocast_errors.median())
    assert errors.max() < 0.25  # on a level of a few segments, one flipped ReLU changes much of a gradient
    torch.testing.assert_close(
        network.predict_probabilities(features), expected[0][:length].softmax(1), atol=1e-5, rtol=0
    )


@pytest.mark.skipif(not matmul.has_bfloat16(), reason="this CPU trains in float32")
def test_bfloat16_dropout_matches_float64():
    config = Config(scales=1, kernel_size=3, dropout=0.3)
    masks = sample_masks(500, config, np.random.default_rng(0))
    network = create_network(config)
    features = torch.randn(500, FEATURE_COUNT)
    results = []
    for dtype in (torch.float32, torch.float64):
        logits = network.to(dtype)(features.to(dtype), masks)
        results.append([logits, *torch.autograd.grad(logits.square().sum(), list(network.parameters()))])
    assert all(0 < error < 0.05 for error in compute_relative_errors(*results))


def test_unsaved_attention_weights_are_recomputed(monkeypatch):
    monkeypatch.setattr(attention, "MAX_SAVED_WEIGHTS", 100_000)
    assert_matches_plain(Config(kernel_size=3), 700)


@pytest.mark.parametrize("use_aligned_rows", [False, True])
@pytest.mark.parametrize("dropout", [0.0, 0.2, 0.5])
def test_dropout_matches_the_plain_model_given_the_same_masks(dropout, use_aligned_rows, monkeypatch):
    monkeypatch.setattr(matmul, "HAS_ONEDNN", use_aligned_rows)
    config = Config(dropout=dropout)
    masks = sample_masks(350, config, np.random.default_rng(0))
    remaining_masks = [mask for level in masks for mask in level]

    def apply_next_mask(update, rate, training):
        return update * remaining_masks.pop(0)[: update.shape[2]].T / (1 - rate)

    monkeypatch.setattr(plain_sahc.F, "dropout", apply_next_mask)
    assert_matches_plain(config, 350, masks=masks)
    assert not remaining_masks


@pytest.mark.parametrize("dropout", [0.0, 0.1, 0.5, 0.9])
def test_dropout_masks_are_independent_with_the_expected_keep_probability(dropout):
    first, second, *_ = sample_masks(2000, Config(dropout=dropout), np.random.default_rng(0))[0].float()
    assert first.mean() == pytest.approx(1 - dropout, abs=0.005)
    for joint in (first * second, first[1:] * first[:-1], first[:, 1:] * first[:, :-1]):
        assert joint.mean() == pytest.approx((1 - dropout) ** 2, abs=0.005)


def assert_causal(config, length, prefix_fraction):
    network = create_network(config)
    features = torch.randn(length, FEATURE_COUNT)
    prefix_length = max(1, round(prefix_fraction * length))
    changed = torch.cat([features[:prefix_length], 5 * torch.randn(length - prefix_length, FEATURE_COUNT)])
    earlier = network.predict_probabilities(features)[:prefix_length]
    assert torch.equal(network.predict_probabilities(changed)[:prefix_length], earlier), (
        "later frames changed an earlier output"
    )
    # A different length changes the order of summation.
    torch.testing.assert_close(network.predict_probabilities(features[:prefix_length]), earlier, atol=1e-5, rtol=0)


@settings(max_examples=80)
@given(configs, lengths, st.floats(0, 1))
@example(Config(), 1, 1.0)
@example(Config(), 343, 342 / 343)
@example(Config(), 2300, 1500 / 2300)
def test_later_frames_never_change_an_earlier_output(config, length, prefix_fraction):
    assert_causal(config, length, prefix_fraction)


@settings(max_examples=15)
@given(configs.filter(lambda config: config.scales), st.integers(24, 400), st.floats(0, 0.5))
def test_causality_check_detects_lookahead(config, length, prefix_fraction):
    with pytest.raises(AssertionError, match="later frames changed"):
        assert_causal(replace(config, lookahead=True), length, prefix_fraction)


def test_segment_label_is_the_majority_of_frames_not_of_subsegments():
    phases = np.array([0, 0, 1, 0, 0, 1, 1, 1, 1, 2])
    labels = build_targets(phases, 3, Config(kernel_size=3)).label_weights.argmax(1)
    assert labels.tolist() == [*phases, 0, 0, 1, 1]
