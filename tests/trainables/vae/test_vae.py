import copy
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.trainables.vae import Vae
from searchlab.trainables.vae.kernels.wide_linear import enable_tuned_kernels
from searchlab.video.demo import frames as demo
from searchlab.video.tool_metrics import get_tool_presence

CONFIG = Vae.Config(latent=4, channels=4, wide=32, narrow=16, lambda_=0.1, batch_size=16)
ASSESSMENT = Vae.Assessment(warmup=200, draws=1000, future_epochs=2)


def map_labels(data, split, transform):
    return replace(data, **{split: [replace(video, tools=transform(video.tools)) for video in getattr(data, split)]})


def remove_labels(data):
    return map_labels(map_labels(data, "train", lambda _: None), "val", lambda _: None)


def invert_labels(tools):
    return ~tools.any(axis=1, keepdims=True)


def score_with_tuned_kernels(model, videos):
    """Return scores that equal the trial's exactly. The public kernels round differently."""
    tuned_model = copy.deepcopy(model)
    enable_tuned_kernels(tuned_model.network)
    return tuned_model.score(videos)


@pytest.fixture(scope="module")
def trained(frames, tmp_path_factory):
    vae = Vae(CONFIG, Context(frames))
    directory = tmp_path_factory.mktemp("export")
    history = [vae.step() for _ in range(6)]
    vae.export(directory)
    return SimpleNamespace(history=history, directory=directory)


@pytest.fixture(scope="module")
def assess_export(trained, tmp_path_factory):
    def assess_copy(data, **settings):
        directory = tmp_path_factory.mktemp("finalist")
        artifacts = tmp_path_factory.mktemp("artifacts")
        shutil.copytree(trained.directory, directory, dirs_exist_ok=True)
        settings = replace(ASSESSMENT, **settings)
        settings.check(data)
        metrics = Vae.assess(directory, settings, Context(data), artifacts)
        return metrics, Vae.Model(directory), {path.stem for path in artifacts.glob("*.png")}

    return assess_copy


@pytest.fixture(scope="module")
def assessed(assess_export, frames):
    return assess_export(frames)


def test_trial_learns_and_export_reproduces_validation_scores(trained, frames):
    history = trained.history
    assert history[-1]["val/reconstruction_error"] < 0.8 * history[0]["val/reconstruction_error"]
    assert history[-1]["val/ap_chance"] == get_tool_presence(frames.val).mean()
    model = Vae.Model(trained.directory)
    scores = model.score(frames.val)
    assert set(scores) == {"ap_direct", "ap_chance", "auroc_direct", "share_direct", "reconstruction_error"}
    expected = {name: history[-1][f"val/{name}"] for name in scores}
    assert scores == pytest.approx(expected, rel=1e-3)
    assert score_with_tuned_kernels(model, frames.val) == expected


def test_training_is_independent_of_labels(trained, frames):
    metrics = Vae(CONFIG, Context(remove_labels(frames))).step()
    assert metrics == {name: trained.history[0][name] for name in ("train/loss", "val/reconstruction_error")}


def test_resumed_trial_is_identical(trained, frames, tmp_path):
    first = Vae(CONFIG, Context(frames))
    second = Vae(CONFIG, Context(frames))
    first.step()
    first.save(tmp_path)
    second.load(tmp_path)
    assert second.step() == trained.history[1]


def test_encoding_depends_only_on_its_frame(trained, frames):
    model = Vae.Model(trained.directory)
    inputs = frames.val[0].inputs
    np.testing.assert_array_equal(model.encode(inputs), model.encode(inputs))
    np.testing.assert_allclose(model.encode(inputs[70:71]), model.encode(inputs)[70:71], atol=1e-5)
    with pytest.raises(UserError, match="uint8 frames"):
        model.encode(inputs / 255)
    with pytest.raises(UserError, match=r"no tool probability.*finalists"):
        model.predict(inputs)


def test_assessment_produces_figures_and_scores_that_export_reproduces(assessed, frames):
    metrics, model, figures = assessed
    assert figures == {"reconstructions", "tsne", "precision_recall", "mixture"}
    assert metrics["mixture/converged"] == 1
    assert {"mixture/rhat", "mixture/ess", "mixture/divergences"} < set(metrics)
    scores = score_with_tuned_kernels(model, frames.val)
    for name in ("ap_mcmc", "ap_future", "ap_pca", "ap_pca_mcmc", "auroc_mcmc", "share_future"):
        assert scores[name] == metrics[f"val/{name}"]
    probabilities = model.predict(frames.val[0].inputs)
    assert probabilities.shape == (96, 1)
    assert average_precision_score(get_tool_presence(frames.val), probabilities) == pytest.approx(
        scores["ap_mcmc"], abs=0.05
    )
    assert scores["ap_mcmc"] > scores["ap_chance"] + 0.1


@pytest.mark.parametrize("split", ["train", "val"])
def test_only_train_labels_select_tool_component(assess_export, assessed, frames, split):
    metrics, model, _ = assess_export(map_labels(frames, split, invert_labels), future_epochs=0)
    original = assessed[1].predict(frames.val[0].inputs)
    np.testing.assert_allclose(
        model.predict(frames.val[0].inputs), original if split == "val" else 1 - original, atol=1e-6
    )
    for name in ("val/auroc_mcmc", "val/auroc_pca_mcmc"):
        assert metrics[name] == pytest.approx(1 - assessed[0][name])


@pytest.mark.parametrize("component", ["larger", "smaller"])
def test_explicit_tool_component_needs_no_labels(assess_export, frames, component):
    model = assess_export(remove_labels(frames), tool_component=component)[1]
    tool_fraction = np.mean([model.predict(video.inputs) > 0.5 for video in frames.train])
    assert (tool_fraction >= 0.5) == (component == "larger")


def test_unconverged_mixture_is_reported_and_not_scored_or_served(assess_export, frames):
    metrics, model, _ = assess_export(frames, warmup=20, draws=20, future_epochs=0)
    assert metrics["mixture/converged"] == 0
    assert "val/ap_mcmc" not in metrics
    with pytest.raises(UserError, match="did not converge: R-hat"):
        model.predict(frames.val[0].inputs)
    assert model.encode(frames.val[0].inputs).shape == (96, 4)


def test_unlabelled_assessment_produces_figures_without_cmdstan(assess_export, frames, no_cmdstan):
    metrics, model, figures = assess_export(remove_labels(frames))
    assert (metrics, figures) == ({}, {"reconstructions", "tsne"})
    with pytest.raises(UserError, match="no labelled frames"):
        model.predict(frames.val[0].inputs)


def test_assessment_requirements_are_checked_before_training(frames, no_cmdstan):
    with pytest.raises(UserError, match="searchlab install-cmdstan"):
        ASSESSMENT.check(frames)
    with pytest.raises(UserError, match="tool_component"):
        ASSESSMENT.check(map_labels(frames, "train", lambda _: None))
    with pytest.raises(UserError, match="too few frames"):
        replace(ASSESSMENT, mixture="none", future_length=50).check(frames)


def test_invalid_data_error_names_cause(frames):
    short_video = replace(frames.val[0], frames=np.arange(5))
    data_by_cause = {
        "needs a dataset": None,
        "holds features": replace(frames, input_shape=(2048,)),
        "holds frames of 224x224": replace(frames, input_shape=(224, 224, 3)),
        "train split .* too few frames: 5": replace(frames, train=[short_video]),
        "val split .* too few frames: 0": replace(frames, val=[]),
        "one class: 96 of its 96": map_labels(frames, "val", np.ones_like),
        "one class: 0 of its 96": map_labels(frames, "val", np.zeros_like),
        "one tool frame": map_labels(frames, "val", lambda _: np.eye(96, 1)),
    }
    for cause, data in data_by_cause.items():
        with pytest.raises(UserError, match=cause):
            Vae.check_data(data)


def test_demo_has_three_splits_and_both_classes_in_every_video():
    videos = list(demo.generate_videos())
    assert demo.DESCRIPTION.synthetic
    assert {video.split for video in videos} == {"train", "val", "test"}
    assert all(0.3 < get_tool_presence([video]).mean() < 0.9 for video in videos)
