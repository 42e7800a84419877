import math
import random
import shlex
from dataclasses import dataclass

import pytest
import toy
from inline import run_inline, use_inline_executor
from rich.console import Console

from searchlab import check_space, resume_sweep
from searchlab.cli.leaderboard import print_sweep_summary
from searchlab.space.document import parse_assignment
from searchlab.space.widening import find_wider_bounds
from searchlab.study.advice import build_advice


class Quadratic:
    """The optimum is at x = 3 and y = 1.5. `unused` has no effect."""

    @dataclass(frozen=True)
    class Config:
        x: float = 1.5
        y: float = 1.5
        unused: float = 1.5
        count: int = 4
        time_constant: float = 0.1

        def __post_init__(self):
            if not 1 <= self.y <= 2.6:
                raise ValueError("y must be from 1 to 2.6")

    def __init__(self, config, context):
        self.config = config
        self.epoch = 0
        self.rng = random.Random(repr(config))

    def step(self):
        config = self.config
        self.epoch += 1
        loss = (config.x - 3) ** 2 + 4 * (config.y - 1.5) ** 2 + math.exp(-self.epoch / config.time_constant)
        return {"loss": loss + self.rng.gauss(0, 0.002)}


def make_space(**changes):
    params = {name: {"low": 1.0, "high": 2.0} for name in ("x", "y", "unused")}
    return toy.make_space(trainable=f"{__file__}:Quadratic", params=params, trials=20, epochs=1) | changes


def render_summary(sweep):
    console = Console(width=40, soft_wrap=True)
    with console.capture() as capture:
        print_sweep_summary(console, sweep)
    return capture.get()


@pytest.mark.parametrize(
    ("name", "param", "expected"),
    [
        ("x", {"low": 0.0, "high": 0.6}, {"high": 0.8}),
        ("x", {"low": 0.0, "high": 1.0}, None),
        ("x", {"low": 0.1, "high": 0.9}, {"low": 0.05, "high": 0.95}),
        ("x", {"low": 1e-4, "high": 1e-2, "log": True}, {"low": 1e-5, "high": 0.1}),
        ("x", {"low": -1.0, "high": 2.0, "step": 0.5}, {"low": -4.0, "high": 5.0}),
        ("y", {"low": 1.0, "high": 2.0}, {"high": 2.5}),
        ("count", {"low": 1, "high": 4}, {"high": 7}),
        ("count", {"choices": [3, 7, 5]}, {"low": 1, "high": 9}),
        ("count", {"choices": [1, 2, 4]}, {"high": 8}),
        ("count", {"choices": [1, 2, 7]}, None),
        ("unused", {"low": 2.0, "high": 4.0}, {"low": 1.0}),
    ],
)
def test_wider_bounds_are_valid(name, param, expected):
    plan = check_space(make_space(params={name: param}, constraints=["unused <= 4"]))
    assert find_wider_bounds(plan.search_space).get(name) == expected


def test_advised_command_reaches_the_optimum(monkeypatch):
    sweep = run_inline(make_space())
    advice = build_advice(sweep)
    assert advice.reasons == ["The best trials have x at its upper bound, 2.0."]
    assert advice.command == "searchlab resume sweep --set params.x.high=3.0 --trials 30"
    assert f"{advice.command}\n" in render_summary(sweep)
    assert sweep.to_json()["advice"]["command"] == advice.command

    use_inline_executor(monkeypatch)
    words = shlex.split(advice.command)
    resumed = resume_sweep(words[2], overrides=dict([parse_assignment(words[4])], trials=int(words[6])))
    assert resumed.best.params["x"] > 2


def test_choices_are_quoted_for_a_shell(tmp_path):
    params = {"x": {"choices": [1.0, 1.5, 2.0]}, "y": {"choices": [1.0, 1.5, 2.0]}, "count": {"choices": [1, 2, 3]}}
    sweep = run_inline(make_space(params=params, sampler="grid", trials=None), tmp_path / "it's here")
    words = ["searchlab", "resume", str(sweep.path), "--set", "params.x.choices=[1.0, 1.5, 2.0, 2.5]"]
    assert shlex.split(build_advice(sweep).command) == words


@pytest.mark.parametrize(("time_constant", "expected"), [(8.0, "searchlab resume sweep --set epochs=24"), (1.0, None)])
def test_more_epochs_are_advised_only_before_a_plateau(time_constant, expected):
    params = {"y": {"low": 1.0, "high": 2.0}, "time_constant": time_constant}
    advice = build_advice(run_inline(make_space(params=params, epochs=12, trials=3, asha=False)))
    assert (advice and advice.command) == expected


def test_sweep_that_reached_its_target_gets_no_advice():
    sweep = run_inline(make_space(params={"time_constant": 8.0}, epochs=12, trials=1))
    assert build_advice(sweep)
    sweep.space = sweep.space.model_copy(update={"target": sweep.best.value})
    assert build_advice(sweep) is None


def test_paused_trials_are_counted_apart(monkeypatch):
    sweep = run_inline(toy.make_space(), crash_after=2)
    assert "(2 paused)" in render_summary(sweep)
    monkeypatch.setattr(type(sweep), "state", "running")
    sweep.trials[0].is_paused = True
    assert "(1 paused, 1 running)" in render_summary(sweep)
