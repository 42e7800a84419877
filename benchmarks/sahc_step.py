"""Time one SAHC training step on one thread: tuned, plain, and the lower bound from its matrix products."""

import argparse
import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from benchmarks.plain_sahc import PlainSahc
from benchmarks.table import Row, run_benchmark
from searchlab.trainable import Context
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.config import FEEDFORWARD_WIDTH, FRAME_LAYERS, SEGMENT_LAYERS, WIDTH
from searchlab.trainables.sahc.kernels.matmul import compute_linear, get_training_dtype
from searchlab.video.data import Description, TrialData, Video

FEATURE_COUNT = 2048
CLASS_COUNT = 7


def create_one_video_trial(length: int) -> Sahc:
    """Return a default trial on one random video, so that an epoch is one step."""
    features = np.random.default_rng(0).random((length, FEATURE_COUNT), np.float32)
    video = Video("video", "train", np.arange(length), features, np.arange(length) * CLASS_COUNT // length)
    description = Description(classes=[str(index) for index in range(CLASS_COUNT)], synthetic=True)
    data = TrialData("random", "", description, (FEATURE_COUNT,), [video], [video])
    return Sahc(Sahc.Config(), Context(data))


def create_plain_step(video: Video) -> Callable[[], None]:
    model = PlainSahc(Sahc.Config(), FEATURE_COUNT, CLASS_COUNT, len(video))
    optimizer = torch.optim.Adam(model.parameters(), model.config.lr)
    features = video.tensor()
    phases = torch.tensor(video.phases)

    def run_step() -> None:
        optimizer.zero_grad()
        model.compute_loss(model(features), phases).backward()
        optimizer.step()

    return run_step


def measure_min_seconds(functions: dict[str, Callable[[], object]], round_count: int) -> dict[str, float]:
    """Interleave the functions, two calls at a time, so that neither machine load nor a cold cache biases one."""
    min_seconds = dict.fromkeys(functions, float("inf"))
    for _ in range(round_count):
        for name, function in functions.items():
            for _ in range(2):
                start = time.process_time()
                function()
                min_seconds[name] = min(min_seconds[name], time.process_time() - start)
    return min_seconds


def count_matmul_flops(length: int) -> int:
    """Count a default step's forward and backward passes, excluding masked scores, zero padding and recomputation."""
    config = Sahc.Config()
    multiplies = length * WIDTH * (WIDTH + (1 + config.scales) * CLASS_COUNT)  # queries and the head
    for scale in range(config.scales + 1):
        span = config.kernel_size**scale
        step_count = length // span
        for layer in range(SEGMENT_LAYERS if scale else FRAME_LAYERS):
            multiplies += WIDTH**2 * (step_count + sum(max(0, step_count - tap * 2**layer) for tap in range(3)))
        if scale:
            score_count = sum((frame + 1) // span + 1 for frame in range(length))
            multiplies += WIDTH * (2 * score_count + step_count * (2 * WIDTH + CLASS_COUNT))
            multiplies += length * WIDTH * (WIDTH + 2 * FEEDFORWARD_WIDTH)
    return 2 * (3 * multiplies + 2 * length * FEATURE_COUNT * WIDTH)  # the features need no gradient


def measure_matmul_rates() -> dict[str, float]:
    """Return FLOP/s on large matrices: of `torch.mm`, the best in float32, and the best in the training dtype."""
    rates = dict.fromkeys(["torch.mm", "the best float32", "the training precision"], 0.0)
    for rows, inner, columns in [(1536, 1536, 1536), (4096, 768, 768), (8192, 256, 256)]:
        left = torch.randn(rows, inner)
        right = torch.randn(columns, inner)
        operands = [left, right, torch.zeros(columns)]
        training_operands = [operand.to(get_training_dtype(left)) for operand in operands]
        functions = [
            partial(torch.mm, left, right.T),
            partial(compute_linear, *operands),
            partial(compute_linear, *training_operands),
        ]
        seconds = measure_min_seconds(dict(zip(rates, functions, strict=True)), 2)
        for name, min_seconds in zip(rates, accumulate(seconds.values(), min), strict=True):
            rates[name] = max(rates[name], 2 * rows * inner * columns / min_seconds)
    return rates


def measure_peak_gigabytes(length: int) -> float:
    """Return this process's peak resident memory over three steps, including torch and the features. Linux only."""
    torch.set_num_threads(1)
    trial = create_one_video_trial(length)
    for _ in range(3):
        trial.train_epoch()
    # Not getrusage, whose peak a child inherits from its parent.
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def measure_steps(lengths: list[int]) -> Iterator[Row]:
    torch.set_num_threads(1)
    rates = measure_matmul_rates()
    for length in lengths:
        trial = create_one_video_trial(length)
        label = f"SAHC step, {length:,} frames"
        steps = {"tuned": trial.train_epoch, "plain": create_plain_step(trial.data.train[0])}
        seconds = measure_min_seconds(steps, 2 + 10_000 // length)
        yield Row(label, 1e3 * seconds["tuned"], "ms", "plain PyTorch", 1e3 * seconds["plain"])
        for name, rate in rates.items():
            baseline = f"floor at {name}, {rate / 1e9:.0f} GFLOP/s"
            yield Row(label, 1e3 * seconds["tuned"], "ms", baseline, 1e3 * count_matmul_flops(length) / rate)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        gigabytes = pool.submit(measure_peak_gigabytes, max(lengths)).result()
    yield Row(f"Peak memory, {max(lengths):,} frames", gigabytes, "GB")


if __name__ == "__main__":
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", dest="lengths", type=int, nargs="+", default=[2300, 11500])
    run_benchmark(parser, measure_steps)
