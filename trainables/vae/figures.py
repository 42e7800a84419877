"""The figures of a finalist's assessment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from searchlab.video import tool_metrics
from searchlab.video.data import TrialData, Video

from .frames import sample_indices
from .kernels.upsample import unpack_blocks
from .mixture import Posterior
from .model import Network
from .transforms import load_frames

MAX_TSNE_FRAMES = 1500
_BLUE = "#0072b2"
_ORANGE = "#e69f00"
_GREY = "#777777"
_UNLABELLED = 2
_CLASS_STYLES = {1: ("Tool", _BLUE), 0: ("No tool", _ORANGE), _UNLABELLED: ("Unlabelled", _GREY)}
_CURVE_STYLES = {
    "direct": ("VAE, cosine", _BLUE),
    "mcmc": ("VAE + mixture", "#d55e00"),
    "future": ("VAE + future prediction", "#009e73"),
    "pca": ("Baseline: principal components, cosine", _GREY),
    "pca_mcmc": ("Baseline: principal components + mixture", "#bbbbbb"),
}


@dataclass(frozen=True)
class FigureWriter:
    output_directory: Path
    data: TrialData
    seed: int

    @torch.inference_mode()
    def plot_reconstructions(self, network: Network) -> None:
        pixels = load_frames(self.data.val, "pixels")
        indices = np.linspace(0, len(pixels) - 1, 10).astype(int)
        inputs = load_frames(self.data.val, network.config.view, network.device)[indices]
        means, _ = network.encode_frames(inputs)
        reconstructions = unpack_blocks(network.decode_latents(means))
        rows = [("Frame", pixels[indices]), ("Decoded", reconstructions[..., :3])]
        if network.config.view == "texture":
            rows += [("Contrast", inputs[..., 3:]), ("Decoded", reconstructions[..., 3:])]
        figure = Figure((11, 0.7 + 1.15 * len(rows)), layout="constrained")
        for axes, (label, images) in zip(figure.subplots(len(rows)), rows, strict=True):
            axes.imshow(np.hstack(list(images.cpu().numpy())))
            axes.set(xticks=[], yticks=[], ylabel=label)
        self._save_figure(figure, "reconstructions", "Evenly spaced validation frames")

    def plot_tsne(self, encoded_videos: Sequence[Video]) -> None:
        classes = np.concatenate([_get_frame_classes(video) for video in encoded_videos])
        indices = sample_indices(len(classes), MAX_TSNE_FRAMES, self.seed)
        encodings = np.concatenate([video.inputs for video in encoded_videos])[indices]
        points = np.zeros((len(indices), 2))
        if np.ptp(encodings, axis=0).any():  # t-SNE fails if all points are equal
            tsne = TSNE(perplexity=min(30, (len(indices) - 1) / 3), max_iter=500, random_state=self.seed % 2**32)
            points = tsne.fit_transform(encodings)
        figure = Figure((6.5, 6), layout="constrained")
        axes = figure.subplots()
        for class_index, (name, colour) in _CLASS_STYLES.items():
            mask = classes[indices] == class_index
            if mask.any():
                axes.scatter(*points[mask].T, s=14, color=colour, alpha=0.8, lw=0, label=f"{name} ({mask.sum():,})")
        axes.set(xticks=[], yticks=[])
        figure.legend(loc="outside lower center", ncols=3, frameon=False, markerscale=2)
        count = f"{len(indices):,} of {len(classes):,}" if len(indices) < len(classes) else f"all {len(indices):,}"
        self._save_figure(figure, "tsne", f"t-SNE of the encodings of {count} validation frames")

    def plot_precision_recall(self, rankings: Mapping[str, tool_metrics.Ranking], chance_ap: float) -> None:
        figure = Figure((6.5, 6), layout="constrained")
        axes = figure.subplots()
        for method, ranking in rankings.items():
            name, colour = _CURVE_STYLES[method]
            label = f"{name}: AP {ranking.ap:.1%}, AUROC {ranking.auroc:.1%}"
            axes.plot(tool_metrics.RECALL_LEVELS, ranking.precision, color=colour, label=label)
        axes.axhline(chance_ap, color="black", linestyle="--", linewidth=1, label=f"Chance: AP {chance_ap:.1%}")
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(None, 1.005))
        figure.legend(loc="outside lower center", frameon=False)
        self._save_figure(figure, "precision_recall", "Tool presence on the validation frames")

    def plot_posterior(self, posterior: Posterior, tool_is_second: bool) -> None:
        figure = Figure((11, 4.2), layout="constrained")
        mean_axes, scale_axes, weight_axes = figure.subplots(1, 3, width_ratios=(3, 3, 2))
        for component, weights in enumerate((1 - posterior.weights, posterior.weights)):
            is_tool = component == int(tool_is_second)
            name, colour = ("Tool component", _BLUE) if is_tool else ("Other component", _ORANGE)
            for axes, draws in ((mean_axes, posterior.means), (scale_axes, posterior.scales)):
                low, median, high = np.quantile(draws[:, component], (0.025, 0.5, 0.975), axis=0)
                axes.errorbar(range(len(median)), median, (median - low, high - median), fmt=".", color=colour)
                axes.locator_params("x", integer=True, min_n_ticks=1)
            weight_axes.hist(weights.ravel(), bins=40, color=colour, alpha=0.8, label=name)
        xlabel = "Axis" if posterior.means.shape[2] > 1 else "All axes"
        mean_axes.set(xlabel=xlabel, title="Mean, standardised (95% interval)")
        scale_axes.set(xlabel=xlabel, title="Scale, standardised (95% interval)", ylim=(0, None))
        weight_axes.set(xlabel="Weight", title="Draws of the weights", xlim=(0, 1), yticks=[])
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        status = "converged" if posterior.converged else "NOT CONVERGED, not served"
        diagnostics = f"R-hat {posterior.rhat:.3f}, ESS {posterior.ess:,.0f}, {posterior.divergences} divergences"
        self._save_figure(figure, "mixture", f"The mixture's posterior: {status} ({diagnostics})")

    def _save_figure(self, figure: Figure, name: str, title: str) -> None:
        suffix = " (synthetic data)" if self.data.description.synthetic else ""
        figure.suptitle(f"{title}\n{self.data.name}{suffix}", parse_math=False, fontsize=11)
        figure.savefig(self.output_directory / f"{name}.png", dpi=110)


def _get_frame_classes(video: Video) -> np.ndarray:
    return np.full(len(video), _UNLABELLED) if video.tools is None else tool_metrics.get_tool_presence([video])
