"""A trainable that uses MLflow as a standalone script would. With k = 2, it fails after its last calls."""

from dataclasses import dataclass

import mlflow
from sklearn.linear_model import LinearRegression

mlflow.set_experiment("mine")
mlflow.autolog(log_models=False)
mlflow.log_param("at_import", "yes")
mlflow.log_text("imported", "import.txt")
CLIENT = mlflow.MlflowClient()


class OwnCalls:
    @dataclass(frozen=True)
    class Config:
        k: int = 0

    def __init__(self, config, context):
        self.k = config.k
        self.epoch = 0
        CLIENT.log_text(mlflow.active_run().info.run_id, str(self.k), "k.txt")
        mlflow.end_run()
        mlflow.start_run()
        mlflow.log_param("k", self.k)

    def step(self):
        self.epoch += 1
        LinearRegression().fit([[0], [1]], [0, 1])
        mlflow.log_metric("extra", self.k, step=self.epoch)
        if (self.k, self.epoch) == (2, 2):
            raise RuntimeError("the trial failed")
        return {"score": self.k}

    def save(self, directory):
        (directory / "epoch").write_text(str(self.epoch))

    def load(self, directory):
        self.epoch = int((directory / "epoch").read_text())
