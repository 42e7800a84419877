"""`confirm` on one GPU, with the CPU in its place."""

import numpy as np
import pytest
from inline import run_inline, use_inline_executor
from recorded_graph import use_graphs

from searchlab.execution import resources, stream_executor
from searchlab.selection.retraining import retrain_candidates
from searchlab.store import Store
from searchlab.trainables.tecno import Tecno
from searchlab.video.data import Description, Video

SPACE = {"trainable": "tecno", "data": "d", "metric": "val/accuracy", "mode": "max", "epochs": 3, "trials": 1}
SPACE |= {"params": {"stages": 1, "layers": 2}}


@pytest.fixture(autouse=True)
def use_one_gpu(monkeypatch):
    rng = np.random.default_rng(0)
    videos = [
        Video(f"v{index}", split, np.arange(20), rng.random((20, 4), np.float32), np.arange(20) // 10)
        for index, split in enumerate(["train", "train", "val"])
    ]
    Store().publish_dataset("d", Description(("a", "b")), videos)
    use_graphs(monkeypatch)
    use_inline_executor(monkeypatch)
    for module in (resources, stream_executor):
        monkeypatch.setattr(module, "count_local_gpus", lambda: 1)


def retrain_sweep(name, messages):
    retraining = retrain_candidates(run_inline(SPACE, name), 3, 1, None, lambda sweep: None, messages.append)
    return [(trial.state, [epoch.metrics for epoch in trial.history]) for trial in retraining.sweep.trials]


@pytest.mark.parametrize("has_failure", [False, True])
def test_seeds_overlap_with_unchanged_results_and_resume_in_workers_after_a_failure(monkeypatch, has_failure):
    with monkeypatch.context() as patch:
        patch.setattr(stream_executor, "count_local_gpus", lambda: 2)
        expected = retrain_sweep("separate", [])
    queued_trials = set()
    stream_counts = []
    enqueue_epoch = Tecno.enqueue_epoch

    def record_streams(trial):
        enqueue_epoch(trial)
        queued_trials.difference_update([other for other in queued_trials if other._queued_epoch is None])
        queued_trials.add(trial)
        stream_counts.append(len({other.epoch_runner.model.stream for other in queued_trials}))
        if has_failure and stream_counts[-1] == 3:
            queued_trials.clear()
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(Tecno, "enqueue_epoch", record_streams)
    messages = []
    assert retrain_sweep("shared", messages) == expected
    assert max(stream_counts) == 3
    assert any("illegal memory access" in message for message in messages) == has_failure


@pytest.mark.parametrize("overrides", [{"folds": 2}, {"trial_timeout": "1h"}, {"resources": {"gpu": 0}}], ids=str)
def test_process_is_not_shared_where_workers_are_needed(overrides):
    assert not stream_executor.can_share_process(run_inline(SPACE | overrides), None)
