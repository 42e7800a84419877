"""LightGBM on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak). An epoch adds five rounds."""

import lightgbm
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import searchlab

TRAIN_SIZE = 1400


def train(
    learning_rate: float = 0.1, num_leaves: int = 8, colsample: float = 0.5, epochs: int = 10, seed: int = 0
) -> None:
    pixels, labels = load_digits(return_X_y=True)
    params = {"objective": "multiclass", "num_class": 10, "seed": seed, "verbose": -1}
    params |= {"learning_rate": learning_rate, "num_leaves": num_leaves, "feature_fraction": colsample}
    booster = lightgbm.Booster(params, lightgbm.Dataset(pixels[:TRAIN_SIZE], labels[:TRAIN_SIZE]))
    for _ in range(epochs):
        for _ in range(5):
            booster.update()
        booster.save_model("model.txt")
        searchlab.log_metrics({"val/loss": log_loss(labels[TRAIN_SIZE:], booster.predict(pixels[TRAIN_SIZE:]))})
