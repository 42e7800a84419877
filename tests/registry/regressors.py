"""Linear regressions whose `save` and `load` are sound, or faulty as the `fault` parameter specifies."""

import pickle
from dataclasses import dataclass

import numpy as np

INPUTS = np.random.default_rng(0).normal(size=(64, 4))
TARGETS = INPUTS @ [1.0, -2.0, 3.0, 0.5]


@dataclass(frozen=True)
class Config:
    fault: str = "none"
    lr: float = 0.2
    noise: float = 0.0
    """The standard deviation of unseeded noise in the loss, as on a GPU."""


class Momentum:
    """It saves no velocity, and raises an error after its last epoch, as `OneCycleLR` does."""

    Config = Config

    def __init__(self, config, context):
        self.config = config
        self.remaining_epochs = context.epochs
        self.weights = 0.1 * np.random.normal(size=4)
        self.velocity = np.zeros(4)

    def step(self):
        if self.config.fault == "schedule" and not self.remaining_epochs:
            raise ValueError("the schedule has ended")
        self.remaining_epochs -= 1
        self.velocity = 0.3 * self.velocity + INPUTS.T @ (INPUTS @ self.weights - TARGETS) / len(INPUTS)
        self.weights = self.weights - self.config.lr * self.velocity
        noise = self.config.noise * np.random.default_rng().normal()
        return {"loss": np.mean((INPUTS @ self.weights - TARGETS) ** 2) + noise}

    def save(self, directory):
        np.savez(directory / "state.npz", weights=self.weights, remaining_epochs=self.remaining_epochs)

    def load(self, directory):
        state = np.load(directory / "state.npz")
        if self.config.fault != "nothing":
            self.remaining_epochs = int(state["remaining_epochs"])
        if self.config.fault not in ("nothing", "weights"):
            self.weights = state["weights"]


class LeastSquares:
    """Each epoch fits from scratch, so no score depends on the checkpoint."""

    Config = Config

    def __init__(self, config, context):
        self.config = config

    def step(self):
        self.weights = np.linalg.lstsq(INPUTS, TARGETS)[0]
        return {"loss": np.mean((INPUTS @ self.weights - TARGETS) ** 2)}

    def save(self, directory):
        (directory / "weights").write_bytes(pickle.dumps(self.weights))

    def load(self, directory):
        weights = pickle.loads((directory / "weights").read_bytes())
        if self.config.fault != "nothing":
            self.weights = weights


class Network:
    Config = Config

    def __init__(self, config, context):
        import torch

        self.config = config
        torch.manual_seed(context.seed)
        self.model = torch.nn.Linear(4, 1, dtype=torch.float64)
        self.optimizer = torch.optim.Adam(self.model.parameters(), config.lr)

    def step(self):
        import torch

        loss = (self.model(torch.tensor(INPUTS))[:, 0] - torch.tensor(TARGETS)).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item()}

    def save(self, directory):
        import torch

        torch.save([self.model.state_dict(), self.optimizer.state_dict()], directory / "state.pt")

    def load(self, directory):
        import torch

        weights, optimizer_state = torch.load(directory / "state.pt")
        if self.config.fault == "weights":
            self.model.load_state_dict({f"module.{name}": value for name, value in weights.items()}, strict=False)
            self.optimizer.load_state_dict(optimizer_state)
        else:
            self.model.load_state_dict(weights)
