"""A Lightning module on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak)."""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import searchlab

TRAIN_SIZE = 1400


class Classifier(L.LightningModule):
    def __init__(self, lr: float, hidden: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val/loss", nn.functional.cross_entropy(self.network(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams["lr"])

    def on_train_epoch_end(self) -> None:
        searchlab.log_metrics({**self.trainer.callback_metrics, "epoch": self.current_epoch})


def create_loader(rows: slice, *, shuffle: bool = False) -> DataLoader:
    digits = load_digits()
    pixels = torch.tensor(digits.data[rows] / 16, dtype=torch.float32)
    return DataLoader(TensorDataset(pixels, torch.tensor(digits.target[rows])), batch_size=128, shuffle=shuffle)


def train(lr: float = 1e-2, hidden: int = 32, epochs: int = 10) -> None:
    loaders = [create_loader(slice(TRAIN_SIZE), shuffle=True), create_loader(slice(TRAIN_SIZE, None))]
    checkpoint = L.pytorch.callbacks.ModelCheckpoint(searchlab.get_context().trial_directory, "last")
    trainer = L.Trainer(max_epochs=epochs, callbacks=checkpoint)
    trainer.fit(Classifier(lr, hidden), *loaders, ckpt_path="last")
