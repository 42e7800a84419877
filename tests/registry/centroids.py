"""A phase model that trains in a millisecond: nearest centroid, smoothed over past frames, with injectable faults."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from searchlab.metrics.phases import compute_strict_means


@dataclass(frozen=True)
class Config:
    blur: float = 1.0
    """The standard deviation of the noise that is added to the centroids."""
    memory: float = 0.0
    """The decay factor of past frames' logits."""
    fault: str = "none"
    offline: bool = False
    declares_online: bool = True


class Stream:
    def __init__(self, model):
        self.model = model
        self.logits = 0.0

    def push(self, frame):
        distances = ((self.model.centroids - np.ravel(frame)) ** 2).mean(1)
        self.logits = self.model.config.memory * self.logits - distances
        weights = np.exp(self.logits - self.logits.max())
        return weights / weights.sum()


class Model:
    task = "phase"

    def __init__(self, directory, device="cpu"):
        stored = json.loads((directory / "model.json").read_text())
        self.config = Config(**stored["config"])
        self.classes = stored["classes"]
        self.input_shape = tuple(stored["shape"])
        self.centroids = np.array(stored["centroids"])
        if self.config.declares_online:
            self.online = not self.config.offline
        if self.config.fault == "unloadable":
            raise FileNotFoundError("a file that the export lacks")

    def predict(self, inputs):
        stream = Stream(self)
        if self.config.fault == "peek" or self.config.offline:
            inputs = inputs - 0.1 * inputs.mean(0)
        return np.array([stream.push(frame) for frame in inputs])

    def encode(self, inputs):
        return inputs.reshape(len(inputs), -1, inputs.shape[-1]).mean(1, dtype=np.float32)

    def stream(self):
        return Stream(self)

    def score(self, videos):
        predicted = [self.predict(video.inputs).argmax(1) for video in videos]
        return compute_strict_means([video.phases for video in videos], predicted, len(self.classes))


class Centroids:
    Config = Config
    Model = Model

    def __init__(self, config, context):
        self.config = config
        self.data = context.data
        self.seed = context.seed
        rows = np.concatenate([video.inputs.reshape(len(video), -1) for video in self.data.train])
        phases = np.concatenate([video.phases for video in self.data.train])
        centroids = np.array([rows[phases == phase].mean(0) for phase in range(len(self.data.classes))])
        self.model = Model.__new__(Model)
        self.model.config = config
        self.model.classes = self.data.classes
        self.model.centroids = centroids + config.blur * np.random.default_rng(self.seed).normal(size=centroids.shape)

    def step(self):
        if self.config.fault == "unstable" and self.seed % 2:
            return {"val/accuracy": float("nan")}
        metrics = {f"val/{name}": value for name, value in self.model.score(self.data.val).items()}
        if self.config.fault == "lucky" and self.seed == 0:
            metrics["val/accuracy"] = 1.0
        return metrics

    def export(self, directory):
        centroids = self.model.centroids[::-1] if self.config.fault == "scrambled" else self.model.centroids
        stored = {"config": asdict(self.config), "classes": self.data.classes, "shape": self.data.input_shape}
        (directory / "model.json").write_text(json.dumps(stored | {"centroids": centroids.tolist()}))
