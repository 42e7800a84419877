import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from inline import run_inline, use_inline_executor

from searchlab import UserError, confirm, refit, resume_sweep
from searchlab.models.confirmation import read_confirmation
from searchlab.space.inclusion import is_param_widened
from searchlab.space.schema import Distribution, Space
from searchlab.space.search_space import contains_value, list_values
from searchlab.study import recorder

TRAINABLES = """
from dataclasses import dataclass
from pathlib import Path

import searchlab


class Constant:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0
        failing_epoch: int = 0

    def __init__(self, config, context):
        self.config = config
        self.context = context
        self.epoch = 0
        self.step_count = 0

    def step(self):
        self.epoch += 1
        self.step_count += 1
        assert self.epoch != self.config.failing_epoch
        return {"loss": (self.config.x - 1) ** 2 + 1 / self.epoch, "step_count": self.step_count}

    def save(self, directory):
        (directory / "epoch").write_text(str(self.epoch))

    def load(self, directory):
        self.epoch = int((directory / "epoch").read_text())


class Scheduled(Constant):
    def step(self):
        return super().step() | {"schedule": self.context.epochs}


def ignore_epochs(x: float = 0.0):
    searchlab.get_context().seed
    for epoch in range(1, 99):
        yield {"loss": x + 1 / epoch}


def read_context(x: float = 0.0):
    for epoch in range(1, searchlab.get_context().epochs + 1):
        yield {"loss": x + 1 / epoch}


def take_argument(x: float = 0.0, epochs: int = 1):
    for epoch in range(1, epochs + 1):
        yield {"loss": x + 1 / epoch}
"""


@pytest.fixture
def create_space(tmp_path):
    (tmp_path / "extensible.py").write_text(TRAINABLES)

    def create_space(name, **changes):
        settings = {"trainable": f"{tmp_path}/extensible.py:{name}", "epochs": 3, "trials": 4, "finalists": 2}
        return toy.make_space(**settings | changes)

    return create_space


def list_params(sweep):
    return [trial.params for trial in sweep.trials]


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_wider_ranges_and_more_choices_keep_every_trial_and_are_searched(sampler, monkeypatch):
    params = {"x": {"low": -3, "high": -1}, "kind": {"choices": ["b", "c"]}, "n": 2}
    first = run_inline(toy.make_space(params=params, sampler=sampler, epochs=2, trials=4))
    use_inline_executor(monkeypatch)
    overrides = {"params.x.high": 3, "params.kind.choices": ["a", "c", "b"], "params.n": {"low": 1, "high": 3}}
    sweep = resume_sweep(first, overrides=overrides | {"trials": 12})
    assert list_params(sweep)[:4] == list_params(first)
    assert sweep.trials[4].params == first.best.params | {"x": pytest.approx(-0.4)}
    assert sweep.best.params["x"] > -1
    assert "a" in [params["kind"] for params in list_params(sweep)]
    assert [trial.params["kind"] for trial in sweep.study().trials] == [params["kind"] for params in list_params(sweep)]
    with pytest.raises(UserError, match="not among the values searched"):
        resume_sweep(sweep, overrides={"start": [{"x": 9}]})


def test_wider_range_without_budget_asks_for_more_trials(caplog):
    run_inline(toy.make_space(trials=2))
    assert len(run_inline(toy.make_space(trials=2), overrides={"params.x.high": 9}).trials) == 2
    assert "Raise --trials" in caplog.text


STEPPED_RANGES = st.builds(
    lambda low, width, step: Distribution(low=low, high=low + width, step=step),
    st.integers(0, 4),
    st.integers(3, 9),
    st.integers(1, 3),
)
CHOICES = st.builds(lambda values: Distribution(choices=sorted(values)), st.sets(st.integers(0, 6), min_size=1))


@given(STEPPED_RANGES | CHOICES, STEPPED_RANGES | CHOICES)
def test_param_is_widened_if_and_only_if_it_keeps_every_value(old, new):
    spaces = [Space(trainable="t", metric="m", mode="min", params={"n": param}) for param in (old, new)]
    assert is_param_widened("n", *spaces, None) == all(contains_value(new, value) for value in list_values(old))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"params.n": {"low": 5, "high": 9}}, "params.n was not set"),
        ({"params.x.when": {"deep": False}}, "params.x was"),
        ({"params.x.step": 1}, "params.x was"),
        ({"constraints": "x > 0"}, "the constraints now exclude trial 0"),
        ({"finalists": 2}, "finalists was not set, and is now 2"),
    ],
)
def test_change_that_excludes_existing_trials_is_rejected(overrides, expected_message):
    run_inline(toy.make_space(trials=1))
    with pytest.raises(UserError, match=expected_message):
        run_inline(toy.make_space(trials=1), overrides=overrides)


@pytest.mark.parametrize("trials", [2, 4])
def test_new_start_entry_runs_once_even_if_trials_are_used_up(trials):
    run_inline(toy.make_space(trials=2, start=[{"x": 2}]))
    sweep = run_inline(toy.make_space(trials=trials, start=[{"x": 1}, {"x": 2}]))
    values = [params["x"] for params in list_params(sweep)]
    assert values[:3] == [0, 2, 1]
    assert len(set(values)) == len(values) == max(3, trials)


def test_more_finalists_repeat_the_trials_whose_checkpoints_were_deleted(create_space):
    first = run_inline(create_space("Constant", asha=False))
    sweep = run_inline(create_space("Constant", asha=False, finalists=3))
    assert [trial.params for trial in sweep.finalists] == [trial.params for trial in first.rank_trials(count=3)]
    assert (len(sweep.trials), sweep.finalists[2].number) == (5, 4)
    assert [sweep.load_trial(trial).epoch for trial in sweep.finalists] == [3, 3, 3]


def test_finalists_train_on_from_their_checkpoints(create_space):
    first = run_inline(create_space("Constant", asha=False))
    sweep = run_inline(create_space("Constant", asha=False, epochs=5))
    assert [(trial.state, trial.epochs) for trial in sweep.trials] == [("completed", 5)] * 4
    assert [trial.history[:3] for trial in sweep.trials] == [trial.history for trial in first.trials]
    assert [trial.metrics["step_count"] for trial in sweep.rank_trials()] == [2, 2, 5, 5]
    assert sweep.load_best().epoch == 5
    assert [trial.value for trial in sweep.study().trials] == [trial.value for trial in sweep.trials]


def test_trial_that_fails_after_its_earlier_end_keeps_its_score(create_space):
    first = run_inline(create_space("Constant"), overrides={"params.failing_epoch": 4})
    sweep = run_inline(create_space("Constant", epochs=5), overrides={"params.failing_epoch": 4})
    assert (sweep.get_winner().number, sweep.best.value) == (first.best.number, first.best.value)
    assert "AssertionError" in sweep.best.error
    assert sweep.load_best().epoch == 3


def test_extension_survives_a_crash_after_the_header_is_written(create_space):
    run_inline(create_space("Constant"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(recorder, "apply_extensions", None)
        with pytest.raises(TypeError):
            run_inline(create_space("Constant", epochs=5))
    run_inline(create_space("Constant", epochs=5), crash_after=1)
    assert run_inline(create_space("Constant", epochs=5)).load_best().epoch == 5


def test_best_trials_start_again_if_they_read_epochs(create_space):
    first = run_inline(create_space("Scheduled", folds=2))
    sweep = run_inline(create_space("Scheduled", folds=2, epochs=5))
    assert [trial.history for trial in sweep.trials[:4]] == [trial.history for trial in first.trials]
    assert list_params(sweep)[4:] == [trial.params for trial in first.finalists]
    assert [[epoch.metrics["schedule"] for epoch in trial.history] for trial in sweep.trials[4:]] == [[5] * 5] * 2


def test_outdated_trial_is_loaded_and_refitted_with_its_own_schedule(create_space, monkeypatch):
    first = run_inline(create_space("Scheduled", folds=2, trials=1))
    sweep = run_inline(create_space("Scheduled", folds=2, trials=1, epochs=5))
    use_inline_executor(monkeypatch)
    assert sweep.load_trial(sweep.trials[first.best.number]).context.epochs == 3
    assert [refit(sweep, trial=number).best.metrics["refit/schedule"] for number in (0, 1)] == [3, 5]


@pytest.mark.parametrize(
    ("name", "expected"), [("ignore_epochs", [5]), ("read_context", [3, 5]), ("take_argument", [3, 5])]
)
def test_function_starts_again_only_if_it_read_epochs(create_space, name, expected):
    run_inline(create_space(name, trials=1))
    assert [trial.epochs for trial in run_inline(create_space(name, trials=1, epochs=5)).trials] == expected


@pytest.mark.parametrize(("count", "expected"), [("9", [5]), ("${epochs}", [3, 5])])
def test_command_starts_again_only_with_the_epochs_macro(count, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = {"command": ["seq", "-f", "score=%g", count], "metric": "score", "mode": "max", "epochs": 3}
    run_inline(space)
    assert [trial.epochs for trial in run_inline(space | {"epochs": 5}).trials] == expected


def test_more_epochs_make_a_confirmation_stale(create_space, monkeypatch):
    use_inline_executor(monkeypatch)
    monkeypatch.setattr("searchlab.selection.cleanup.sync_sweep", lambda sweep: None)
    space = create_space("Constant", trials=1)
    first = confirm(run_inline(space), seeds=3)
    sweep = run_inline(space | {"epochs": 5})
    assert read_confirmation(sweep).stale
    assert (first.winner.score.mean, confirm(sweep).winner.score.mean) == pytest.approx((1 + 1 / 3, 1 + 1 / 5))


@pytest.mark.parametrize(("mode", "target", "higher_target"), [("min", 1.35, 0.35), ("max", 4.3, 9.3)])
def test_target_ends_the_sweep_until_it_is_raised(mode, target, higher_target):
    space = toy.make_space(mode=mode, start=[{"x": -1}, {"x": 1}, {"x": -2}], asha=False)
    for value in (target, higher_target):
        sweep = run_inline(space | {"target": value}, workers=1)
        sign = sweep.space.signs[0]
        epochs = sorted((epoch for trial in sweep.trials for epoch in trial.history), key=lambda epoch: epoch.elapsed)
        *earlier, last = (sign * epoch.metrics["loss"] for epoch in epochs)
        assert max(earlier) < sign * value <= last
        assert sweep.finished
        assert sweep.load_best().epoch == sweep.best.epochs
