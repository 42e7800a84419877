"""A trainable that does no work, and fails as its `fault` parameter specifies."""

import json
import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np


def make_space(**changes):
    return {
        "trainable": f"{__file__}:Toy",
        "metric": "loss",
        "mode": "min",
        "trials": 8,
        "epochs": 9,
        "params": {"x": {"low": -3, "high": 3}},
    } | changes


def write_space(directory, **changes):
    path = directory / "toy.yaml"
    path.write_text(json.dumps(make_space(**changes)))
    return path


def list_kept_keys(finalists):
    """Return the storage keys of each finalist's best epoch, and of its last epoch if it was saved."""
    keys = [trial.checkpoint for trial in finalists]
    return sorted(keys + [trial.resume.checkpoint for trial in finalists if trial.resume])


class NoCheckpoints:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        n: int = 4
        kind: Literal["a", "b", "c"] = "a"
        deep: bool = True
        widths: tuple[int, ...] = (8, 4)
        lambda_: float = 1.0
        fault: str = "none"
        noise: float = 0.0
        sleep: float = 0.0
        checkpoint_bytes: int = 0
        log_directory: str = ""

        def __post_init__(self):
            if self.n < 1:
                raise ValueError("n must be at least 1")

    def __init__(self, config, context):
        self.config = config
        self.context = context
        self.epoch = 0

    def step(self):
        config = self.config
        self.epoch += 1
        time.sleep(config.sleep)
        if config.log_directory:
            with Path(config.log_directory, f"steps-{config.x}").open("a") as file:
                file.write(f"{self.epoch} {os.getpid()} {os.getppid()}\n")
        if config.fault == "print":
            print("epoch", self.epoch)
        # Lowest at epoch 6, so that the best epoch is not the last.
        loss = (config.x - 1) ** 2 + abs(self.epoch - 6) / 10 + config.noise * (random.random() + np.random.rand())
        metrics = {"loss": loss, "size": abs(config.x + 1), "threads": float(os.environ.get("OMP_NUM_THREADS", 0))}
        fault_epoch = 1 if config.fault in ("broken", "nan", "inf") else 3
        return self._inject_fault(metrics) if self.epoch == fault_epoch else metrics

    def _inject_fault(self, metrics):
        fault = self.config.fault.removeprefix("late-")
        if fault.endswith("-once"):
            marker = Path(self.config.log_directory, fault)
            fault = "none" if marker.exists() else fault.removesuffix("-once")
            marker.touch()
        if fault in ("raise", "broken"):
            raise RuntimeError("the toy broke")
        if fault == "exit":
            raise SystemExit(3)
        if fault == "break":
            raise StopIteration
        if fault == "memory":
            raise MemoryError
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "interrupt":  # Inline, this process is the driver.
            signal.raise_signal(signal.SIGINT)
        if fault == "hang":
            time.sleep(3600)
        invalid_values = {"nan": float("nan"), "inf": float("-inf"), "null": None, "text": "0.1", "vector": np.zeros(2)}
        if fault in invalid_values:
            return metrics | {"loss": invalid_values[fault]}
        return {"number": -5.0, "missing": {"other": 1}, "side-nan": metrics | {"size": float("nan")}}.get(
            fault, metrics
        )


class Toy(NoCheckpoints):
    def save(self, directory):
        (directory / "epoch").write_text(str(self.epoch))
        (directory / "checkpoint_bytes").write_bytes(bytes(self.config.checkpoint_bytes))

    def load(self, directory):
        self.epoch = int((directory / "epoch").read_text())


class BrokenLoad(Toy):
    def load(self, directory):
        self.epoch = int((directory / "epock").read_text())


class Assessing(Toy):
    @dataclass(frozen=True)
    class Assessment:
        factor: int = 2

    @staticmethod
    def assess(checkpoint, settings, context, artifacts):
        (checkpoint / "extra").write_text("kept")
        (artifacts / "figure.txt").write_text("drawn")
        return {"assessed": int((checkpoint / "epoch").read_text()) * 6 // settings.factor}


class OnGpu(Toy):
    """Needs a third of a GPU. Each trial waits in its fourth epoch while the file `blocked` exists."""

    def gpu_share(self):
        return 1 / 3

    def step(self):
        metrics = super().step()
        while self.epoch == 4 and Path(self.config.log_directory, "blocked").exists():
            time.sleep(0.05)
        return metrics | {"gpu": int(os.environ["CUDA_VISIBLE_DEVICES"])}
