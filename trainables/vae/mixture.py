"""A Bayesian mixture of two Gaussians over the encodings, sampled with Stan's NUTS. The fit uses no labels."""

import math
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F

from searchlab import cmdstan
from searchlab.video import tool_metrics
from searchlab.video.data import Video

if TYPE_CHECKING:
    from sklearn.mixture import GaussianMixture

Form = Literal["diagonal", "paper"]
Axes = Literal["fitted", "latent"]
STAN_FILE = Path(__file__).with_name("mixture.stan")
# These two thresholds follow Vehtari et al. (2021), whose rank-normalised diagnostics Stan computes.
MAX_RHAT = 1.01
MIN_ESS = 400
MIN_SIGMA = 0.01
MAX_DETECTOR_DRAWS = 1000
MAX_AXES = 12
COVARIANCE_RIDGE = 0.3


@dataclass(frozen=True)
class Detector:
    """Each draw's log-odds of a tool is linear in (z, z^2), where z = (encoding - centre) @ axes.

    The field names are the keys of the exported safetensors file.
    """

    centre: np.ndarray
    axes: np.ndarray
    slopes: np.ndarray  # [draws, 2 * axes]
    intercepts: np.ndarray  # [draws]

    def compute_log_odds(self, encodings: np.ndarray) -> np.ndarray:
        """Return the log-odds of the mean probability over draws. It still orders frames whose probability is 1.0."""
        z = (encodings - self.centre) @ self.axes
        slopes = torch.tensor(self.slopes).T
        intercepts = torch.tensor(self.intercepts)
        log_odds = []
        for powers in torch.from_numpy(np.hstack([z, z * z])).split(128):
            logits = torch.addmm(intercepts, powers, slopes)
            log_probabilities = F.logsigmoid(logits)
            log_odds.append(log_probabilities.logsumexp(1) - (log_probabilities - logits).logsumexp(1))
        return torch.cat(log_odds).numpy()

    def rank_frames(self, encoded_videos: Sequence[Video]) -> tool_metrics.Ranking:
        log_odds = self.compute_log_odds(tool_metrics.get_labelled_inputs(encoded_videos))
        return tool_metrics.rank_by_score(log_odds, tool_metrics.get_tool_presence(encoded_videos))

    def swap_components(self) -> "Detector":
        return replace(self, slopes=-self.slopes, intercepts=-self.intercepts)


@dataclass(frozen=True)
class Posterior:
    """Draws in standardised coordinates. In the paper's form, axes share a mean and a scale but each has a weight."""

    centre: np.ndarray
    axes: np.ndarray
    means: np.ndarray  # [draws, 2, dimensions]
    scales: np.ndarray  # [draws, 2, dimensions]
    weights: np.ndarray  # [draws, groups], of the second component
    rhat: float  # the maximum over all parameters and the log density
    ess: float  # the minimum over the same
    divergences: int

    @property
    def converged(self) -> bool:
        return self.rhat <= MAX_RHAT and self.ess >= MIN_ESS and not self.divergences

    def build_detector(self) -> Detector:
        """Return the detector of the second component. Densities multiply across dimensions."""
        stride = math.ceil(len(self.means) / MAX_DETECTOR_DRAWS)
        means = self.means[::stride]
        scales = self.scales[::stride]
        weights = self.weights[::stride]
        log_density_terms = (means / scales**2, -0.5 / scales**2, -0.5 * (means / scales) ** 2 - np.log(scales))
        group_count = weights.shape[1]
        linear, quadratic, constant = (np.tile(term[:, 1] - term[:, 0], group_count) for term in log_density_terms)
        intercepts = constant.sum(1) + np.log(weights / (1 - weights)).sum(1)
        return Detector(self.centre, self.axes, np.hstack([linear, quadratic]), intercepts)


def fit_mixture(
    encodings: np.ndarray,
    form: Form,
    axes: Axes,
    *,
    chains: int,
    warmup: int,
    draws: int,
    seed: int,
    stan_file: Path = STAN_FILE,
) -> Posterior:
    import cmdstanpy

    seed %= 2**31
    centre, basis, points = standardise_encodings(encodings, form, axes)
    data, initial_values = build_stan_inputs(points, chains, seed)
    with tempfile.TemporaryDirectory() as output_directory, cmdstanpy.disable_logging():
        fit = cmdstan.load_stan_model(stan_file).sample(
            data,
            chains=chains,
            parallel_chains=min(chains, torch.get_num_threads()),
            iter_warmup=warmup,
            iter_sampling=draws,
            inits=initial_values,
            seed=seed,
            output_dir=output_directory,
            show_progress=False,
        )
        summary = fit.summary().filter(regex="^(lp__|means|scales|weights)", axis=0)
        return Posterior(
            centre,
            basis,
            means=fit.stan_variable("means"),
            scales=fit.stan_variable("scales"),
            weights=fit.stan_variable("weights"),
            # A stuck chain gives NaN, which must fail the convergence check. NumPy propagates it, and pandas skips it.
            rhat=float(summary["R_hat"].to_numpy().max()),
            ess=float(summary[["ESS_bulk", "ESS_tail"]].to_numpy().min()),
            divergences=int(fit.method_variables()["divergent__"].sum()),
        )


def standardise_encodings(encodings: np.ndarray, form: Form, axes: Axes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centre, the basis, and the points in the Stan program's shape: [groups, frames, dimensions]."""
    encodings = encodings.astype(np.float64)
    reduced_axis = None if form == "paper" else 0
    centre = np.atleast_1d(encodings.mean(reduced_axis))
    std = np.atleast_1d(encodings.std(reduced_axis))
    if form == "diagonal" and axes == "fitted" and std.any():
        basis = _fit_axes(encodings - centre)
    else:
        basis = np.eye(encodings.shape[1]) / np.where(std > 0, std, 1)
    z = (encodings - centre) @ basis
    points = z.T[..., None] if form == "paper" else z[None]
    return centre, basis, points


def build_stan_inputs(points: np.ndarray, chains: int, seed: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return Stan's data and each chain's initial values, which are random perturbations of the best of 10 EM fits.

    On real encodings the posterior has many poor local modes, and a chain stays in the mode where it starts.
    """
    group_count, frame_count, dimension_count = points.shape
    pooled = points.reshape(-1, dimension_count)
    em_fit = _fit_em(pooled, covariance_type="diag", reg_covar=2 * MIN_SIGMA**2, n_init=10, random_state=seed)
    weights = em_fit.predict_proba(pooled)[:, 1].reshape(group_count, frame_count).mean(1).clip(0.01, 0.99)
    means = em_fit.means_
    scales = np.sqrt(em_fit.covariances_)
    rng = np.random.default_rng(seed)
    initial_values = [
        {
            "mu": means + 0.2 * scales * rng.uniform(-1, 1, means.shape),
            "sigma": scales * rng.uniform(0.8, 1.25, scales.shape),
            "theta": weights,
        }
        for _ in range(chains)
    ]
    sizes = {"G": group_count, "N": frame_count, "D": dimension_count}
    return sizes | {"z": points, "min_sigma": MIN_SIGMA, "pivot_mu": means, "pivot_sigma": scales}, initial_values


def _fit_axes(centred: np.ndarray) -> np.ndarray:
    """Return a basis that diagonalises both components' covariances. Any two covariance matrices have one.

    A VAE's latent dimensions are strongly correlated, so in their basis a diagonal mixture counts the dominant factor
    many times and splits the frames by it. An unconstrained component instead fits a single video, which has low
    variance along the minor principal axes. So those axes are dropped, and the ridge bounds each variance from below.
    """
    from scipy.linalg import eigh

    variances, principal_axes = eigh(centred.T @ centred / len(centred))
    kept = np.flatnonzero(variances > 1e-8 * variances[-1])[-MAX_AXES:]  # smaller variances are rounding error
    whitening = principal_axes[:, kept] / np.sqrt(variances[kept])
    em_fit = _fit_em(
        centred @ whitening,
        covariance_type="full",
        reg_covar=COVARIANCE_RIDGE,
        # A deterministic initialisation: a narrow component for typical frames, and a wide one for the others.
        weights_init=[0.8, 0.2],
        means_init=np.zeros((2, len(kept))),
        precisions_init=np.multiply.outer([1, 0.4], np.eye(len(kept))),
    )
    axes = whitening @ eigh(em_fit.covariances_[0], em_fit.covariances_.sum(0))[1]
    return axes / (centred @ axes).std(0)


def _fit_em(points: np.ndarray, **options: Any) -> "GaussianMixture":
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianMixture(2, init_params="k-means++", **options).fit(points)
