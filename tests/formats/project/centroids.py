"""A user's trainable: nearest-centroid phase recognition, fitted by noisy gradient steps."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from searchlab import Context


class Model:
    """Classify each frame by its nearest centroid."""

    task = "phase"
    online = True

    def __init__(self, directory, device="cpu"):
        stored = json.loads((directory / "model.json").read_text())
        self.classes = stored["classes"]
        self.centroids = np.array(stored["centroids"])
        self.input_shape = self.centroids.shape[1:]

    def predict(self, inputs):
        return compute_probabilities(self.centroids, inputs)

    def score(self, videos):
        return {"likelihood": compute_likelihood(self.centroids, videos)}


def compute_probabilities(centroids, inputs):
    weights = np.exp(-((inputs[:, None] - centroids) ** 2).mean(2))
    return weights / weights.sum(1, keepdims=True)


def compute_likelihood(centroids, videos):
    inputs = np.concatenate([video.inputs for video in videos])
    phases = np.concatenate([video.phases for video in videos])
    return compute_probabilities(centroids, inputs)[np.arange(len(phases)), phases].mean()


class Checkpointed:
    @dataclass(frozen=True)
    class Config:
        lr: float = 0.1
        sleep_seconds: float = 0.0

    def __init__(self, config, context: Context):
        self.config = config
        self.data = context.data
        self.noise = json.loads(Path(__file__).with_name("settings.json").read_text())["noise"]
        inputs = np.concatenate([video.inputs for video in self.data.train]).astype(float)
        phases = np.concatenate([video.phases for video in self.data.train])
        self.targets = np.array([inputs[phases == phase].mean(0) for phase in range(len(self.data.classes))])
        self.centroids = np.zeros_like(self.targets)

    def step(self):
        time.sleep(self.config.sleep_seconds)
        gradient = self.centroids - self.targets + self.noise * np.random.normal(size=self.targets.shape)
        self.centroids -= self.config.lr * gradient
        return {"val/likelihood": compute_likelihood(self.centroids, self.data.val)}

    def save(self, directory):
        np.save(directory / "centroids.npy", self.centroids)

    def load(self, directory):
        self.centroids = np.load(directory / "centroids.npy")


class Centroids(Checkpointed):
    Model = Model

    def export(self, directory):
        stored = {"classes": list(self.data.classes), "centroids": self.centroids.tolist()}
        (directory / "model.json").write_text(json.dumps(stored))
