"""Seeding, precision, device transfer and epoch metrics."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor


@contextlib.contextmanager
def use_torch_seed(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed torch's global generators for the CPU and `device` inside the block, and restore their states afterwards."""
    gpus = [torch.device(device)] if torch.device(device).type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextlib.contextmanager
def enable_tf32() -> Iterator[None]:
    """Restore the previous precision on exit, because the setting is process-wide."""
    previous = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = previous


def create_epoch_rng(seed: int, epoch: int) -> np.random.Generator:
    """Return the source of an epoch's randomness. It depends only on the arguments, so checkpoints need not save it."""
    return np.random.default_rng([seed % 2**64, epoch])


def copy_to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Copy to a GPU from pinned memory. A copy from pageable memory would block until the GPU's queue is empty."""
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def build_epoch_metrics(loss: Tensor, scores: Mapping[str, float]) -> dict[str, float]:
    return {"train/loss": loss.item()} | {f"val/{name}": value for name, value in scores.items()}
