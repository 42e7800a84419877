"""XGBoost on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak). An epoch adds five rounds."""

import xgboost
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import searchlab

TRAIN_SIZE = 1400


def train(
    learning_rate: float = 0.3, max_depth: int = 3, colsample: float = 0.5, epochs: int = 10, seed: int = 0
) -> None:
    pixels, labels = load_digits(return_X_y=True)
    train_rows = xgboost.DMatrix(pixels[:TRAIN_SIZE], labels[:TRAIN_SIZE])
    val_rows = xgboost.DMatrix(pixels[TRAIN_SIZE:])
    params = {"objective": "multi:softprob", "num_class": 10, "seed": seed}
    params |= {"learning_rate": learning_rate, "max_depth": max_depth, "colsample_bytree": colsample}
    booster = xgboost.Booster(params, [train_rows, val_rows])
    for _ in range(epochs):
        for _ in range(5):
            booster.update(train_rows, booster.num_boosted_rounds())
        booster.save_model("model.ubj")
        searchlab.log_metrics({"val/loss": log_loss(labels[TRAIN_SIZE:], booster.predict(val_rows))})
