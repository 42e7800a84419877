"""Suspending a sweep and batching its epochs, through the real driver loop with the in-process executor."""

import signal

import inline
import pytest
import toy

from searchlab import Failure, open_sweep, run_sweep
from searchlab.execution import dispatcher, trial_runner


@pytest.mark.parametrize(("signal_number", "expected"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, Failure)])
def test_a_signal_makes_running_trials_save_and_starts_no_other(monkeypatch, signal_number, expected):
    inline.use_inline_executor(monkeypatch)
    sent_signals = []

    def send_signal_once(sweep):
        if len(sweep.trials) == 2 and not sent_signals:
            sent_signals.append(signal_number)
            signal.raise_signal(signal_number)

    space = toy.make_space(epochs=100, asha=False)
    with pytest.raises(expected):
        run_sweep(space, progress=send_signal_once)
    sweep = open_sweep()
    assert sweep.state == "interrupted"
    assert [(trial.state, trial.resume.epoch) for trial in sweep.trials] == [
        ("running", sweep.trials[number].epochs) for number in (0, 1)
    ]


@pytest.mark.parametrize(("trainable", "expected_epochs"), [("NoCheckpoints", [2, 4, 8, 9]), ("Toy", [1, 2])])
def test_batches_on_a_large_cluster_end_at_each_rung_and_each_save(monkeypatch, trainable, expected_epochs):
    monkeypatch.setattr(dispatcher, "UNSCALED_WORKER_COUNT", 1e-12)
    monkeypatch.setattr(trial_runner, "REPORT_INTERVAL_SECONDS", 1e-9)
    monkeypatch.setattr(trial_runner, "FIRST_SAVE_INTERVAL_SECONDS", 0)
    results = []
    handle_result = dispatcher.TaskDispatcher.handle_result
    monkeypatch.setattr(
        dispatcher.TaskDispatcher,
        "handle_result",
        lambda self, number, result: results.append(result) or handle_result(self, number, result),
    )
    inline.run_inline(
        toy.make_space(trainable=f"{toy.__file__}:{trainable}", trials=1, asha={"grace": 2, "reduction": 2})
    )
    assert [result.epochs[-1].number for result in results][: len(expected_epochs)] == expected_epochs
