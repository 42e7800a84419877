"""A small network on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak)."""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import searchlab

TRAIN_SIZE = 1400


def build_network(hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))


# The space is validated against this signature, and its defaults are trial 0. `epochs` comes from the space.
def train(lr: float = 1e-3, hidden: int = 32, epochs: int = 10) -> None:
    digits = load_digits()
    pixels = torch.tensor(digits.data / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    network = build_network(hidden)
    optimizer = torch.optim.Adam(network.parameters(), lr)
    for _ in range(epochs):
        for batch in torch.randperm(TRAIN_SIZE).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(pixels[batch]), labels[batch]).backward()
            optimizer.step()
        is_correct = network(pixels[TRAIN_SIZE:]).argmax(1) == labels[TRAIN_SIZE:]
        torch.save(network.state_dict(), "model.pt")  # Each trial has its own file, and its best epoch's is kept.
        searchlab.log_metrics({"val/accuracy": is_correct.float().mean()})


class Model:
    """Optional: what `searchlab promote` registers and MLflow serves. `directory` has the files that `train` wrote."""

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        weights = torch.load(directory / "model.pt", map_location="cpu", weights_only=True)
        self.network = build_network(hidden=len(weights["0.bias"]))
        self.network.load_state_dict(weights)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the probability of each digit, for rows of 64 pixels from 0 to 16."""
        pixels = torch.tensor(np.asarray(inputs) / 16, dtype=torch.float32)
        return self.network(pixels).softmax(1).detach().numpy()
