"""A user's trainable in three files. Lost state changes its curves, and it logs each step in its host's home."""

import os
import random
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import landscape
from threadpoolctl import threadpool_info

import searchlab


class Walker:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        sleep: float = 0.0
        saves_often: bool = False

    def __init__(self, config, context):
        if config.saves_often:  # Otherwise a slow save, in any trial, postpones the first save of the next trial.
            sys.modules["searchlab.execution.trial_runner"].MAX_SAVE_TIME_FRACTION = float("inf")
        self.config = config
        self.epoch = 0
        self.walk = 0.0
        self.is_resuming = False
        self.constant_metrics = {
            "on_worker": socket.gethostname() == "worker",
            "threads": max(pool["num_threads"] for pool in threadpool_info()),
            "omp": int(os.environ["OMP_NUM_THREADS"]),
            "gpu": int(os.environ.get("CUDA_VISIBLE_DEVICES") or -1),
            "val_sum": sum(float(video.inputs.sum()) for video in context.data.val) if context.data else 0,
        }

    def step(self):
        if self.is_resuming:  # Not logged in `load`, which a worker also tests once on a finished trial.
            self._log_event("load")
            self.is_resuming = False
        self.epoch += 1
        self._log_event("step")
        time.sleep(self.config.sleep)
        while self.epoch > 3 and (Path.home() / "blocked").exists():
            time.sleep(0.05)
        self.walk += random.random()
        return {"loss": landscape.compute_loss(self.config.x, self.epoch), "walk": self.walk} | self.constant_metrics

    def save(self, directory):
        (directory / "state").mkdir(exist_ok=True)
        (directory / "state" / "walk").write_text(f"{self.epoch} {self.walk!r}")

    def load(self, directory):
        epoch, walk = (directory / "state" / "walk").read_text().split()
        self.epoch = int(epoch)
        self.walk = float(walk)
        self.is_resuming = True

    def _log_event(self, kind):
        with (Path.home() / "events").open("a") as file:
            file.write(f"{kind} {self.config.x!r} {self.epoch} {time.time()}\n")


def train(x=0.0, sleep=0.0):
    """The same walk, as a function or a command. Each trial is killed once, in its fifth epoch."""
    context = searchlab.get_context()
    walker = Walker(Walker.Config(x, sleep), context)
    if (context.trial_directory / "state").exists():
        walker.load(context.trial_directory)
    random.seed(context.seed)
    for _ in range(walker.epoch):
        random.random()
    while walker.epoch < context.epochs:
        marker = Path.home() / f"killed-{__name__}-{context.trial_number}"
        if walker.epoch == 4 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        metrics = walker.step()
        walker.save(context.trial_directory)
        searchlab.log_metrics(metrics)


if __name__ == "__main__":
    train(*map(float, sys.argv[1:]))
