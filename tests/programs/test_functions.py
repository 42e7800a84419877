from pathlib import Path

import pytest
from inline import run_inline
from scripts import list_losses, read_kept_files, sweep_script, write_script

import searchlab
from searchlab import UserError, check_space

REPORTS = {
    "return": ("return 3", [3]),
    "return a dict": ("return {'loss': 3, 'note': 'text'}", [3]),
    "yield": ("yield 3; yield {'loss': 2}", [3, 2]),
    "yield on some epochs": ("yield {'train': 1}; yield {'loss': 2}; yield {'train': 1}", [None, 2, None]),
    "log and return": ("log_metrics({'loss': 3}); log_metrics({'loss': 2}); return 2", [3, 2]),
    "log and yield": ("for v in (3, 3, 2): log_metrics({'loss': v}); yield v", [3, 3, 2]),
    "log each batch": (
        "for v in (3, 2): [log_metrics({'train': b}) for b in range(5)]; log_metrics({'loss': v})",
        [3, 2],
    ),
    "log with epoch": (
        "for e in range(4): log_metrics({'epoch': e} | ({'loss': e} if e % 2 else {}))",
        [None, 1, None, 3],
    ),
    "log in a thread": (
        "import threading; t = threading.Thread(target=log_metrics, args=[{'loss': 3}]); t.start(); t.join()",
        [3],
    ),
    "exit": ("log_metrics({'loss': 3}); sys.exit(0)", [3]),
}


@pytest.mark.parametrize(("body", "expected"), REPORTS.values(), ids=REPORTS)
def test_each_score_counts_once(body, expected):
    (trial,) = sweep_script(body).trials
    assert (trial.state, trial.error, list_losses(trial)) == ("completed", None, expected)


def test_metrics_of_several_calls_join_their_own_epoch():
    body = """
    for epoch in (1, 2):
        log_metrics({"before": epoch})
        log_metrics({"loss": -epoch})
        log_metrics({"after": epoch})
    """
    (trial,) = sweep_script(body).trials
    assert [epoch.metrics for epoch in trial.history] == [{"before": n, "loss": -n, "after": n} for n in (1, 2)]


def test_signature_is_the_config_and_receives_epochs_and_seed():
    code = "def train(lr=0.5, widths: tuple[int, ...] = (1,), epochs=99, seed=99, **rest):\n"
    Path("net.py").write_text(code + "    return {'loss': lr, 'epochs': epochs, 'seed': seed, 'width': widths[0]}")
    space = {"trainable": "net.py:train", "metric": "loss", "mode": "min", "epochs": 3, "seed": 5, "trials": 1}
    sweep = run_inline(space | {"params": {"lr": {"low": 0, "high": 1}, "widths": [7]}})
    assert sweep.best.metrics == {"loss": 0.5, "epochs": 3, "seed": 5, "width": 7}
    with pytest.raises(UserError, match=r"params\.lrr: train has no .*Did you mean 'lr'"):
        check_space(space | {"params": {"lrr": 1}})


@pytest.mark.parametrize(
    ("body", "expected"),
    [("log_metrics({'lose': 1})", "reports lose, but not 'loss'"), ("pass", "reports nothing, so it has no 'loss'")],
)
def test_missing_objective_stops_the_sweep_at_the_first_trial(body, expected):
    with pytest.raises(UserError, match=expected):
        run_inline(write_script(body, trials=5), workers=1)
    assert len(searchlab.open_sweep().trials) == 1


@pytest.mark.parametrize(
    ("body", "expected"), [("return 'good'", "must return loss"), ("yield 1; next(iter([]))", "StopIteration")]
)
def test_invalid_end_fails_the_trial(body, expected):
    (trial,) = sweep_script(body).trials
    assert trial.state == "failed"
    assert expected in trial.error


def test_calls_do_nothing_outside_a_sweep():
    searchlab.log_metrics({"loss": 1})
    assert searchlab.get_context() == searchlab.Context()


@pytest.mark.parametrize(("interval", "epochs"), [(1, None), (5, 20)])
def test_asha_stops_trials_without_epochs_and_with_sparse_scores(interval, epochs):
    body = f"""
    for epoch in range(1, 21):
        yield {{"train": 0}} if epoch % {interval} else {{"loss": x**2 + 1 / epoch}}
    """
    sweep = sweep_script(body, trials=8, epochs=epochs, sampler="random")
    stopped_trials = [trial for trial in sweep.trials if trial.state == "stopped"]
    assert stopped_trials
    assert all(trial.epochs % interval == 0 and trial.epochs <= 10 for trial in stopped_trials)
    assert (sweep.best.number, sweep.best.epochs) == (0, 20)


def test_function_has_the_main_thread_and_runs_its_cleanup_when_stopped(tmp_path):
    body = f"""
    signal.signal(signal.SIGUSR1, print)
    try:
        while True:
            log_metrics({{"loss": abs(x)}})
    finally:
        Path("{tmp_path}", f"cleanup-{{context.trial_number}}").touch()
    """
    sweep = run_inline(write_script(body, trials=2, epochs=4, asha={"grace": 2}), workers=1, is_isolated=True)
    assert [(trial.state, trial.error) for trial in sweep.trials] == [("completed", None), ("stopped", None)]
    assert len(list(tmp_path.glob("cleanup-*"))) == 2


@pytest.mark.parametrize("kind", ["function", "command"])
def test_each_fold_has_its_own_context_and_files(kind):
    body = """
    for epoch in range(1, 3 + context.fold):
        Path("model.txt").write_text(f"{searchlab.get_context().fold} {epoch}")
        log_metrics({"loss": context.fold - epoch})
    """
    sweep = sweep_script(body, kind, folds=2)
    assert list_losses(sweep.best) == [-0.5, -1.5, -2]
    assert read_kept_files(sweep) == {"fold-0/model.txt": "0 2", "fold-1/model.txt": "1 3"}
    assert sweep.checkpoint_warning is None
