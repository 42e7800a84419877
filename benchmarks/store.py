"""Opening time and a worker's private memory, at Cholec80's full size and with ten times the frames.

The data is synthetic. It needs 2 GB of temporary disk.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import cholec80_sized
from benchmarks.table import Row, run_benchmark
from searchlab.store import Store

SIZES = {"cholec80": (1, 2048), "ten-times": (10, 64)}  # (length factor, features per frame)
WORKER_COUNT = 2
TIMEOUT_SECONDS = 600


def measure_private_bytes(root, name, barrier, results):
    """Read every row as a trial does. A page counts as shared only while another worker maps it too."""
    import torch

    torch.set_num_threads(1)
    barrier.wait()
    initial_bytes = psutil.Process().memory_full_info().uss
    data = Store(root).open(name).for_trials()
    for video in (*data.train, *data.val):
        video.tensor().sum()
        video.phases.sum()
    barrier.wait()
    mapped = psutil.Process().memory_full_info().uss - initial_bytes
    barrier.wait()
    copies = [np.array(video.inputs) for video in (*data.train, *data.val)]
    results.put((mapped, psutil.Process().memory_full_info().uss - initial_bytes - mapped))
    barrier.wait()
    del copies


def measure_private_megabytes(store, name):
    """Return the private memory of a worker that maps the rows, and of one that copies them."""
    spawn = multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(WORKER_COUNT, timeout=TIMEOUT_SECONDS)
    results = spawn.Queue()
    workers = [
        spawn.Process(target=measure_private_bytes, args=(store.root, name, barrier, results))
        for _ in range(WORKER_COUNT)
    ]
    for worker in workers:
        worker.start()
    max_bytes = np.max([results.get(timeout=TIMEOUT_SECONDS) for _ in workers], axis=0)
    for worker in workers:
        worker.join()
    return (max_bytes / 1e6).tolist()


def measure_costs():
    with tempfile.TemporaryDirectory() as temp_directory:
        store = Store(Path(temp_directory))
        for name, size in SIZES.items():
            store.publish_dataset(name, cholec80_sized.DESCRIPTION, cholec80_sized.generate_videos(*size))
        seconds = {name: [] for name in SIZES}
        for _ in range(30):
            for name in SIZES:
                start_time = time.process_time()
                store.open(name).for_trials()
                seconds[name].append(time.process_time() - start_time)
        baseline_ms, longer_ms = (1000 * float(np.median(durations)) for durations in seconds.values())
        yield Row("Opening ten times Cholec80's frames", longer_ms, "ms", "Cholec80's size", baseline_ms)
        mapped, copied = measure_private_megabytes(store, "cholec80")
        yield Row("A worker's private memory at Cholec80's size", mapped, "MB", "loading the rows", copied)


if __name__ == "__main__":
    run_benchmark(argparse.ArgumentParser(description=__doc__), measure_costs)
