"""Trials whose loop ends before `epochs`, and trials that diverge after a good epoch."""

import math
import re

import pytest
import toy
from inline import run_inline

from searchlab import open_sweep

LOOP = """
from dataclasses import dataclass
from pathlib import Path

def main(config):
    yield from ({"loss": abs(epoch - 2)} for epoch in range(1, config.length + 1))
    Path(__file__).with_name("summary").write_text(str(config.numerator / config.denominator))

class Loop:
    @dataclass
    class Config:
        length: int = 1
        numerator: int = 1
        denominator: int = 1

    def __init__(self, config, context):
        self.epochs = main(config)

    def step(self):
        return next(self.epochs)
"""


def run_loop(directory, **params):
    (directory / "loop.py").write_text(LOOP)
    return run_inline(toy.make_space(trainable=f"{directory}/loop.py:Loop", trials=1, epochs=5, params=params)).trials[
        0
    ]


@pytest.mark.parametrize(("length", "has_summary"), [(3, True), (5, True), (10**9, False)])
def test_loop_completes_and_runs_the_code_after_its_last_yield(tmp_path, length, has_summary):
    trial = run_loop(tmp_path, length=length)
    assert (trial.state, trial.value, trial.epochs, trial.error) == ("completed", 0, min(length, 5), None)
    assert (tmp_path / "summary").exists() == has_summary


def test_error_after_the_last_epoch_is_reported_and_the_trial_keeps_its_value(tmp_path):
    trial = run_loop(tmp_path, length=5, denominator=0)
    assert (trial.state, trial.value) == ("completed", 0)
    assert "ZeroDivisionError" in trial.error


def test_loop_without_an_epoch_fails(tmp_path):
    trial = run_loop(tmp_path, length=0)
    assert (trial.state, trial.error.splitlines()[-1]) == ("failed", "StopIteration")


def run_with_fault(fault, **changes):
    """Trial 1 has the best x, and `fault` in its third epoch."""
    space = toy.make_space(trials=2, start=[{"x": 1, "fault": fault}], trainable=f"{toy.__file__}:Assessing")
    return run_inline(space | changes)


@pytest.mark.parametrize(
    ("fault", "state"), [("break", "completed"), ("late-nan", "diverged"), ("late-inf", "diverged")]
)
def test_trial_wins_with_its_best_epoch(fault, state):
    run_with_fault(fault)
    sweep = open_sweep()
    winner = sweep.get_winner()
    assert (winner.number, winner.state, winner.value) == (1, state, 0.4)
    assert sweep.load_best().epoch == 2
    assert winner.metrics["assessed"] == 6
    assert sweep.study().best_value == 0.4


def test_epoch_with_nan_in_the_second_objective_is_not_the_best():
    trial = run_with_fault("side-nan", metric=["loss", "size"], mode=["min", "min"]).trials[1]
    assert (trial.state, trial.values) == ("diverged", (0.4, 2))
    assert math.isnan(trial.history[-1].metrics["size"])


def test_diverged_trial_of_format_1_has_no_value_because_its_checkpoint_was_deleted():
    journal = run_with_fault("late-nan").path / "journal.log"
    text = re.sub(r', "batch_crc32": \d+', "", journal.read_text())
    journal.write_text(text.replace('"keeps_best"', '"unknown_to"'))
    sweep = open_sweep()
    assert (sweep.trials[1].value, sweep.get_winner().number) == (None, 0)
