from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.future_step import PlainFuture
from searchlab.errors import UserError
from searchlab.trainable import Context
from searchlab.trainables.future import Future
from searchlab.trainables.future.loss import compute_loss
from searchlab.trainables.future.model import Network
from searchlab.trainables.future.sequences import find_sequence_starts
from searchlab.video.data import Description, TrialData, Video

CONFIG = Future.Config(length=3, state=16, gaussians=2)


def create_video(seed, row_count=150):
    """Return points on a circle. The direction of rotation depends on whether a tool is present."""
    tool = np.arange(row_count) // 25 % 2
    angle = np.cumsum(tool - 0.5) + seed
    inputs = np.c_[np.sin(angle), np.cos(angle), np.ones(row_count)].astype(np.float32)
    return Video(f"v{seed}", "train", np.arange(row_count) * 25, inputs, tools=tool[:, None].astype(np.uint8))


DATA = TrialData("circles", "", Description(), (3,), [create_video(0), create_video(1)], [create_video(2)])


def create_blank_video(frames):
    return Video("v", "train", np.array(frames), np.zeros((len(frames), 1), np.float32))


@given(st.lists(st.lists(st.integers(4, 12), min_size=1, max_size=3), min_size=1, max_size=3), st.integers(1, 15))
def test_sequences_cross_no_video_boundary_or_gap(videos, length):
    segment_ids = []
    frames = []
    for index, segment_lengths in enumerate(videos):
        gap_counts = np.repeat(np.arange(len(segment_lengths)), segment_lengths)
        segment_ids.extend(10 * index + gap_counts)
        frames.append(25 * (np.arange(len(gap_counts)) + gap_counts))
    expected = [
        row for row in range(len(segment_ids) - length + 1) if segment_ids[row] == segment_ids[row + length - 1]
    ]
    assert find_sequence_starts([create_blank_video(rows) for rows in frames], length).tolist() == expected


def test_sampling_jitter_is_not_a_gap_and_single_row_video_is_skipped():
    assert find_sequence_starts([create_blank_video([7]), create_blank_video([0, 30, 59, 89, 119])], 5).tolist() == [1]


@pytest.mark.parametrize(("has_onednn", "is_tuned"), [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize(("gaussians", "batch_size"), [(3, 5), (1, 1)])
def test_loss_and_gradients_match_torch_distributions(gaussians, batch_size, has_onednn, is_tuned, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: has_onednn)
    torch.manual_seed(0)
    network = Network(replace(CONFIG, gaussians=gaussians), 4)
    network.density.is_tuned = is_tuned
    sequences = 1 + 2 * torch.randn(6, batch_size, 4)
    network.fit_normalisation(sequences.flatten(0, 1))
    network.density.bias.data[4 * gaussians] = -9  # below MIN_LOG_SCALE
    plain = PlainFuture(network)
    loss = compute_loss(network, sequences)
    expected = plain.compute_loss(sequences)
    torch.testing.assert_close(loss, expected)
    (3 * (loss + expected)).backward()
    for name, weight in plain.named_parameters():
        assert (network.get_parameter(name).grad - weight.grad).norm() < 1e-4 * weight.grad.norm(), name


def test_weight_updates_match_plain_network():
    torch.manual_seed(0)
    future = Future(CONFIG, Context(DATA))
    plain = PlainFuture(future.network)
    optimizer = torch.optim.Adam(plain.parameters(), CONFIG.lr)
    for batch in torch.randn(5, 6, 20, 3):
        future.train_batch(batch)
        optimizer.zero_grad()
        plain.compute_loss(batch).backward()
        optimizer.step()
    torch.testing.assert_close(dict(future.network.named_parameters()), plain.state_dict(), atol=1e-4, rtol=0)


def test_trial_learns_without_labels_resumes_exactly_and_exports(tmp_path):
    future = Future(CONFIG, Context(DATA, seed=1))
    history = [future.step() for _ in range(8)]
    assert history[-1]["val/nll"] < history[0]["val/nll"] - 0.5
    future.save(tmp_path)
    unlabelled_data = replace(DATA, train=[replace(video, tools=None) for video in DATA.train])
    resumed = Future(CONFIG, Context(unlabelled_data, seed=1))
    resumed.load(tmp_path)
    metrics = future.step()
    assert resumed.step() == metrics
    future.export(tmp_path)
    model = Future.Model(tmp_path)
    scores = model.score(DATA.val)
    expected = {name: metrics[f"val/{name}"] for name in scores}
    assert scores == pytest.approx(expected, rel=1e-5)  # the public kernel rounds differently
    model.network.density.is_tuned = future.network.density.is_tuned
    assert model.score(DATA.val) == expected
    assert "ap_future" in scores
    inputs = DATA.val[0].inputs
    for row_count in (1, 40):
        np.testing.assert_allclose(model.encode(inputs[:row_count]), model.encode(inputs)[:row_count], atol=1e-5)
    with pytest.raises(UserError, match="no tool probability"):
        model.predict(inputs)


def test_unlabelled_validation_reports_only_nll():
    data = replace(DATA, val=[replace(DATA.val[0], tools=None)])
    assert set(Future(CONFIG, Context(data)).step()) == {"train/loss", "val/nll"}


def test_invalid_data_error_names_cause():
    with pytest.raises(UserError, match=r"holds pixels.*--from"):
        Future.check_data(replace(DATA, input_shape=(64, 64, 3)))
    with pytest.raises(UserError, match="one class"):
        Future.check_data(replace(DATA, val=[create_video(0, row_count=20)]))
    with pytest.raises(UserError, match=r"too few frames.*needs 200 consecutive"):
        Future(Future.Config(length=100), Context(DATA))
