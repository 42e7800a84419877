"""A small convolutional network on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak)."""

from dataclasses import dataclass
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torchvision.ops import Conv2dNormActivation
from torchvision.transforms import v2

from searchlab import Context

TRAIN_SIZE = 1400


class DigitsCnn:
    @dataclass(frozen=True)
    class Config:  # the space is validated against these fields, and the defaults are trial 0
        lr: float = 1e-3
        width: int = 8
        augment: bool = False
        degrees: float = 10.0

    def __init__(self, config: Config, context: Context) -> None:
        digits = load_digits()
        self.images = torch.tensor(digits.images / 16, dtype=torch.float32, device=context.device).unsqueeze(1)
        self.labels = torch.tensor(digits.target, device=context.device)
        self.augment = v2.RandomRotation(config.degrees) if config.augment else nn.Identity()
        self.model = nn.Sequential(
            Conv2dNormActivation(1, config.width),
            Conv2dNormActivation(config.width, config.width, stride=2),
            nn.Flatten(),
            nn.Linear(16 * config.width, 10),
        ).to(context.device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), config.lr)

    def step(self) -> dict[str, float]:
        """Train for one epoch, validate, and return the metrics."""
        self.model.train()
        for batch in torch.randperm(TRAIN_SIZE).split(64):
            loss = nn.functional.cross_entropy(self.model(self.augment(self.images[batch])), self.labels[batch])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        self.model.eval()
        with torch.no_grad():
            correct = self.model(self.images[TRAIN_SIZE:]).argmax(1) == self.labels[TRAIN_SIZE:]
        return {"val/accuracy": correct.float().mean().item()}

    # With `save` and `load`, an interrupted trial resumes from its checkpoint, and the best epoch is kept.
    def save(self, directory: Path) -> None:
        torch.save({"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}, directory / "state.pt")

    def load(self, directory: Path) -> None:
        state = torch.load(directory / "state.pt", map_location="cpu", weights_only=True)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
