"""The assessment of a finalist: the mixture, future prediction, the PCA baseline and the figures."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy

from searchlab import cmdstan
from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.video import tool_metrics
from searchlab.video.data import TrialData, Video

from ..common.checks import check_minimums
from ..future.train import Future, check_sequence_length
from . import baseline, mixture, serve
from .frames import sample_indices
from .kernels.wide_linear import enable_tuned_kernels


@dataclass(frozen=True)
class Assessment:
    """The defaults are the paper's, except for `mixture`."""

    mixture: Literal["diagonal", "paper", "none"] = "diagonal"
    axes: Literal["fitted", "latent"] = "fitted"
    """The basis in which a diagonal mixture's covariances are diagonal."""
    tool_component: Literal["train_labels", "larger", "smaller"] = "train_labels"
    """How to select the mixture component that represents a tool."""
    chains: int = 4
    warmup: int = 2500
    draws: int = 2500
    mixture_frames: int = 5000
    """The maximum number of train frames to fit the mixture to."""
    future_epochs: int = 1000
    """0 disables future prediction."""
    future_length: int = 5

    def __post_init__(self) -> None:
        check_minimums(self, chains=2, warmup=20, draws=20, mixture_frames=32, future_epochs=0, future_length=1)

    def check(self, data: TrialData) -> None:
        """Raise UserError, before any training, if the assessment could not run on `data`."""
        has_val_labels = bool(tool_metrics.get_labelled_videos(data.val))
        skip_reason = self.get_mixture_skip_reason(data)
        if not skip_reason:
            try:
                cmdstan.find_cmdstan()
            except UserError as error:
                raise UserError(
                    f"This sweep ends by fitting a mixture with Stan. {error} "
                    "To skip ap_mcmc and tool probabilities, pass --set assess.mixture=none."
                ) from None
        elif has_val_labels and self.mixture != "none":
            raise UserError(f"{skip_reason} To skip ap_mcmc, set assess.mixture to none.")
        if has_val_labels and self.future_epochs:
            check_sequence_length(data, self.future_length)

    def get_mixture_skip_reason(self, data: TrialData) -> str | None:
        if self.mixture == "none":
            return "Its sweep set assess.mixture to none."
        if self.tool_component == "train_labels" and not tool_metrics.is_scorable(
            tool_metrics.get_tool_presence(data.train)
        ):
            return (
                f"The train split of {data.name!r} has no labelled frames of both classes, which are needed to "
                "identify the mixture's tool component. Label a train video, or set assess.tool_component to larger "
                "if most frames contain a tool and to smaller if not."
            )
        return None


def assess_finalist(checkpoint: Path, settings: Assessment, context: Context, artifacts: Path) -> dict[str, float]:
    """Fit each method to the train split and save it in `checkpoint`, so that the export can score any split."""
    from .figures import FigureWriter

    data = context.data
    assert data
    for name in serve.ASSESSMENT_FILES:
        (checkpoint / name).unlink(missing_ok=True)
    model = serve.Model(checkpoint, context.device)
    enable_tuned_kernels(model.network)  # for the same encodings as in the trial's validation
    encoded_train = [replace(video, inputs=model.encode(video.inputs)) for video in data.train]
    encoded_val = [replace(video, inputs=model.encode(video.inputs)) for video in data.val]
    figures = FigureWriter(artifacts, data, context.seed)
    figures.plot_reconstructions(model.network)
    figures.plot_tsne(encoded_val)

    metrics = {}
    skip_reason = settings.get_mixture_skip_reason(data)
    if skip_reason:
        (checkpoint / serve.NO_DETECTOR_FILE).write_text(skip_reason)
    else:
        posterior, tool_is_second = _fit_detector(
            checkpoint / serve.DETECTOR_FILE, encoded_train, settings, context.seed
        )
        if not posterior.converged:
            (checkpoint / serve.NO_DETECTOR_FILE).write_text(_describe_convergence_failure(posterior))
        figures.plot_posterior(posterior, tool_is_second)
        metrics = {f"mixture/{name}": getattr(posterior, name) for name in ("converged", "rhat", "ess", "divergences")}

    if tool_metrics.get_labelled_videos(data.val):
        pca = baseline.fit_pca(data.train, model.network.config, context.seed)
        _save_arrays(pca, checkpoint / serve.PCA_FILE)
        if not skip_reason:
            projected_train = baseline.project_videos(pca, model.network.config.view, data.train)
            _fit_detector(checkpoint / serve.PCA_DETECTOR_FILE, projected_train, settings, context.seed)
        if settings.future_epochs:
            input_shape = (model.network.config.latent,)
            encoded_data = replace(data, input_shape=input_shape, train=encoded_train, val=encoded_val)
            _train_future(checkpoint, settings, replace(context, data=encoded_data))
        rankings = serve.Model(checkpoint, context.device).compute_rankings(data.val, encoded_val)
        has_tool = tool_metrics.get_tool_presence(data.val)
        figures.plot_precision_recall(rankings, chance_ap=float(has_tool.mean()))
        del rankings["direct"]  # already reported by the trial
        metrics |= {f"val/{name}": value for name, value in tool_metrics.compute_scores(rankings, has_tool).items()}
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def _fit_detector(
    path: Path, encoded_videos: Sequence[Video], settings: Assessment, seed: int
) -> tuple[mixture.Posterior, bool]:
    """Return the posterior, and whether its second component is the tool. If it converged, save its detector."""
    assert settings.mixture != "none"
    encodings = np.concatenate([video.inputs for video in encoded_videos])
    sample = encodings[sample_indices(len(encodings), settings.mixture_frames, seed)]
    posterior = mixture.fit_mixture(
        sample,
        settings.mixture,
        settings.axes,
        chains=settings.chains,
        warmup=settings.warmup,
        draws=settings.draws,
        seed=seed,
    )
    detector = posterior.build_detector()
    if settings.tool_component == "train_labels":
        tool_is_second = detector.rank_frames(encoded_videos).auroc >= 0.5
    else:
        second_is_larger = bool(np.median(detector.compute_log_odds(sample)) > 0)
        tool_is_second = second_is_larger == (settings.tool_component == "larger")
    if posterior.converged:
        _save_arrays(asdict(detector if tool_is_second else detector.swap_components()), path)
    return posterior, tool_is_second


def _describe_convergence_failure(posterior: mixture.Posterior) -> str:
    return (
        f"Its mixture did not converge: R-hat {posterior.rhat:.3f} (maximum {mixture.MAX_RHAT}), effective sample "
        f"size {posterior.ess:.0f} (minimum {mixture.MIN_ESS}), {posterior.divergences} divergences (maximum 0). "
        "Promote another finalist, or sweep with higher assess.warmup and assess.draws."
    )


def _train_future(checkpoint: Path, settings: Assessment, context: Context) -> None:
    """Export the last epoch, unless the loss diverges. Selecting an epoch by validation AP would bias that score."""
    future = Future(Future.Config(length=settings.future_length), context)
    for _ in range(settings.future_epochs):
        if not future.train_epoch().isfinite():
            return
    future.export(checkpoint)


def _save_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
