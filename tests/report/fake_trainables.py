"""Fast trainables that need no torch, and names that contain HTML, LaTeX, Markdown and spreadsheet syntax."""

import json
import math
import random
from dataclasses import dataclass

import numpy as np

SPECIAL_NAMES = [
    "<script>alert(1)</script><img src=x onerror=alert(1)>",
    r"$\frac{a$ \input{x} 100% #1 ~^_&%{y}",
    "a|b *c* [d](e) `f` _g_",
    "=SUM(A1:A9)",
    '_under "q", $x^2$\nbell\x07',
]
METRIC = r"val/<b>$\oops$|_%"


def make_space(name, **overrides):
    return {"trainable": f"{__file__}:{name}", "metric": "score", "mode": "max", "epochs": 9} | overrides


class LogCurve:
    """The score grows with log(epoch), so an early score is far below the final one. `x` and `kind` shift it."""

    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        unused: float = 0.0
        kind: str = "a"
        child: float = 0.0
        noise: float = 0.0

    def __init__(self, config, context):
        self.config = config
        self.epoch = 0
        self.seed_noise = random.Random(f"{config}{context.seed}").gauss(0, config.noise)

    def step(self):
        self.epoch += 1
        score = math.log(self.epoch) + self.config.x + (self.config.kind == "b") + self.seed_noise
        return {"score": math.nan if self.config.kind == "nan" else score, METRIC: score, "cost": self.config.x**2}


class ArgmaxPhases:
    """Predicts the phase with the largest feature, after adding `bias` to the first."""

    @dataclass(frozen=True)
    class Config:
        bias: float = 0.0
        kind: str = "a"

    class Model:
        task = "phase"
        online = True

        def __init__(self, directory, device="cpu"):
            print("loading")  # must not appear in --json output
            self.bias, self.classes = json.loads((directory / "model.json").read_text())
            self.input_shape = (len(self.classes),)

        def predict(self, inputs):
            return _compute_probabilities(inputs, self.bias)

        def score(self, videos):
            return _score_videos(videos, self.bias)

    def __init__(self, config, context):
        self.data = context.data
        self.bias = config.bias + random.Random(context.seed).gauss(0, 0.05)

    def step(self):
        scores = _score_videos(self.data.val, self.bias)
        return {f"val/{name}": value for name, value in scores.items()} | {METRIC: scores["jaccard"]}

    def export(self, directory):
        (directory / "model.json").write_text(json.dumps([self.bias, list(self.data.classes)]))


class ToolDetector:
    """Reports the VAE's metric names. Its assessment fails if `x` is 0."""

    @dataclass(frozen=True)
    class Config:
        x: float = 0.0

    def __init__(self, config, context):
        self.x = config.x

    def step(self):
        return {"val/ap_chance": 0.5, "val/ap_direct": 0.7 + self.x, "val/share_direct": 0.4 + 2 * self.x}

    def save(self, directory):
        (directory / "x").write_text(str(self.x))

    def load(self, directory):
        pass

    @staticmethod
    def assess(checkpoint, settings, context, artifacts):
        if not float((checkpoint / "x").read_text()):
            raise RuntimeError("no sampler")
        svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>alert(1)</script></svg>'
        (artifacts / "curve.svg").write_text(svg)
        (artifacts / "huge.png").write_bytes(bytes(5_000_000))
        return {"val/ap_pca": 0.55, "mixture/converged": 0.0}


def _compute_probabilities(inputs, bias):
    weights = np.exp(inputs + bias * np.eye(inputs.shape[1])[0])
    return weights / weights.sum(1, keepdims=True)


def _score_videos(videos, bias):
    from searchlab.metrics.phases import compute_strict_means

    predictions = [_compute_probabilities(video.inputs, bias).argmax(1) for video in videos]
    return compute_strict_means([video.phases for video in videos], predictions, videos[0].inputs.shape[1])
