"""The PCA baseline: `config.latent` principal components replace the VAE's encodings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from searchlab.video import tool_metrics
from searchlab.video.data import Video

from .config import Config, View
from .frames import sample_indices
from .transforms import VIEW_SHAPES, load_frames

MAX_FRAMES = 2000


def fit_pca(videos: Sequence[Video], config: Config, seed: int) -> dict[str, np.ndarray]:
    """Return a matrix each for "pixels" and `config.view`. Row 0 is the mean, and the others are the principal axes."""
    from sklearn.decomposition import PCA

    indices = sample_indices(sum(map(len, videos)), MAX_FRAMES, seed)
    estimator = PCA(min(config.latent, len(indices)), svd_solver="randomized", random_state=seed % 2**32, copy=False)
    pca: dict[str, np.ndarray] = {}
    for view in {"pixels", config.view}:
        estimator.fit(load_frames(videos, view)[indices].flatten(1).numpy())
        pca[view] = np.vstack([estimator.mean_, estimator.components_])
    return pca


def project_videos(pca: Mapping[str, np.ndarray], view: View, videos: Sequence[Video]) -> list[Video]:
    """Return the videos with principal components as inputs."""
    mean = pca[view][0]
    axes = pca[view][1:]
    projected_videos = []
    for video in videos:
        batches = [(frames.flatten(1).numpy() - mean) @ axes.T for frames in load_frames([video], view)]
        projected_videos.append(replace(video, inputs=np.concatenate(batches)))
    return projected_videos


def rank_by_pca(pca: Mapping[str, np.ndarray], videos: Sequence[Video]) -> tool_metrics.Ranking:
    """Return the cosine ranking with the highest AP among the views in `pca`, so a view never weakens the baseline."""
    has_tool = tool_metrics.get_tool_presence(videos)
    projections = (project_videos(pca, view, videos) for view in VIEW_SHAPES if view in pca)
    rankings = (
        tool_metrics.rank_by_cosine(tool_metrics.get_labelled_inputs(projected), has_tool) for projected in projections
    )
    return max(rankings, key=lambda ranking: ranking.ap)
