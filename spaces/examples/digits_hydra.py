"""A Hydra app on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak). It knows nothing of sweeps."""

import argparse
import logging
from dataclasses import dataclass, field

import hydra
import numpy as np
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

TRAIN_SIZE = 1400

if hydra.__version__.startswith("1.3."):  # From Python 3.14, argparse rejects one of this version's help strings.
    argparse.ArgumentParser._check_help = lambda self, action: None


@dataclass
class Optimizer:
    lr: float = 1e-2


@dataclass
class Config:
    optimizer: Optimizer = field(default_factory=Optimizer)
    hidden: int = 32
    epochs: int = 10
    seed: int = 0


ConfigStore.instance().store("config", Config)


@hydra.main(config_name="config", version_base=None)
def main(config: Config) -> None:
    pixels, labels = load_digits(return_X_y=True)
    network = MLPClassifier([config.hidden], learning_rate_init=config.optimizer.lr, random_state=config.seed)
    for epoch in range(config.epochs):
        network.partial_fit(pixels[:TRAIN_SIZE] / 16, labels[:TRAIN_SIZE], classes=range(10))
        loss = log_loss(labels[TRAIN_SIZE:], network.predict_proba(pixels[TRAIN_SIZE:] / 16))
        logging.info("Epoch %d: validation loss %.5f", epoch, loss)
        np.savez(f"{HydraConfig.get().runtime.output_dir}/model.npz", *network.coefs_, *network.intercepts_)


if __name__ == "__main__":
    main()
