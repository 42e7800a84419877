"""Centroids without `encode`, so that fold models can be averaged, and without a Model, so that they cannot."""

import json

import centroids
import numpy as np


class Model(centroids.Model):
    encode = None


class Averaged(centroids.Centroids):
    Model = Model


class Checkpointed:
    Config = centroids.Config

    def __init__(self, config, context):
        self.inner = centroids.Centroids(config, context)

    def step(self):
        return self.inner.step()

    def save(self, directory):
        (directory / "centroids.json").write_text(json.dumps(self.inner.model.centroids.tolist()))

    def load(self, directory):
        self.inner.model.centroids = np.array(json.loads((directory / "centroids.json").read_text()))
