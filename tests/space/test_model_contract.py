"""A wrong Model shows in `check`, or after the first trial, and not only at `promote`."""

import textwrap

import numpy as np
import pytest
from inline import run_inline

from searchlab import UserError, check_space, open_sweep
from searchlab.store import Store
from searchlab.video.data import Description, Video

TRAINABLE = """
from dataclasses import dataclass

class Net:
    Model = Model

    @dataclass
    class Config:
        x: float = 0.0

    def __init__(self, config, context): ...
    def step(self): return {"loss": 1.0}
    def export(self, directory): (directory / "weights").write_text("1")
"""
CONSTRUCTOR = "def __init__(self, directory, device='cpu'): ..."
PREDICT = "def predict(self, inputs): return inputs"


@pytest.fixture
def make_space(tmp_path):
    videos = [
        Video(split, split, np.arange(4), np.full((4, 2), index, np.float32), np.arange(4) % 2)
        for index, split in enumerate(["train", "val"])
    ]
    Store().publish_dataset("d", Description(("a", "b")), videos)

    def write_trainable(*members):
        (tmp_path / "net.py").write_text("class Model:\n" + textwrap.indent("\n".join(members), "    ") + TRAINABLE)
        space = {"trainable": f"{tmp_path}/net.py:Net", "data": "d", "metric": "loss", "mode": "min", "epochs": 1}
        return space | {"folds": False, "trials": 6, "params": {"x": {"low": 0, "high": 1}}}

    return write_trainable


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["def __init__(self, directory): ...", PREDICT], r"constructor is `\(directory\)`: too many"),
        (["def __init__(self, path, device, width): ...", PREDICT], "missing a required argument: 'width'"),
        ([PREDICT], r"calls `Model\(directory, device\)`"),
        ([CONSTRUCTOR, "def forward(self, inputs): ..."], "no `predict` method"),
        ([CONSTRUCTOR, "def predict(self, inputs, mask): ..."], r"`Model.predict\(inputs\)`.*'mask'"),
        ([CONSTRUCTOR, PREDICT, "def score(self, x, y): ..."], r"`Model.score\(videos\)`.*'y'"),
    ],
)
def test_check_rejects_a_model_that_promote_would(make_space, members, expected):
    with pytest.raises(UserError, match=f"trainable: .*{expected}"):
        check_space(make_space(*members))


def test_check_warns_about_members_that_evaluate_and_predict_need(make_space):
    predict_warning, evaluate_warning = check_space(make_space(CONSTRUCTOR, PREDICT)).warnings
    assert "no `task`, `classes`, `input_shape`" in predict_warning
    assert "`searchlab evaluate` will refuse" in evaluate_warning
    constructor = "def __init__(self, *arguments): self.classes, self.input_shape, self.predict = 'ab', (2,), abs"
    assert check_space(make_space("task = 'phase'", constructor)).warnings == []


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["def __init__(self, directory, device): open(directory / 'weigths')", PREDICT], "cannot load.*weigths"),
        (["input_shape = (2,)", CONSTRUCTOR, "def predict(self, inputs): inputs[0, 2]"], "validation data.*IndexError"),
    ],
)
def test_sweep_stops_after_the_first_trial_if_the_model_raises(make_space, members, expected):
    with pytest.raises(UserError, match=f"(?s)The Model of Net .*{expected}"):
        run_inline(make_space(*members), workers=1)
    assert len(open_sweep().trials) == 1
