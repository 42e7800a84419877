"""Write a user's script to the working directory, and sweep it as a function or as a command."""

import textwrap
from pathlib import Path

from inline import run_inline

SCRIPT = """\
import argparse
import os
import signal
import sys
import time
from pathlib import Path

import searchlab
from searchlab import log_metrics


def train(x: float = 0.0):
    context = searchlab.get_context()
{body}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float)
    train(**vars(parser.parse_args()))
"""
CODE_KEYS = {"function": {"trainable": "train.py:train"}, "command": {"command": ["python", "train.py", "${args}"]}}


def write_script(body, kind="function", **changes):
    """Return a space for the script, whose function has `body`. A command's `log_metrics` may be a print."""
    Path("train.py").write_text(SCRIPT.format(body=textwrap.indent(textwrap.dedent(body), "    ")))
    space = {"metric": "loss", "mode": "min", "trials": 1, "params": {"x": {"low": -3.0, "high": 3.0}}}
    return space | CODE_KEYS[kind] | changes


def sweep_script(body, kind="function", **changes):
    return run_inline(write_script(body, kind, **changes))


def list_losses(trial):
    return [epoch.metrics.get("loss") for epoch in trial.history]


def read_kept_files(sweep, trial=None):
    directory = sweep.fetch_checkpoint(trial or sweep.get_winner())
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}
