"""One training step of the paper's MMD-VAE, on one thread: tuned, plain PyTorch, and the lower bound.

Each variant runs in its own process, since the tuned one configures the allocator. Their measurements are interleaved.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice

import numpy as np
import torch

from benchmarks.plain_vae import PlainVae
from benchmarks.table import Row, run_benchmark
from searchlab.trainable import Context
from searchlab.trainables.common.matmul import matmul_right_transposed
from searchlab.trainables.vae import Vae
from searchlab.trainables.vae.transforms import INPUT_SHAPE
from searchlab.video.data import TrialData
from searchlab.video.demo import frames as demo

Workloads = dict[str, Callable[[], object]]
CONFIG = Vae.Config()
MATRIX_SIZE = 1536
WARMUP_COUNT = 3
_process_workloads: Workloads = {}


def create_tuned_workloads() -> Workloads:
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    train, val = islice(demo.generate_videos(), 2)
    vae = Vae(CONFIG, Context(TrialData("demo", "", demo.DESCRIPTION, INPUT_SHAPE, [train], [val])))
    return {"tuned": lambda: vae.train_batch(np.random.permutation(len(train))[: CONFIG.batch_size])}


def create_plain_workloads() -> Workloads:
    pixels = torch.from_numpy(next(demo.generate_videos()).inputs).permute(0, 3, 1, 2).contiguous() / 255
    network = PlainVae(CONFIG)
    optimizer = torch.optim.Adam(network.parameters(), CONFIG.lr)

    def train_batch() -> None:
        optimizer.zero_grad()
        network.compute_loss(pixels[torch.randperm(len(pixels))[: CONFIG.batch_size]]).backward()
        optimizer.step()

    return {"plain": train_batch}


def create_bound_workloads() -> Workloads:
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    adam_state = torch.ones(3, sum(weight.numel() for weight in PlainVae(CONFIG).parameters()))
    return {
        "torch_matmul": lambda: matrix @ matrix,
        "onednn_matmul": lambda: matmul_right_transposed(matrix, matrix),
        "memory": adam_state.neg_,  # Adam must read and write each weight and its two moments
    }


def prepare_process(create_workloads: Callable[[], Workloads]) -> list[str]:
    """Create and warm up this process's workloads, and return their names."""
    torch.set_num_threads(1)
    _process_workloads.update(create_workloads())
    for _ in range(WARMUP_COUNT):
        for run_workload in _process_workloads.values():
            run_workload()
    return list(_process_workloads)


def measure_cpu_seconds(name: str) -> float:
    start = time.process_time()
    _process_workloads[name]()
    return time.process_time() - start


def count_matmul_flops() -> int:
    from torch.utils.flop_counter import FlopCounterMode

    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        PlainVae(CONFIG).compute_loss(torch.empty(CONFIG.batch_size, 3, 64, 64)).backward()
    return counter.get_total_flops()


def measure_steps(repeats: int) -> Iterator[Row]:
    pools = {}
    with ExitStack() as stack:
        for create_workloads in (create_tuned_workloads, create_plain_workloads, create_bound_workloads):
            pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            pools |= dict.fromkeys(pool.submit(prepare_process, create_workloads).result(), pool)
        samples: dict[str, list[float]] = {name: [] for name in pools}
        for _ in range(repeats):
            for name, pool in pools.items():
                samples[name].append(pool.submit(measure_cpu_seconds, name).result())
    median_ms = {name: 1e3 * statistics.median(seconds) for name, seconds in samples.items()}
    matmul_count = count_matmul_flops() / (2 * MATRIX_SIZE**3)
    bound_ms = matmul_count * min(median_ms["torch_matmul"], median_ms["onednn_matmul"]) + median_ms["memory"]
    label = f"VAE step, the paper's network, a batch of {CONFIG.batch_size}"
    yield Row(label, median_ms["tuned"], "ms", "plain PyTorch", median_ms["plain"])
    yield Row(label, median_ms["tuned"], "ms", "floor at the best float32, plus a pass over Adam's state", bound_ms)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    run_benchmark(parser, measure_steps)
