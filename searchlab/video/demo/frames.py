"""`demo-frames`: synthetic endoscopy. Tissue drifts under a round light, and grey instruments come and go."""

from collections.abc import Iterator

import numpy as np

from searchlab.store import Split
from searchlab.video.data import Description, EncoderInfo, Video

DESCRIPTION = Description(
    classes=("Inspection", "Grasping", "Cutting"),
    tool_names=("Grasper", "Hook"),
    fps=1.0,
    source_fps=1.0,
    synthetic=True,
    encoder=EncoderInfo("pixels"),
    provenance={"source": "drawn by searchlab.video.demo.frames"},
)
_SPLITS: tuple[Split, ...] = ("train",) * 6 + ("val",) * 2 + ("test",) * 2
_FRAMES, _SIDE = 96, 64
_Y, _X = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j].astype(np.float32)
_SHAFTS = ((0.62, 0.66, 0.70), (0.80, 0.80, 0.74))


def videos() -> Iterator[Video]:
    for number, split in enumerate(_SPLITS, start=1):
        rng = np.random.default_rng([64, number])
        phases = _phases(rng)
        tools = np.stack([phases >= 1, phases == 2], axis=1)
        scene = _tissue(rng)
        for present, colour, side in zip(tools.T, _SHAFTS, (np.pi, 0.0), strict=True):
            cover, shade = _instrument(rng, side)
            cover *= present[:, None, None, None]
            scene += cover * (shade * np.array(colour, np.float32) - scene)
        light = np.exp(-0.45 * (_X**2 + _Y**2))[..., None] * (1 + 0.08 * _wander(rng))[..., None]
        pixels = 255 * scene * light + 3 * rng.standard_normal(scene.shape, np.float32)
        inputs = pixels.clip(0, 255).astype(np.uint8)
        yield Video(f"demo{number:02d}", split, np.arange(_FRAMES), inputs, phases, tools.astype(np.uint8))


def _phases(rng: np.random.Generator) -> np.ndarray:
    """The three phases in order, twice over."""
    shares = rng.dirichlet([12, 9, 9] * 2)
    return np.searchsorted(shares.cumsum()[:-1], np.arange(_FRAMES) / _FRAMES) % 3


def _wander(rng: np.random.Generator) -> np.ndarray:
    """A smooth path of about unit size, [frames, 1, 1]."""
    angles = np.arange(_FRAMES)[:, None] * rng.uniform(0.05, 0.35, 3) + rng.uniform(0, 2 * np.pi, 3)
    return (0.8 * np.sin(angles).sum(axis=1)).astype(np.float32)[:, None, None]


def _tissue(rng: np.random.Generator) -> np.ndarray:
    x, y = _X + 0.5 * _wander(rng), _Y + 0.5 * _wander(rng)

    def waves(frequency: float) -> np.ndarray:
        drawn = rng.normal(0, (frequency, frequency, 10), (4, 3)).astype(np.float32)
        return np.sum([np.sin(a * x + b * y + shift) for a, b, shift in drawn], axis=0)[..., None] / 2

    flesh = (np.array([0.72, 0.30, 0.27]) + rng.normal(0, 0.02, 3)).astype(np.float32)
    fat = 1 / (1 + np.exp(4 - 3 * waves(2)))
    return (flesh + fat * (np.array([0.85, 0.65, 0.32], np.float32) - flesh)) * (
        1 + 0.13 * waves(2.5) + 0.06 * waves(9)
    )


def _instrument(rng: np.random.Generator, side: float) -> tuple[np.ndarray, np.ndarray]:
    """How much of each pixel a shaft covers, and its shading, as [frames, height, width, 1]."""
    x, y = _X - 0.22 * _wander(rng), _Y - 0.22 * _wander(rng)
    angle = side + 0.35 * _wander(rng)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    depth = 1 - np.hypot(np.minimum(along, 0), across) / (0.17 + 0.09 * np.maximum(along, 0))
    return (6 * depth).clip(0, 1)[..., None], (0.65 + 0.45 * np.sqrt(depth.clip(0, 1)))[..., None]
