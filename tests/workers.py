"""Run tasks in real trial processes, without Ray or a sweep."""

import contextlib
import textwrap
from pathlib import Path

from searchlab.execution.isolation.trial_worker import TrialWorker
from searchlab.execution.worker_config import WorkerConfig
from searchlab.provenance.source import Source
from searchlab.study.messages import TrialTask
from searchlab.study.storage import Storage

TRAINABLE = """
import os, sys, time
from dataclasses import dataclass
from pathlib import Path
{module}

class Net:
    @dataclass
    class Config:
        k: int = 0

    def __init__(self, config, context):
        self.k = config.k

    def step(self):
{step}
{methods}
"""


def create_config(reference, **changes):
    """`reference` and the storage are relative to the working directory."""
    settings = {"objectives": ("loss",), "score_sign": -1, "epochs": 1, "assessment_settings": {}}
    settings |= {"thread_count": 1, "gpu_fraction": 0} | changes
    return WorkerConfig(
        Source.from_reference(reference, Path.cwd()), None, Storage(str(Path.cwd() / ".store")), **settings
    )


def write_trainable(step, module="", methods=""):
    """Write `train.py` to the working directory, and return the reference to its class."""
    step = textwrap.indent(textwrap.dedent(step), " " * 8)
    methods = textwrap.indent(textwrap.dedent(methods), " " * 4)
    Path("train.py").write_text(TRAINABLE.format(step=step, module=textwrap.dedent(module), methods=methods))
    return "train.py:Net"


def start_worker(reference, **changes):
    return contextlib.closing(TrialWorker(create_config(reference, **changes)))


def run_task(worker, params=None, **fields):
    """Return the result of a task's first step."""
    worker.set_task(TrialTask(0, params or {}, seed=7, **fields))
    return worker.run_step()


def get_loss(result):
    assert not result.failure, result.failure.message
    return result.epochs[-1].metrics["loss"]
