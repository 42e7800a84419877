"""The recipe, the smoother and unlabelled rows, which SAHC and TeCNO share."""

import copy
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from inline import run_inline

from searchlab import promote
from searchlab.metrics.segments import compute_edit_score, find_segments
from searchlab.store import Store
from searchlab.trainable import Context
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.ensemble import SmoothedEnsemble
from searchlab.trainables.sahc.examples import list_lengths, sample_rows
from searchlab.trainables.sahc.loss import build_targets, compute_loss
from searchlab.trainables.sahc.smoother import MIN_PROBABILITY, fit_smoother, smooth_probabilities
from searchlab.trainables.tecno import Tecno
from searchlab.video.data import UNLABELLED
from searchlab.video.demo import features as demo

RECIPE = {
    "standardize": True,
    "stretch": 2.0,
    "feature_dropout": 0.3,
    "feature_shift": 0.3,
    "ema_decay": 0.8,
    "weight_decay": 0.1,
    "smoother_window": 0.015,
}
RECIPE_OVERRIDES = {f"params.{name}": value for name, value in RECIPE.items()}
TRAINABLES = pytest.mark.parametrize("trainable", [Sahc, Tecno])


def export_trial(trial, directory):
    directory.mkdir(exist_ok=True)
    trial.export(directory)
    return trial.Model(directory)


def transform_videos(videos, **transforms):
    return [replace(v, **{name: apply(getattr(v, name)) for name, apply in transforms.items()}) for v in videos]


@TRAINABLES
def test_a_resumed_trial_exports_the_same_bytes_whatever_it_validates_on(trainable, small_data, tmp_path):
    config = trainable.Config(**RECIPE)
    uninterrupted = trainable(config, Context(small_data))
    uninterrupted.step()
    uninterrupted.save(tmp_path)
    other_val = transform_videos(small_data.val[:1], inputs=lambda rows: 3 * rows + 1, phases=np.flip)
    resumed = trainable(config, Context(replace(small_data, val=other_val)))
    resumed.load(tmp_path)
    exports = []
    for name, trial in {"uninterrupted": uninterrupted, "resumed": resumed}.items():
        trial.step()
        export_trial(trial, tmp_path / name)
        exports.append({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()})
    assert exports[0] == exports[1]


@TRAINABLES
def test_the_export_reproduces_validation_and_streams(trainable, small_data, tmp_path):
    trial = trainable(trainable.Config(lr=3e-3, **RECIPE), Context(small_data))
    metrics = [trial.step() for _ in range(3)][-1]
    model = export_trial(trial, tmp_path)
    assert all(metrics[f"val/{name}"] == value for name, value in model.score(small_data.val).items())
    inputs = small_data.val[0].inputs
    expected = model.predict(inputs)
    stream = model.stream()
    np.testing.assert_allclose([stream.push(frame) for frame in inputs], expected, atol=1e-4, rtol=0)
    model.smoother = None
    edit_scores = [
        compute_edit_score(small_data.val[0].phases, rows.argmax(1)) for rows in (model.predict(inputs), expected)
    ]
    assert edit_scores[1] > 2 * edit_scores[0]


def test_the_ensemble_smooths_the_mean_of_differently_seeded_folds(small_data, tmp_path):
    config = Sahc.Config(scales=0, **RECIPE)
    trials = [Sahc(config, Context(small_data, fold=fold, fold_count=2)) for fold in range(2)]
    members = [export_trial(trial, tmp_path / str(fold)) for fold, trial in enumerate(trials)]
    inputs = small_data.val[0].inputs[:100]
    outputs = [member.network.predict_probabilities(torch.tensor(inputs)).numpy() for member in members]
    assert not np.allclose(*outputs, atol=1e-2)
    ensemble = Sahc.Model.create_ensemble(members)
    expected = smooth_probabilities(np.mean(outputs, axis=0), members[0].smoother)
    np.testing.assert_allclose(ensemble.predict(inputs), expected, atol=1e-5)
    stream = ensemble.stream()
    np.testing.assert_allclose([stream.push(frame) for frame in inputs], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["sahc", "tecno"])
def test_the_shipped_space_cross_validates_and_promotes_a_causal_ensemble(name):
    videos = demo.generate_videos({"train": 2, "val": 1})
    columns = dict.fromkeys(["frames", "inputs", "phases"], lambda rows: rows[::8])
    Store().publish_dataset("small", demo.DESCRIPTION, transform_videos(videos, **columns))
    sweep = run_inline(name, overrides={"data": "small", "trials": 1, "epochs": 1, "start": [], **RECIPE_OVERRIDES})
    assert isinstance(sweep.load_best(), SmoothedEnsemble)
    manifest = promote(model=name).manifest
    outcomes = {check.name: check.outcome for check in manifest.checks}
    assert (manifest.method, manifest.folds) == ("ensemble", 3)
    assert [outcomes[check] for check in ("score", "causality", "streaming")] == ["passed"] * 3


def test_the_served_weights_are_the_bias_corrected_average(small_data):
    trial = Sahc(Sahc.Config(scales=0, ema_decay=0.5), Context(small_data))
    history = []
    for _ in range(3):
        trial.train_epoch()
        history.append(copy.deepcopy(trial.network.state_dict()))
    expected = {name: (history[0][name] + 2 * history[1][name] + 4 * history[2][name]) / 7 for name in history[0]}
    torch.testing.assert_close(dict(trial.served_network.state_dict()), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("factor", [0.01, 1000])
def test_standardised_training_is_independent_of_the_features_units(factor, small_data, tmp_path):
    def convert_units(rows):
        return factor * (rows + np.linspace(-5, 5, rows.shape[1], dtype=np.float32))

    def train_and_predict(transform):
        data = replace(small_data, train=transform_videos(small_data.train[:1], inputs=transform))
        trial = Sahc(Sahc.Config(scales=0, standardize=True, feature_dropout=0.3, feature_shift=0.3), Context(data))
        trial.train_epoch()
        return export_trial(trial, tmp_path).predict(transform(data.val[0].inputs))

    np.testing.assert_allclose(train_and_predict(convert_units), train_and_predict(np.array), atol=2e-3)


def test_constant_features_are_standardised_to_finite_values(small_data):
    data = replace(small_data, train=transform_videos(small_data.train[:1], inputs=np.ones_like))
    assert np.isfinite(list(Sahc(Sahc.Config(scales=0, standardize=True), Context(data)).step().values())).all()


def test_feature_dropout_drops_a_feature_for_a_whole_video(small_data):
    sampler = Sahc(Sahc.Config(feature_dropout=0.25), Context(small_data)).epoch_runner.sampler
    ratios = sampler.sample_example(0, np.random.default_rng(0)).features / small_data.train[0].tensor()
    is_kept = ratios[0] != 0
    assert 0.6 < is_kept.float().mean() < 0.9
    torch.testing.assert_close(ratios, (is_kept / 0.75).expand_as(ratios))


def test_feature_shift_adds_one_difference_of_training_rows_to_a_whole_video(small_data):
    data = replace(
        small_data,
        train=transform_videos(small_data.train[:1], inputs=lambda rows: rows[:20], phases=lambda rows: rows[:20]),
    )
    sampler = Sahc(Sahc.Config(feature_shift=0.5), Context(data)).epoch_runner.sampler
    rows = data.train[0].tensor()
    shifts = sampler.sample_example(0, np.random.default_rng(0)).features - rows
    assert shifts.any()
    torch.testing.assert_close(shifts, shifts[0].expand_as(shifts))
    assert (0.5 * (rows[:, None] - rows) - shifts[0]).norm(dim=2).min() < 1e-5


@settings(max_examples=50)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=7), st.floats(1.01, 4), st.integers(0, 1000))
def test_stretching_keeps_the_order_and_bounds_each_duration(durations, stretch, seed):
    phases = np.repeat(np.arange(len(durations)), durations)
    rows = sample_rows(phases, stretch, np.random.default_rng(seed))
    assert len(rows) in list_lengths(len(phases), stretch)
    assert rows[0] >= 0 and (np.diff(rows) >= 0).all()
    new_durations = np.bincount(phases[rows], minlength=len(durations))
    limit = 1.1 * stretch  # the length is rounded
    assert (np.array(durations) / limit - 2 <= new_durations).all()
    assert (new_durations <= np.array(durations) * limit + 2).all()


def test_stretching_gives_each_phase_its_own_rate():
    phases = np.repeat(np.arange(7), 100)
    starts, ends, _ = find_segments(phases[sample_rows(phases, 2, np.random.default_rng(0))])
    assert max(ends - starts) > 2 * min(ends - starts)


@pytest.mark.parametrize("config", [Sahc.Config(kernel_size=3, scales=2), Tecno.Config(lambda_=1.0)], ids=type)
def test_unlabelled_rows_count_for_nothing_in_the_loss(config):
    """Whole segments of unlabelled rows, at both ends of a video, leave the loss of the labelled rows."""
    phases = np.random.default_rng(0).integers(4, size=27)
    padded = np.pad(phases, 9, constant_values=UNLABELLED)
    levels = [torch.randn(length, 4).double() for length in config.get_level_lengths(len(padded))]
    labelled = [level[len(level) // 5 : -len(level) // 5] for level in levels]
    torch.testing.assert_close(
        compute_loss(torch.cat(levels), build_targets(padded, 4, config), config),
        compute_loss(torch.cat(labelled), build_targets(phases, 4, config), config),
    )


def test_a_segment_takes_the_majority_of_its_labelled_frames():
    targets = build_targets(np.array([UNLABELLED, 1, UNLABELLED]), 3, Sahc.Config(kernel_size=3))
    assert targets.label_weights.tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0], [0, 1, 0]]
    assert not targets.smoothing_weights.any()


@TRAINABLES
def test_a_video_with_no_labelled_row_trains_and_validates(trainable, small_data):
    unlabelled = transform_videos(small_data.train[:1], phases=lambda phases: np.full_like(phases, UNLABELLED))
    data = replace(small_data, train=[*unlabelled, small_data.train[1]], val=[*unlabelled, small_data.val[0]])
    assert np.isfinite(list(trainable(trainable.Config(**RECIPE), Context(data)).step().values())).all()


def test_unlabelled_rows_count_for_nothing_in_the_smoother():
    phases = np.repeat([1, 0, 2], [5, 9, 3])
    with_gaps = [np.insert(phases, [0, 3, 5, 5, 17], UNLABELLED), np.full(4, UNLABELLED)]
    assert fit_smoother(with_gaps, 3, 0.5, False) == fit_smoother([phases], 3, 0.5, False)


def test_the_filter_matches_the_sum_over_all_paths():
    smoother = fit_smoother([np.array([0, 0, 0, 1, 0, 2, 2, 1]), np.array([1, 2])], 3, 0.9, False)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    likelihoods = ((probabilities + MIN_PROBABILITY) * smoother.class_weights) ** smoother.exponent
    transitions = np.array(smoother.transitions)
    for length, actual in enumerate(smooth_probabilities(probabilities, smoother), start=1):
        expected = np.zeros(3)
        for path in map(np.array, itertools.product(range(3), repeat=length)):
            prior = smoother.initial[path[0]] * transitions[path[:-1], path[1:]].prod()
            expected[path[-1]] += prior * likelihoods[np.arange(length), path].prod()
        np.testing.assert_allclose(actual, expected / expected.sum(), rtol=1e-5)


@pytest.mark.parametrize("duration", [100, 1000])
def test_the_smoother_removes_flicker_and_follows_an_unseen_order(duration):
    smoother = fit_smoother([np.repeat([0, 1, 2], duration)] * 3, 4, RECIPE["smoother_window"], False)
    truth = np.repeat([2, 3, 1, 0], duration)  # class 3 is in no training video
    observed = truth.copy()
    observed[::10] = (observed[::10] + 1) % 4
    predicted = smooth_probabilities(np.eye(4)[observed] * 0.96 + 0.01, smoother).argmax(1)
    is_correct = (predicted == truth).reshape(4, duration)
    assert is_correct[:, duration // 5 :].all()
