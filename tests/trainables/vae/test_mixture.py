from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from searchlab import cmdstan
from searchlab.trainables.vae import mixture


def fit_posterior(encodings, form="diagonal", axes="latent", draws=600):
    return mixture.fit_mixture(encodings, form, axes, chains=4, warmup=200, draws=draws, seed=0)


def assert_recovered(posterior, means, scales, weights):
    """Assert that each true value is within 4 posterior standard deviations of the mean, and that those are small."""
    std = 1 / posterior.axes.diagonal()[: len(posterior.centre)]
    mean_draws = posterior.means * std + posterior.centre
    scale_draws = posterior.scales * std
    weight_draws = posterior.weights
    is_swapped = mean_draws[:, 0, 0].mean() > mean_draws[:, 1, 0].mean()
    if is_swapped:
        mean_draws = mean_draws[:, ::-1]
        scale_draws = scale_draws[:, ::-1]
        weight_draws = 1 - weight_draws
    for draws, expected in [(mean_draws, means), (scale_draws, scales), (weight_draws, weights)]:
        assert (abs(draws.mean(0) - expected) < 4 * draws.std(0)).all()
        assert (draws.std(0) < 0.15).all()


MEANS = np.array([[-1, 5, 0], [1.5, 3, 0]])
SCALES = np.array([[0.5, 1, 0.01], [1, 0.7, 0.03]])


@pytest.fixture(scope="module")
def encodings():
    rng = np.random.default_rng(0)
    component = (rng.random(600) < 0.7).astype(int)
    return rng.normal(MEANS[component], SCALES[component])


@pytest.fixture(scope="module")
def posterior(encodings):
    return fit_posterior(encodings)


def test_known_parameters_are_recovered(posterior):
    assert posterior.converged
    assert_recovered(posterior, MEANS, SCALES, 0.7)


def test_known_parameters_of_paper_form_are_recovered():
    rng = np.random.default_rng(0)
    means = np.array([[-1.0], [2.0]])
    scales = np.array([[0.5], [0.9]])
    weights = np.array([0.2, 0.5, 0.8])
    component = (rng.random((300, 3)) < weights).astype(int)
    posterior = fit_posterior(rng.normal(means[component, 0], scales[component, 0]), "paper")
    assert posterior.converged
    assert_recovered(posterior, means, scales, weights)


def test_chains_converge_despite_label_switching(encodings, monkeypatch):
    def build_swapped_inputs(*args, original=mixture.build_stan_inputs):
        data, initial_values = original(*args)
        for values in initial_values[::2]:
            values.update(mu=values["mu"][::-1], sigma=values["sigma"][::-1], theta=1 - values["theta"])
        return data, initial_values

    monkeypatch.setattr(mixture, "build_stan_inputs", build_swapped_inputs)
    posterior = fit_posterior(encodings)
    assert posterior.converged
    assert_recovered(posterior, MEANS, SCALES, 0.7)


@pytest.mark.parametrize("form", ["diagonal", "paper"])
def test_stan_log_density_matches_scipy(encodings, form):
    points = mixture.standardise_encodings(encodings, form, "latent")[2]
    data, initial_values = mixture.build_stan_inputs(points, 3, seed=0)
    differences = []
    for values, scale in zip(initial_values, (1, 0.8, 0.5), strict=True):
        mu = values["mu"]
        sigma = values["sigma"]
        theta = values["theta"] * scale
        first, second = (stats.norm.logpdf(points, mu[k], sigma[k]).sum(2).T for k in (0, 1))
        expected = np.logaddexp(np.log1p(-theta) + first, np.log(theta) + second).sum()
        priors = stats.norm.logpdf(mu, 0, 2), stats.lognorm.logpdf(sigma, 1), stats.beta.logpdf(theta, 2, 2)
        result = cmdstan.load_stan_model(mixture.STAN_FILE).log_prob(
            values | {"theta": theta}, data, jacobian=False, sig_figs=15
        )
        differences.append(result["lp__"][0] - expected - sum(prior.sum() for prior in priors))
    assert np.ptp(differences) < 1e-6


@pytest.mark.parametrize(("dimensions", "groups"), [(3, 1), (1, 3)])
def test_probability_is_averaged_over_draws_and_densities_multiply(dimensions, groups):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(9, 2, dimensions))
    scales = rng.uniform(0.5, 2, (9, 2, dimensions))
    weights = rng.uniform(0.1, 0.9, (9, groups))
    z = rng.normal(size=(200, 3))
    detector = mixture.Posterior(np.full(1, 2.0), np.eye(3) / 3, means, scales, weights, 1, 999, 0).build_detector()
    densities = stats.norm.pdf(z[:, None, None], means, scales).prod(3)
    joint = densities * np.stack([(1 - weights).prod(1), weights.prod(1)], axis=1)
    expected = (joint[..., 1] / joint.sum(2)).mean(1)
    np.testing.assert_allclose(expit(detector.compute_log_odds(2 + 3 * z)), expected)
    np.testing.assert_allclose(expit(detector.swap_components().compute_log_odds(2 + 3 * z)), 1 - expected, atol=1e-12)


def test_log_odds_order_frames_with_saturated_probabilities(posterior):
    log_odds = posterior.build_detector().compute_log_odds(np.array([[1.5, 3, distance] for distance in (1, 2, 3)]))
    assert np.isfinite(log_odds).all()
    assert 100 < abs(log_odds[0]) < abs(log_odds[1]) < abs(log_odds[2])


@pytest.mark.parametrize("diagnostics", [{"rhat": 1.02}, {"rhat": np.nan}, {"ess": 399}, {"divergences": 1}])
def test_convergence_requires_every_diagnostic(posterior, diagnostics):
    assert not replace(posterior, **diagnostics).converged


def test_fitted_axes_separate_components_with_correlated_dimensions():
    rng = np.random.default_rng(0)
    wide = rng.random(500) < 0.3
    factors = rng.normal(size=(500, 4)) * np.where(wide[:, None], [4, 1.5, 1.5, 1.5], [4, 0.4, 0.4, 0.4])
    encodings = (factors @ rng.normal(size=(4, 8))).astype(np.float32)
    fitted, latent = (fit_posterior(encodings, axes=axes, draws=300).build_detector() for axes in ("fitted", "latent"))
    aurocs = [
        abs(roc_auc_score(wide, detector.compute_log_odds(encodings)) - 0.5) + 0.5 for detector in (fitted, latent)
    ]
    assert aurocs[0] > 0.95 > 0.8 > aurocs[1]
    assert fitted.axes.shape == (8, 4)  # axes with only rounding error are dropped


@pytest.mark.parametrize("distinct_count", [40, 0])
def test_fit_is_finite_with_repeated_frames_and_constant_dimensions(encodings, distinct_count):
    degenerate = np.c_[np.r_[encodings[:distinct_count, :2], np.zeros((20, 2))], np.ones(distinct_count + 20)]
    assert np.isfinite(
        fit_posterior(degenerate, axes="fitted", draws=50).build_detector().compute_log_odds(degenerate)
    ).all()


def test_fitted_axes_separate_atypical_frames_instead_of_one_video():
    rng = np.random.default_rng(0)
    is_atypical = rng.random(1200) < 0.15
    in_first_video = np.arange(1200) < 500
    scenes = rng.normal(size=(1200, 8)) * np.where(is_atypical[:, None], 2.5, 1)
    dead_units = 0.1 * rng.normal(size=(1200, 24)) * np.where(in_first_video[:, None], 0.05, 1)
    encodings = np.c_[scenes, dead_units] @ stats.ortho_group.rvs(32, random_state=0)
    log_odds = fit_posterior(encodings, axes="fitted", draws=100).build_detector().compute_log_odds(encodings)
    assert abs(roc_auc_score(is_atypical, log_odds) - 0.5) > 0.4
