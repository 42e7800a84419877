"""A constraint sees values as the space file spells them."""

import enum
from pathlib import Path
from types import SimpleNamespace

import pytest

from searchlab.space.constraints import Constraint

Activation = enum.Enum("Activation", {"RELU": "relu"})
CONFIG = SimpleNamespace(
    penalty="lambda",
    quoted="it's lambda",
    lambda_=0.5,
    class_=2,
    activation=Activation.RELU,
    table=Path("data/a.csv"),
    widths=[8, 4],
    shape=(8, 4),
    a=0.1,
    b=0.2,
    depth=None,
    clip=float("inf"),
    seed=2**53 + 1,
)


@pytest.mark.parametrize(
    "text",
    [
        "penalty == 'lambda'",
        'penalty in ["l1", "lambda"] and lambda == 0.5',
        """quoted == "it's lambda" and quoted == 'it\\'s lambda'""",
        "class == 2",
        "activation == 'relu'",
        "table == 'data/a.csv'",
        "widths == [8, 4] and shape == [8, 4] and widths == shape",
        "a + b <= 0.3",
        "a * 3 in [0.3]",
        "0.3 % a == 0",
        "(depth or 99) > 3",
        "clip * 2 > 1",
        "seed % 2 == 1",
    ],
)
def test_true_constraint_is_satisfied_and_its_negation_is_not(text):
    assert Constraint(text).is_satisfied(CONFIG)
    assert not Constraint(f"not ({text})").is_satisfied(CONFIG)
