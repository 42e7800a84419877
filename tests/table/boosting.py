"""LightGBM as a class trainable, for classification and regression."""

from dataclasses import dataclass

import lightgbm


class Boosting:
    @dataclass
    class Config:
        exported_rounds: int = 10

    class Model:
        def __init__(self, directory, device="cpu"):
            self.booster = lightgbm.Booster(model_file=directory / "model.txt")

        def predict(self, features):
            return self.booster.predict(features)

    def __init__(self, config, context):
        self.config = config
        self.data = context.data

    def step(self):
        train = lightgbm.Dataset(self.data.train.X, self.data.train.y)
        params = {"verbose": -1, "learning_rate": 0.5, "min_data_per_group": 5, "num_threads": 1}
        if self.data.classes:
            params |= {"objective": "multiclass", "num_class": len(self.data.classes)}
        self.booster = lightgbm.train(params, train, 10)
        return self.data.val.score(self.booster.predict(self.data.val.X))

    def export(self, directory):
        self.booster.save_model(directory / "model.txt", self.config.exported_rounds)
