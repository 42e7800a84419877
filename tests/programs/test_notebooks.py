"""Functions and classes that are defined in the cells of a real kernel."""

from pathlib import Path

import nbclient
import nbformat
from inline import use_inline_executor

from searchlab import open_sweep, resume_sweep

CELLS = {
    "setup": f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
import inline, pytest, searchlab
inline.use_inline_executor(pytest.MonkeyPatch(), workers=1, is_isolated=True)
""",
    "helpers": """
%pwd
import os.path
import threading
from dataclasses import dataclass
import numpy as np
from landscape import CENTRE

@dataclass
class Scale:
    factor: float

weights = np.ones(20_000)
scale = Scale(2.0)
lock = threading.Lock()

def compute_loss(x):
    return scale.factor * abs(x - CENTRE) * weights.mean()
""",
    "definitions": """
def train(x: float = 0.0, name: str = "<b>"):
    np.save(os.path.join(searchlab.get_context().trial_directory, "model.npy"), x)
    return compute_loss(x)

class Model:
    def __init__(self, directory, device="cpu"):
        self.x = np.load(directory / "model.npy")

    def predict(self, inputs):
        return self.x * inputs

class Net:
    @dataclass
    class Config:
        x: float = 0.0

    def __init__(self, config, context):
        self.x = config.x

    def step(self):
        return {"loss": compute_loss(self.x)}

def train_with_lock():
    with lock:
        return 1

space = {"metric": "loss", "mode": "min", "trials": 2, "params": {"x": {"choices": [0.0, 3.0, 5.0]}}}
space["start"] = [{"x": 3}]
""",
    "function": """
params = space["params"] | {"name": {"choices": ["<b>"]}}
searchlab.run_sweep(space | {"trainable": train, "model": Model, "params": params}, name="function")
""",
    "class": "print(searchlab.run_sweep(space | {'trainable': Net, 'epochs': 1}, name='class').trials[0].value)",
    "lock": "searchlab.check_space(space | {'trainable': train_with_lock})",
    "lambda": "searchlab.check_space(space | {'trainable': lambda x: x})",
}


def test_notebook(monkeypatch):
    Path("landscape.py").write_text("CENTRE = 3")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    nbclient.NotebookClient(notebook, timeout=300, allow_errors=True).execute()
    outputs = {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}
    errors = {name: output.evalue for name in CELLS for output in outputs[name] if output.output_type == "error"}
    assert errors.keys() == {"lock", "lambda"}, errors
    assert "it uses lock, which cannot be sent to trials" in errors["lock"]
    assert "Define it with `def` or `class`" in errors["lambda"]

    live_table, result_table = (output.data["text/html"] for output in outputs["function"] if "data" in output)
    assert "2 of 2 trials ended" in live_table
    assert "<td>&lt;b&gt;</td>" in result_table
    assert "6.0\n" in [output.get("text") for output in outputs["class"]]

    # The kernel is gone, and the sweep has all that it needs.
    assert open_sweep("function").load_best().predict(2) == 6
    use_inline_executor(monkeypatch)
    assert [trial.value for trial in resume_sweep("function", overrides={"trials": 3}).trials] == [6, 0, 4]
