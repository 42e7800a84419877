"""The GPU code path, run on the CPU: padding, graphs and their cache, streams and the eager fallback."""

import gc
import hashlib
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from recorded_graph import RecordedGraph, use_graphs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.gpu_workload import create_graphed_trial
from searchlab.execution.cross_validation import CrossValidation
from searchlab.store import Store
from searchlab.trainable import Context
from searchlab.trainables.common import graphs
from searchlab.trainables.sahc import Sahc, feature_cache, graph_cache
from searchlab.trainables.sahc.buckets import compute_padded_length
from searchlab.trainables.sahc.config import Config
from searchlab.trainables.sahc.kernels import matmul
from searchlab.trainables.sahc.kernels.dropout import sample_masks
from searchlab.trainables.sahc.loss import build_targets, compute_loss
from searchlab.trainables.sahc.model import Network
from searchlab.trainables.tecno import Tecno
from searchlab.video.data import Description, TrialData, Video

FEATURE_COUNT = 8
CLASS_COUNT = 4
SMALL_CONFIG = Config(kernel_size=5, scales=2, halve_lr_every=1)
TINY_CONFIG = Tecno.Config(stages=1, layers=2)
RECIPE = {
    "standardize": True,
    "stretch": 1.5,
    "feature_dropout": 0.3,
    "feature_shift": 0.3,
    "ema_decay": 0.5,
    "weight_decay": 0.1,
}
DEVICE_METRICS = {"train/graphs": 1, "train/kernels": 0}
RECIPE_CONFIGS = [replace(SMALL_CONFIG, **RECIPE), Tecno.Config(layers=3, smoother_window=0.5, **RECIPE)]

configs = st.builds(
    Config,
    kernel_size=st.integers(1, 11),
    fusion=st.sampled_from(["avg", "max", "conv"]),
    scales=st.integers(0, 3),
    lookahead=st.booleans(),
    smoothing=st.sampled_from(["probability", "log"]),
)


@pytest.fixture(autouse=True, scope="module")
def use_gpu_operators():
    """As on a GPU, rows are aligned but no product goes to oneDNN."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matmul, "HAS_ONEDNN", True)
        patch.setattr(matmul, "_supports_onednn", lambda tensor: False)
        patch.setattr(matmul, "has_bfloat16", lambda: False)
        yield


def create_videos(*lengths):
    rng = np.random.default_rng(lengths)
    result = []
    for length in lengths:
        inputs = rng.normal(size=(length, FEATURE_COUNT)).astype(np.float32)
        result.append(Video("video", "train", np.arange(length), inputs, rng.integers(CLASS_COUNT, size=length)))
    return result


DATA = TrialData(
    "random",
    "",
    Description(classes=list("abcd")),
    (FEATURE_COUNT,),
    create_videos(30, 24, 26, 20),
    create_videos(32, 40),
)


@pytest.fixture(autouse=True)
def empty_graph_cache(monkeypatch):
    monkeypatch.setattr(graph_cache, "_models", {})


def create_bucketed_trial(config=SMALL_CONFIG, data=DATA, seed=0):
    trainable = Sahc if isinstance(config, Config) else Tecno
    return create_graphed_trial(trainable, config, Context(data, seed=seed))


def train_trial(trial, epochs=2):
    """Return each epoch's metrics, and the final weights and optimiser state as bytes."""
    history = [trial.step() for _ in range(epochs)]
    state = [*graphs.list_state(trial.network, trial.optimizer), *trial.served_network.parameters()]
    return history, hashlib.sha256(b"".join(tensor.detach().numpy().tobytes() for tensor in state)).hexdigest()


def get_update_counts(trial):
    return [int(count) for name, count in trial.optimizer.state.items() if name.endswith(".steps")]


@given(configs, st.lists(st.integers(1, 12_000), min_size=1, max_size=200))
def test_bucket_count_and_fill_ratio_are_bounded(config, lengths):
    padded = np.array([compute_padded_length(length, config) for length in lengths])
    assert (0.7 * padded <= np.add(lengths, 1)).all() and (lengths <= padded).all()
    assert config.offline or len(set(padded)) <= 3 + config.scales + 2 * np.log2(max(lengths) / min(lengths))


@settings(max_examples=12)
@given(configs, st.integers(1, 300))
@example(Config(), 330)
def test_padding_preserves_loss_gradients_and_unused_weights(config, length):
    padded = compute_padded_length(length, config)
    torch.manual_seed(0)
    network = Network(config, FEATURE_COUNT, CLASS_COUNT, 200).double()
    features = torch.randn(padded, FEATURE_COUNT).double()
    phases = torch.randint(CLASS_COUNT, (length,)).numpy()
    masks = sample_masks(padded, config, np.random.default_rng(0))
    results = []
    for rows in (length, padded):
        levels = zip(masks, config.get_level_lengths(rows), strict=True)
        level_masks = [mask[:, : matmul.align_rows(level_length)] for mask, level_length in levels]
        targets = build_targets(phases, CLASS_COUNT, config, rows)
        loss = compute_loss(network(features[:rows], level_masks), targets, config)
        gradients = torch.autograd.grad(loss, list(network.parameters()), allow_unused=True)
        results.append([loss, *gradients, network.predict_probabilities(features[:rows])[:length]])
    torch.testing.assert_close(*results, atol=1e-11, rtol=1e-9)


@pytest.mark.parametrize("lookahead", [False, True])
def test_bucketed_epochs_match_unpadded_epochs(lookahead):
    config = replace(SMALL_CONFIG, dropout=0, lookahead=lookahead)
    padded = create_bucketed_trial(config)
    unpadded = Sahc(config, Context(DATA))
    assert len(padded.epoch_runner.model.graphs.steps) == (6 if lookahead else 5)
    for _ in range(2):
        assert padded.step() == pytest.approx(unpadded.step() | DEVICE_METRICS, rel=1e-4)
    assert get_update_counts(padded) == get_update_counts(unpadded)
    assert set(get_update_counts(padded)) == {4, 8}


@pytest.mark.parametrize("config", [*RECIPE_CONFIGS, replace(RECIPE_CONFIGS[0], lookahead=True)])
def test_bucketed_augmented_epochs_match_unpadded_epochs(config, monkeypatch):
    padded = create_bucketed_trial(replace(config, dropout=0))
    unpadded = type(padded)(padded.config, Context(DATA))
    for trial in (padded, unpadded):  # the two runners draw from the epoch's generator in different orders
        sample = trial.epoch_runner.sampler.sample_example
        monkeypatch.setattr(
            trial.epoch_runner.sampler,
            "sample_example",
            lambda index, _, sample=sample: sample(index, np.random.default_rng(index)),
        )
    for _ in range(2):
        assert padded.step() == pytest.approx(unpadded.step() | DEVICE_METRICS, rel=1e-4)


@pytest.mark.parametrize("config", RECIPE_CONFIGS, ids=["sahc", "tecno"])
def test_trial_with_seen_shapes_captures_nothing_and_matches_a_new_worker(config, monkeypatch, tmp_path):
    eager = create_bucketed_trial(config)
    first_metrics = eager.step()
    eager.save(tmp_path)
    expected = train_trial(eager, epochs=1)
    del eager

    captured_steps = use_graphs(monkeypatch, RecordedGraph)
    scalars = {"lr": 1e30, "halve_lr_every": 5, "weight_decay": 0, "dropout": 0.3, "beta": 0.2, "lambda_": 3}
    scalars |= {"balance_classes": not config.balance_classes, "standardize": False, "stretch": 1.7}
    scalars |= {"feature_dropout": 0, "feature_shift": 0, "ema_decay": 0, "smoother_window": 0.1}
    assert scalars.keys() == graph_cache.RUNTIME_FIELDS
    diverging = replace(config, **{name: value for name, value in scalars.items() if hasattr(config, name)})
    assert np.isnan(create_bucketed_trial(diverging, seed=1).step()["val/accuracy"])
    assert captured_steps
    captured_steps.clear()
    assert create_bucketed_trial(config).step() == first_metrics
    resumed = create_bucketed_trial(config)
    resumed.load(tmp_path)
    assert train_trial(resumed, epochs=1) == expected
    assert not captured_steps


def test_cache_is_keyed_by_architecture_and_evicts_the_least_recently_used(monkeypatch):
    captured_steps = use_graphs(monkeypatch)
    data = replace(DATA, train=DATA.train[:1], val=DATA.val[:1])

    def is_cached(**fields):
        captured_steps.clear()
        create_bucketed_trial(Config(scales=0, **fields), data)
        return not captured_steps

    assert [is_cached(), is_cached(kernel_size=3, fusion="conv"), is_cached(smoothing="log")] == [False, True, False]
    two_models_bytes = sum(model.estimate_bytes() for model in graph_cache._models.values())
    monkeypatch.setattr(graph_cache, "CPU_CACHE_BYTES", two_models_bytes)
    assert [is_cached(), is_cached(heads=2), is_cached(), is_cached(smoothing="log")] == [True, False, True, False]


def test_new_buckets_join_a_model_whose_last_trial_diverged():
    create_bucketed_trial(replace(TINY_CONFIG, lr=1e30)).step()
    assert create_bucketed_trial(replace(TINY_CONFIG, stretch=3)).step()["train/graphs"] == 1
    assert len(graph_cache._models) == 1


@pytest.mark.parametrize("stream_count", [1, 3])
def test_folds_are_queued_together_and_match_separate_runs(stream_count, monkeypatch):
    contexts = [Context(DATA, fold=fold) for fold in range(3)]
    use_graphs(monkeypatch, RecordedGraph)
    expected = [train_trial(Tecno(TINY_CONFIG, context))[0] for context in contexts]
    streams = [graph_cache.SharedStream(torch.device("cpu")) for _ in range(stream_count)]
    monkeypatch.setattr(graph_cache, "_list_streams", lambda device: streams)
    folds = CrossValidation(lambda context: Tecno(TINY_CONFIG, context), contexts, ["train/loss"])
    assert {member.epoch_runner.model.stream for member in folds.members} == set(streams)
    epochs_at_first_wait = []
    folds.members[0].epoch_runner.synchronize = lambda: epochs_at_first_wait.append(folds.members[-1].epoch)
    for epoch in range(2):
        metrics = folds.step()
        assert [metrics[f"fold_{fold}/train/loss"] for fold in range(3)] == [h[epoch]["train/loss"] for h in expected]
    assert epochs_at_first_wait == [1, 2]


def test_dropout_is_determined_by_seed_and_epoch():
    def train_epochs(seed):
        trial = create_bucketed_trial(replace(TINY_CONFIG, lr=1e-30), replace(DATA, train=DATA.train[:1]))
        trial.seed = seed
        return [trial.train_epoch().item() for _ in range(2)]

    assert train_epochs(1) == train_epochs(1)
    assert len({*train_epochs(1), *train_epochs(2)}) == 4


def create_frozen_capture(select_input):
    """Return a capture function whose replay uses the capture-time value of one input."""

    def capture_step(step):
        tensor = select_input(*step.args)
        frozen = tensor.clone()

        def replay_step():
            current = tensor.clone()
            tensor.copy_(frozen)
            step()
            tensor.add_(current - frozen)

        return replay_step

    return capture_step


FAULTY_CAPTURES = {
    "empty in validation": lambda step: step if step.args[1].targets else lambda: None,
    "frozen features": create_frozen_capture(lambda step, buffers: buffers.features),
    "frozen labels": create_frozen_capture(lambda step, buffers: buffers.targets.label_weights),
    "frozen dropout": create_frozen_capture(lambda step, buffers: step.dropout),
    "frozen seed": create_frozen_capture(lambda step, buffers: step.seed),
    "frozen learning rate": create_frozen_capture(lambda step, buffers: step.optimizer.lr),
    "frozen weight decay": create_frozen_capture(lambda step, buffers: step.weight_decay),
}


@pytest.mark.parametrize("fault", FAULTY_CAPTURES)
def test_faulty_capture_warns_and_falls_back_to_eager_steps(fault, monkeypatch):
    (expected_metrics,), expected_state = train_trial(create_bucketed_trial(TINY_CONFIG), epochs=1)
    use_graphs(monkeypatch, FAULTY_CAPTURES[fault])
    with pytest.warns(UserWarning, match="without CUDA graphs.*different results"):
        trial = create_bucketed_trial(TINY_CONFIG)
    assert train_trial(trial, epochs=1) == ([expected_metrics | {"train/graphs": 0}], expected_state)


class DeviceOnlyMode(TorchDispatchMode):
    """Fails on any host tensor. Meta tensors hold no values, so reading one back raises too."""

    calls = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        no_meta_kernel = op is torch.ops.aten._fused_adam_.tensor_lr
        result = None if no_meta_kernel else op(*args, **(kwargs or {}))
        self.calls += 1
        assert all(leaf.is_meta for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)), op
        return result


@pytest.mark.parametrize(
    "config", [{"fusion": "max", "smoothing": "log"}, {"fusion": "conv", "lookahead": True}], ids=str
)
def test_an_epoch_never_reads_from_the_device_or_copies_to_it(config, monkeypatch):
    generator = torch.Generator()
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "_capture_and_verify", lambda stream, step, inputs, state: step)
        patch.setattr(torch, "Generator", lambda device: generator)
        trial = Sahc(
            Config(scales=1, **config),
            Context(replace(DATA, train=create_videos(1, 200), val=create_videos(3)), "meta"),
        )
    with DeviceOnlyMode() as mode:
        trial.enqueue_epoch()
    assert mode.calls > 500


def test_feature_cache_hits_for_a_stored_video_and_misses_for_a_modified_one(tmp_path):
    train, val = create_videos(30, 20)
    stored = Store(tmp_path).publish_dataset(
        "random", DATA.description, [train, replace(val, name="other", split="val")]
    )

    def upload_val_video(transform):
        data = stored.for_trials()
        video = replace(data.val[0], inputs=transform(data.val[0].inputs))
        rows = feature_cache.upload_features(replace(data, val=[video]), torch.device("cpu"))[video]
        np.testing.assert_array_equal(rows, video.inputs)
        return rows

    assert upload_val_video(lambda rows: rows) is upload_val_video(lambda rows: rows)
    upload_val_video(lambda rows: np.concatenate([rows[:1], 2 * rows[1:]]))
    for row_slice in (slice(10), slice(10, 20), slice(10), slice(0, 20, 2)):
        upload_val_video(lambda rows, row_slice=row_slice: rows[row_slice])
    assert len(feature_cache._cache) == 2


def test_folds_share_one_copy_of_the_features_and_trials_share_their_statistics(tmp_path):
    videos = [replace(video, name=f"v{index}") for index, video in enumerate(create_videos(10, 12, 14))]
    stored = Store(tmp_path).publish_dataset("random", DATA.description, [*videos[:2], replace(videos[2], split="val")])
    folds = [stored.build_trial_data(*stored.split_fold(fold, 2)) for fold in (0, 1, 0)]
    uploads = [feature_cache.upload_features(data, torch.device("meta")) for data in folds]
    assert len({id(rows) for upload in uploads for rows in upload.values()}) == 3
    first, second, repeated = (feature_cache.get_standardization(data, torch.device("cpu")) for data in folds)
    assert first is repeated and not torch.equal(first.mean, second.mean)


def test_evicted_model_is_freed_without_garbage_collection(monkeypatch):
    monkeypatch.setattr(graph_cache, "CPU_CACHE_BYTES", 0)
    gc.disable()
    try:
        network = weakref.ref(create_bucketed_trial(TINY_CONFIG).epoch_runner.model.network)
        assert network() is None
    finally:
        gc.enable()


def test_tf32_is_enabled_only_in_training():
    trial = create_bucketed_trial(TINY_CONFIG)
    seen = set()
    before = torch.backends.cuda.matmul.fp32_precision
    trial.epoch_runner.model.network.heads[0].register_forward_hook(
        lambda *_: seen.add((torch.is_grad_enabled(), torch.backends.cuda.matmul.fp32_precision))
    )
    trial.step()
    assert seen == {(True, "tf32"), (False, before)}
