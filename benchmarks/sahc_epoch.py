"""Time a whole SAHC epoch on one thread, with validation and scoring, against the plain model's."""

import argparse
import os
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.plain_trial import PlainTrial
from benchmarks.sahc_step import measure_min_seconds
from benchmarks.table import Row, run_benchmark
from searchlab.demo import open_dataset
from searchlab.trainable import Context
from searchlab.trainables.sahc import Sahc

CONFIGS = [
    Sahc.Config(),
    Sahc.Config(kernel_size=3, fusion="conv", scales=2),
    Sahc.Config(kernel_size=11, fusion="max", scales=1),
]


def measure_epochs(data: str) -> Iterator[Row]:
    torch.set_num_threads(1)
    context = Context(open_dataset(data).for_trials())
    for config in CONFIGS:
        steps = {"tuned": Sahc(config, context).step, "plain": PlainTrial(config, context).step}
        seconds = measure_min_seconds(steps, 2)
        label = f"SAHC epoch on {data}: kernel {config.kernel_size}, {config.fusion}, scales {config.scales}"
        yield Row(label, 1e3 * seconds["tuned"], "ms", "plain PyTorch", 1e3 * seconds["plain"])
    constructors = {"tuned": partial(Sahc, CONFIGS[0], context), "plain": partial(PlainTrial, CONFIGS[0], context)}
    seconds = measure_min_seconds(constructors, 2)
    yield Row(f"Creating a SAHC trial on {data}", 1e3 * seconds["tuned"], "ms", "plain PyTorch", 1e3 * seconds["plain"])


if __name__ == "__main__":
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo-features")
    run_benchmark(parser, measure_epochs)
