"""Perceptual signatures, which identify a video after a change of codec, size or frame rate, or after trimming.

A signature is one 4 x 4 brightness thumbnail per second. Two videos match if, at some time offset, their thumbnails
change in the same way and have the same mean. Either test alone would match different videos from one fixed camera, or
different videos with the same motion.
"""

import base64
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 4
MAX_SECONDS = 2**16
"""Later frames are not part of a signature."""
BASELINE_SECONDS = 31
"""The window of the moving average that changes are measured from."""
MIN_CHANGE = 1.5
"""In brightness levels. A smaller change is rounding noise."""
MIN_COMMON_THUMBNAILS = 8
SUFFICIENT_OVERLAP_SECONDS = 300
"""A shorter overlap must cover half of the shorter video."""
CHANCE_SIMILARITY_FACTOR = 3.3
"""Over N thumbnails, the similarity of two different Cholec80 videos stayed below 2.4 / sqrt(N)."""
SIMILARITY_THRESHOLD_RANGE = (0.3, 0.9)
MAX_MEAN_DIFFERENCE = 8
"""In brightness levels, for any cell."""
PROBE_COUNT = 64
NEIGHBOUR_COUNT = 8
SEARCH_TOLERANCE = 4
"""In 16 dimensions, an exact neighbour search would visit most points."""
CANDIDATE_COUNT = 5


def compute_thumbnail(image: Image.Image) -> np.ndarray:
    """Return the brightness of each cell of a grid over the whole image: uint8 [cells]."""
    thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX, reducing_gap=8)
    return np.asarray(thumbnail.convert("L")).ravel()


def encode_signature(thumbnails: np.ndarray, seconds: np.ndarray | None) -> str:
    """Return each second's mean thumbnail, or zeros if it has none. Without `seconds`, a row counts as one second."""
    slots = np.arange(len(thumbnails)) if seconds is None else np.floor(seconds - seconds[0] + 0.5).astype(np.int64)
    slots = slots[slots < MAX_SECONDS]
    sums = np.zeros((slots[-1] + 1, thumbnails.shape[1]))
    np.add.at(sums, slots, thumbnails[: len(slots)])
    means = sums / np.bincount(slots).clip(1)[:, None]
    return base64.b64encode(zlib.compress(means.round().astype(np.uint8).tobytes())).decode()


def find_copies[Key](
    signatures: Mapping[Key, str], should_compare: Callable[[Key, Key], bool]
) -> list[tuple[Key, Key]]:
    """Return the pairs that show the same recording, in the order of `signatures`. `should_compare` is symmetric."""
    decoded = {key: _Signature(text) for key, text in signatures.items()}
    keys = [key for key, video in decoded.items() if video.has_change.sum() >= MIN_COMMON_THUMBNAILS]
    if len(keys) < 2:
        return []
    videos = [decoded[key] for key in keys]
    pairs = _list_candidate_pairs(videos, lambda first, second: should_compare(keys[first], keys[second]))
    return [(keys[first], keys[second]) for first, second in pairs if _is_copy(videos[first], videos[second])]


class _Signature:
    def __init__(self, text: str) -> None:
        values = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
        self.thumbnails = values.reshape(-1, THUMBNAIL_SIDE**2).astype(np.float32)
        self.is_present = self.thumbnails.any(axis=1)
        self.patterns = self.thumbnails - self.thumbnails.mean(axis=1, keepdims=True)
        baselines = _sum_windows(self.patterns) / _sum_windows(self.is_present[:, None]).clip(1)
        changes = self.patterns - baselines
        norms = np.linalg.norm(changes, axis=1)
        self.has_change = self.is_present & (norms > MIN_CHANGE)
        self.directions = changes * (self.has_change / norms.clip(MIN_CHANGE))[:, None]
        """Unit vectors, so that no abrupt change dominates. They are zero where `has_change` is False."""

    def __len__(self) -> int:
        return len(self.thumbnails)

    def compute_self_similarity(self) -> float:
        """Return the mean cosine between consecutive directions."""
        directions = self.directions[self.has_change]
        return float((directions[1:] * directions[:-1]).sum(axis=1).mean())


def _sum_windows(values: np.ndarray) -> np.ndarray:
    radius = BASELINE_SECONDS // 2
    totals = np.pad(values, [(radius + 1, radius), (0, 0)]).cumsum(axis=0, dtype=np.float64)
    return totals[BASELINE_SECONDS:] - totals[:-BASELINE_SECONDS]


def _list_candidate_pairs(
    videos: Sequence[_Signature], should_compare: Callable[[int, int], bool]
) -> list[tuple[int, int]]:
    """Pair each video with those that own the nearest neighbours of its thumbnails, to avoid comparing all pairs."""
    from scipy.spatial import KDTree

    patterns = [video.patterns[video.has_change] for video in videos]
    points = [rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1) for rows in patterns]
    owners = np.repeat(np.arange(len(videos)), list(map(len, points)))
    tree = KDTree(np.concatenate(points))
    pairs = set()
    for index, rows in enumerate(points):
        _, neighbours = tree.query(rows[:: max(1, len(rows) // PROBE_COUNT)], NEIGHBOUR_COUNT, eps=SEARCH_TOLERANCE)
        votes = Counter(owners[neighbours].ravel().tolist())
        candidates = [other for other, _ in votes.most_common() if other != index and should_compare(index, other)]
        pairs |= {(min(index, other), max(index, other)) for other in candidates[:CANDIDATE_COUNT]}
    return sorted(pairs)


def _is_copy(first: _Signature, second: _Signature) -> bool:
    offsets = np.arange(1 - len(second), len(first))  # of `second`'s start in `first`
    overlaps = np.minimum(len(first), offsets + len(second)) - offsets.clip(0)
    counts = _compute_correlation(first.has_change[:, None], second.has_change[:, None]).round()
    similarities = _compute_correlation(first.directions, second.directions) / counts.clip(1)
    # A copy's thumbnails are at most half a step from the original's, so they are more alike than consecutive ones.
    self_similarity = min(first.compute_self_similarity(), second.compute_self_similarity())
    thresholds = np.maximum(CHANCE_SIMILARITY_FACTOR / np.sqrt(counts.clip(1)), self_similarity)
    is_match = similarities > thresholds.clip(*SIMILARITY_THRESHOLD_RANGE)
    is_match &= counts >= MIN_COMMON_THUMBNAILS
    is_match &= overlaps >= min(len(first) / 2, len(second) / 2, SUFFICIENT_OVERLAP_SECONDS)
    if not is_match.any():
        return False
    offset = offsets[np.argmax(is_match * similarities * np.sqrt(counts.clip(1)))]
    seconds = np.intersect1d(np.flatnonzero(first.is_present), np.flatnonzero(second.is_present) + offset)
    return _have_same_mean(first.thumbnails[seconds], second.thumbnails[seconds - offset])


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the sum of products over rows and columns, at every offset at which the arrays overlap."""
    offset_count = len(first) + len(second) - 1
    size = 1 << offset_count.bit_length()
    spectrum = np.fft.rfft(first, size, axis=0) * np.fft.rfft(second[::-1], size, axis=0)
    return np.fft.irfft(spectrum.sum(axis=1), size)[:offset_count]


def _have_same_mean(first: np.ndarray, second: np.ndarray) -> bool:
    """Ignore overall brightness and contrast, which a conversion between full and limited range changes."""
    rescaled = (second - second.mean()) * (first.std() / second.std()) + first.mean()
    return bool(np.abs((first - rescaled).mean(axis=0)).max() <= MAX_MEAN_DIFFERENCE)
