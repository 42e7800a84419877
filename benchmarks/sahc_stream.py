"""Time one streamed SAHC frame against predicting the whole video again, and a late frame against an early one."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.sahc_step import create_one_video_trial, measure_min_seconds
from benchmarks.table import Row, run_benchmark
from searchlab.trainables.sahc import Sahc

FRAME_INDICES = (1000, 2300, 10_000)
WINDOW_FRAMES = 7**3  # timed around each index: one period of the top segment level, so that every level is included
ROUND_COUNT = 3


def measure_stream() -> Iterator[Row]:
    torch.set_num_threads(1)
    trial = create_one_video_trial(max(FRAME_INDICES) + WINDOW_FRAMES)
    features = trial.data.train[0].inputs
    with tempfile.TemporaryDirectory() as directory:
        trial.export(Path(directory))
        model = Sahc.Model(Path(directory))
    frame_seconds = dict.fromkeys(FRAME_INDICES, float("inf"))
    for _ in range(ROUND_COUNT):
        stream = model.stream()
        timestamps = []
        for frame in features:
            timestamps.append(time.process_time())
            stream.push(frame)
        for index in FRAME_INDICES:
            start = index - WINDOW_FRAMES // 2
            mean_seconds = (timestamps[start + WINDOW_FRAMES] - timestamps[start]) / WINDOW_FRAMES
            frame_seconds[index] = min(frame_seconds[index], mean_seconds)
    batch_seconds = measure_min_seconds({"batch": partial(model.predict, features[:2300])}, ROUND_COUNT)["batch"]
    yield Row(
        "Streaming frame 2,300", 1e3 * frame_seconds[2300], "ms", "predicting the video again", 1e3 * batch_seconds
    )
    yield Row("Streaming frame 10,000", 1e3 * frame_seconds[10_000], "ms", "frame 1,000", 1e3 * frame_seconds[1000])


if __name__ == "__main__":
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    run_benchmark(argparse.ArgumentParser(description=__doc__), measure_stream)
