"""A synthetic dataset of Cholec80's size: 80 videos at 1 fps, 2,048 features a frame, 1.5 GB.

It has operations like those of `demo-features`, stretched to Cholec80's lengths and passed through a random layer, so
it can be learned and a single frame is often ambiguous.
"""

from dataclasses import replace

import numpy as np

from searchlab.video.data import Video
from searchlab.video.demo import features

VIDEO_COUNTS = {"train": 32, "val": 8, "test": 40}
MIN_FRAMES = 750
MEAN_FRAMES = 2300
MAX_FRAMES = 6000
WIDTH = 2048
DESCRIPTION = replace(features.DESCRIPTION, fps=1.0)


def generate_videos(length_factor=1, width=WIDTH):
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(sigma=0.35, size=sum(VIDEO_COUNTS.values()))
    lengths *= MEAN_FRAMES / lengths.mean()
    lengths[[lengths.argmin(), lengths.argmax()]] = MIN_FRAMES, MAX_FRAMES
    layer = rng.standard_normal((features.WIDTH, width), np.float32) / (3 * features.WIDTH**0.5)
    for demo_video, length in zip(
        features.generate_videos(VIDEO_COUNTS), (length_factor * lengths).astype(int), strict=True
    ):
        rows = np.arange(length) * len(demo_video) // length
        inputs = (demo_video.inputs[rows] + rng.standard_normal((length, features.WIDTH), np.float32)) @ layer
        frames = np.arange(length) * features.SOURCE_FPS
        yield Video(
            demo_video.name, demo_video.split, frames, np.maximum(inputs, 0, out=inputs), demo_video.phases[rows]
        )


def publish_dataset(store, name):
    return store.publish_dataset(name, DESCRIPTION, generate_videos())
