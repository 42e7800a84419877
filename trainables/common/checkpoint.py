"""The state that a trial resumes from. It has no RNG state: see `training.create_epoch_rng`."""

from pathlib import Path

import torch
from torch import nn

from .adam import Adam

CHECKPOINT_FILE = "checkpoint.pt"


def save_checkpoint(directory: Path, epoch: int, network: nn.Module, optimizer: Adam | torch.optim.Optimizer) -> None:
    with (directory / CHECKPOINT_FILE).open("wb") as file:
        torch.save({"epoch": epoch, "network": network.state_dict(), "optimizer": optimizer.state_dict()}, file)


def load_checkpoint(directory: Path, network: nn.Module, optimizer: Adam | torch.optim.Optimizer) -> int:
    """Restore `network` and `optimizer`, and return the number of completed epochs."""
    state = torch.load(directory / CHECKPOINT_FILE, map_location="cpu", weights_only=True)
    network.load_state_dict(state["network"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["epoch"])
