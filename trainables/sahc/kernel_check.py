"""The choice between the Triton kernels and plain PyTorch, after a check of one against the other."""

import copy
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..common.adam import Adam
from ..common.training import use_torch_seed
from .config import Config
from .device_step import DeviceStep
from .loss import build_targets
from .model import Network, PhaseNetwork

CHECK_CONFIG = Config(kernel_size=2, scales=2, dropout=0.3, lr=1e-2, weight_decay=0.5, lambda_=30)
FRAME_COUNT = 237
"""Gives every kernel several blocks, of which the last is partial."""
FEATURE_COUNT = 16
TF32_TOLERANCE = 0.03
"""Several times the error of TF32 rounding."""
FLOAT32_TOLERANCE = 1e-3


def create_device_step(network: PhaseNetwork, optimizer: Adam) -> DeviceStep:
    """Use the kernels on a GPU if they pass their check, which must not run during the capture of a graph."""
    device = optimizer.lr.device
    config = network.config
    heads = config.heads if isinstance(config, Config) and config.attended_level_count else None
    if _supports_triton(device) and verify_kernels(device, heads, network.class_count):
        from .fused_step import FusedStep

        return FusedStep(network, optimizer)
    return DeviceStep(network, optimizer)


@cache
def verify_kernels(device: torch.device, heads: int | None, class_count: int) -> bool:
    """Warn and return False if the kernels fail. The arguments select their compilations; None omits the attention."""
    try:
        errors = measure_kernel_errors(device, heads, class_count)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's import, its compiler and its launcher's C compiler share no exception type
        reason = f"{type(error).__name__}: {error}"
    else:
        failures = [name for name, error in errors.items() if not error <= 1]
        if not failures:
            return True
        reason = f"they differ from plain PyTorch in {', '.join(failures[:3])}"
    warnings.warn(f"This worker runs without Triton kernels, which is slower: {reason}", stacklevel=2)
    return False


def measure_kernel_errors(device: torch.device, heads: int | None, class_count: int) -> dict[str, float]:
    """Return each result's relative error against float64 on the CPU, as a fraction of its tolerance."""
    from .fused_step import FusedStep

    config = replace(CHECK_CONFIG, heads=heads or 1, scales=CHECK_CONFIG.scales if heads else 0)
    with use_torch_seed(0):
        network = _create_network(config, class_count)
        features = torch.randn(FRAME_COUNT, FEATURE_COUNT)
    plain = _create_step(DeviceStep, copy.deepcopy(network).double())
    fused = _create_step(FusedStep, network.to(device))
    targets = build_targets(np.arange(FRAME_COUNT) // 5 % class_count, class_count, config)
    errors = {}
    with torch.cuda.device_of(fused.seed):
        errors["the probabilities"] = _compute_error(
            fused.predict_probabilities(network, features.to(device)),
            plain.predict_probabilities(plain.network, features.double()),
            FLOAT32_TOLERANCE,
        )
        errors["the loss"] = _compute_error(
            fused.compute_gradients(features.to(device), targets.to(torch.float32).to(device)),
            plain.compute_gradients(features.double(), targets),
            TF32_TOLERANCE,
        )
        weights = list(zip(network.named_parameters(), plain.network.parameters(), strict=True))
        for (name, weight), expected in weights:
            assert weight.grad is not None and expected.grad is not None
            errors[f"the gradient of {name}"] = _compute_error(weight.grad, expected.grad, TF32_TOLERANCE)
            expected.grad.copy_(weight.grad)  # Adam would amplify the rounding of gradients near zero
        fused.update_weights()
    plain.update_weights()
    for (name, weight), expected in weights:
        errors[f"the update of {name}"] = _compute_error(weight, expected, FLOAT32_TOLERANCE * config.lr)
    for name, state in plain.optimizer.state.items():
        errors[f"Adam's {name}"] = _compute_error(fused.optimizer.state[name], state, FLOAT32_TOLERANCE)
    return errors


def _supports_triton(device: torch.device) -> bool:
    return device.type == "cuda"


@torch.no_grad()
def _create_network(config: Config, class_count: int) -> Network:
    """Keep the ReLUs' inputs far from zero, where TF32 rounding would change their gradients by several percent."""
    network = Network(config, FEATURE_COUNT, class_count, FRAME_COUNT - 10)
    for name, weight in network.named_parameters():
        if name.endswith(("b1", "expand.bias")):
            weight.sign_().mul_(4)
        elif name.endswith(("w2", "contract.weight")):
            weight.mul_(0.05)
        elif name.endswith(("query.weight", "key_value.weight", "output.weight")):
            weight.mul_(3)  # nearly uniform attention would hide faults
        elif "norm" in name or name.endswith(("positions", "null_segment")):  # initially 0 or 1, which hides faults
            weight.add_(torch.randn_like(weight), alpha=0.3)
    return network


def _create_step(step_class: type[DeviceStep], network: PhaseNetwork) -> DeviceStep:
    step = step_class(network, Adam(network, network.config.lr))
    step.seed.fill_(2**40 + 2**31 + 1)
    return step


@torch.no_grad()
def _compute_error(actual: Tensor, expected: Tensor, tolerance: float) -> float:
    return float((actual.cpu() - expected).norm() / (tolerance * expected.norm()).clamp(min=1e-30))
