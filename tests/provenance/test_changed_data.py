"""A Parquet file that changes during or after a sweep."""

from pathlib import Path

import pandas as pd
import pytest
from inline import run_inline, use_inline_executor

import searchlab
from searchlab import UserError
from searchlab.execution.driver import execute_sweep
from searchlab.study.sweep import Sweep

TRAINABLE = """
import os, time
from dataclasses import dataclass
import pandas as pd

def read_table():
    return pd.read_parquet("".join(["train", ".parquet"]))  # no string names the file

TABLE = {table}

class Net:
    @dataclass(frozen=True)
    class Config:
        x: float = 0.0

    def __init__(self, config, context):
        self.table = read_table() if TABLE is None else TABLE

    def step(self):
        time.sleep(float(os.environ.get("STEP_SECONDS", 0)))
        return {{"score": float(self.table["score"][0])}}

    def save(self, directory):
        (directory / "state").write_text("")

    def load(self, directory):
        (directory / "state").read_text()
"""
SPACE = {
    "trainable": "table_net.py:Net",
    "metric": "score",
    "mode": "max",
    "epochs": 1,
    "params": {"x": {"low": 0, "high": 1}},
}
CHANGED = r"train\.parquet, which the trainable reads, has changed"


def write_table(score):
    pd.DataFrame({"score": [score]}).to_parquet("train.parquet")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table_net.py").write_text(TRAINABLE.format(table="None"))
    write_table(0.5)


@pytest.mark.parametrize(
    "table", ["None", "read_table()"], ids=["inline, read by each trial", "isolated, read at import"]
)
def test_sweep_stops_before_a_result_on_changed_data_counts(tmp_path, monkeypatch, table):
    def leak_label(sweep):
        if sweep.best and not changes:
            changes.append(write_table(1.0))

    changes = []
    use_inline_executor(monkeypatch, is_isolated=table != "None")
    monkeypatch.setenv("STEP_SECONDS", "0.05")
    Path("table_net.py").write_text(TRAINABLE.format(table=table))
    path = tmp_path / "sweep"
    with pytest.raises(UserError, match=CHANGED):
        execute_sweep(lambda: searchlab.check_space(SPACE | {"trials": 200}), path, None, leak_label)
    sweep = Sweep(path)
    assert sweep.best.values == (0.5,)
    assert list(sweep.inputs) == ["train.parquet"]


def test_change_blocks_resume_confirm_and_promote_until_it_is_undone(monkeypatch):
    sweep = run_inline(SPACE | {"trials": 2})
    write_table(1.0)
    use_inline_executor(monkeypatch)
    for command in (lambda: run_inline(SPACE), searchlab.confirm, lambda: searchlab.promote(sweep, model="m")):
        with pytest.raises(UserError, match=CHANGED):
            command()
    write_table(0.5)
    assert len(run_inline(SPACE | {"trials": 3}).trials) == 3


def test_declared_input_is_checked_and_may_be_added_on_resume():
    Path("labels").mkdir()
    Path("labels/a.txt").write_text("a")
    run_inline(SPACE | {"trials": 1})
    run_inline(SPACE | {"trials": 2, "inputs": ["labels"]})
    Path("labels/a.txt").write_text("b")
    with pytest.raises(UserError, match=r"labels/a\.txt, which the trainable reads, has changed"):
        run_inline(SPACE | {"trials": 3, "inputs": ["labels"]})


def test_file_that_a_parameter_names_is_an_input(tmp_path):
    Path("table_net.py").write_text(TRAINABLE.format(table="None").replace("x: float = 0.0", 'x: str = ""'))
    Path("vocabulary.bin").write_text("a")
    sweep = run_inline(SPACE | {"params": {"x": {"choices": ["vocabulary.bin"]}}})
    assert set(sweep.inputs) == {"train.parquet", str(tmp_path / "vocabulary.bin")}
