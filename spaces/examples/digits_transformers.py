"""A tiny vision transformer on the 8x8 digits that come with scikit-learn (UCI; Alpaydin and Kaynak)."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from transformers import Trainer, TrainerCallback, TrainingArguments, ViTConfig, ViTForImageClassification
from transformers.trainer_utils import get_last_checkpoint

import searchlab

TRAIN_SIZE = 1400


class ReportScores(TrainerCallback):
    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            kwargs["model"].save_pretrained(f"{args.output_dir}/model")
            searchlab.log_metrics(kwargs["metrics"])


def load_examples() -> list[dict[str, Any]]:
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    return [{"pixel_values": image, "labels": int(label)} for image, label in zip(images, digits.target, strict=True)]


def train(lr: float = 3e-3, weight_decay: float = 0.0, epochs: int = 10, seed: int = 0) -> None:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, num_channels=1, num_labels=10, **sizes))
    examples = load_examples()
    directory = str(searchlab.get_context().trial_directory)
    arguments = TrainingArguments(
        output_dir=directory,
        num_train_epochs=epochs,
        seed=seed,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        learning_rate=lr,
        weight_decay=weight_decay,
        per_device_train_batch_size=128,
        per_device_eval_batch_size=128,
    )
    trainer = Trainer(model, arguments, train_dataset=examples[:TRAIN_SIZE], eval_dataset=examples[TRAIN_SIZE:])
    trainer.add_callback(ReportScores())
    trainer.train(resume_from_checkpoint=get_last_checkpoint(directory))
