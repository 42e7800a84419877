"""`demo-features`: synthetic operations with Cholec80's phases, in which a single frame is often ambiguous."""

from collections.abc import Iterator, Mapping

import numpy as np

from searchlab.store import Split
from searchlab.video.data import Description, Video

# The typical duration of each phase of a cholecystectomy, in surgical order.
PHASE_SECONDS = {
    "Preparation": 120,
    "CalotTriangleDissection": 900,
    "ClippingCutting": 170,
    "GallbladderDissection": 800,
    "GallbladderPackaging": 100,
    "CleaningCoagulation": 180,
    "GallbladderRetraction": 90,
}
PACKAGING = 4
CLEANING = 5
# The phase that each phase is confused with, because it has the same instruments or the same view.
CONFUSED_PHASES = np.array([6, 3, 1, 1, 6, 3, 4])
SECONDS_PER_ROW = 5
SOURCE_FPS = 25
WIDTH = 48
VIDEO_COUNTS: dict[Split, int] = {"train": 10, "val": 6, "test": 8}

DESCRIPTION = Description(classes=tuple(PHASE_SECONDS), fps=1 / SECONDS_PER_ROW, source_fps=SOURCE_FPS, synthetic=True)


def generate_videos(counts: Mapping[Split, int] = VIDEO_COUNTS) -> Iterator[Video]:
    rng = np.random.default_rng(0)
    phase_means = rng.normal(scale=0.45, size=(len(PHASE_SECONDS), WIDTH))
    splits = [split for split, count in counts.items() for _ in range(count)]
    for number, split in enumerate(splits, start=1):
        phases = _sample_phases(rng)
        patient_offset = rng.normal(scale=0.3, size=WIDTH)
        inputs = _sample_frame_means(phases, phase_means, rng) + patient_offset + rng.normal(size=(len(phases), WIDTH))
        frames = np.arange(len(phases)) * SECONDS_PER_ROW * SOURCE_FPS
        yield Video(f"video{number:02d}", split, frames, inputs.astype(np.float32), phases)


def _sample_phases(rng: np.random.Generator) -> np.ndarray:
    """As in real operations, cleaning may precede packaging, or be absent."""
    order = list(range(len(PHASE_SECONDS)))
    variant = rng.random()
    if variant < 0.2:
        order[PACKAGING] = CLEANING
        order[CLEANING] = PACKAGING
    elif variant < 0.3:
        order.remove(CLEANING)
    seconds = np.array(list(PHASE_SECONDS.values()))[order] * rng.lognormal(sigma=0.4, size=len(order))
    return np.repeat(order, np.ceil(seconds / SECONDS_PER_ROW).astype(int))


def _sample_frame_means(phases: np.ndarray, phase_means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Include segments that resemble another phase or, as under smoke, no phase."""
    frame_means = phase_means[phases]
    for start in rng.integers(len(phases), size=len(phases) // 25):
        segment = slice(start, start + rng.integers(3, 16))
        frame_means[segment] = phase_means[CONFUSED_PHASES[phases[segment]]] if rng.random() < 0.65 else 0.0
    return frame_means
