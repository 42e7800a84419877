"""From a function's files to a registered model."""

from pathlib import Path

import pytest
from inline import run_inline
from typer.testing import CliRunner

import searchlab
from searchlab.cli.main import app

TRAINING = """\
import searchlab


def train():
    context = searchlab.get_context()
    thresholds = [0.1, 0.5, 0.8]
    for threshold in thresholds:
        predictions = (context.data.val.X["x"] > threshold).to_numpy(float)
        yield context.data.val.score(predictions)
    (context.trial_directory / "model.txt").write_text(str(thresholds[{saved_index}]))
"""
MODEL = """\
class Model:
    def __init__(self, directory, device="cpu"):
        self.threshold = float((directory / "model.txt").read_text())

    def predict(self, inputs):
        return (inputs["x"] > self.threshold).to_numpy(float)
"""


@pytest.mark.parametrize(("saved_index", "expected_epoch"), [(2, 3), (1, 2)])
def test_model_is_registered_with_the_score_of_its_own_weights(database, saved_index, expected_epoch, caplog):
    """The function saves at its end: the last epoch's weights, or the best ones. Its Model is added afterwards."""
    Path("rows.csv").write_text("x,y\n" + "".join(f"{n / 200},{int(n > 100) + n / 1e5}\n" for n in range(200)))
    searchlab.ingest_table("rows", "rows.csv", target="y")
    Path("train.py").write_text(TRAINING.format(saved_index=saved_index))
    space = {"trainable": "train.py:train", "data": "rows", "metric": "val/rmse", "mode": "min"}
    assert not run_inline(space).can_promote_winner()
    with pytest.raises(searchlab.UserError, match="the space has no `model`"):
        searchlab.promote()

    Path("serve.py").write_text(MODEL)
    (trial,) = run_inline(space | {"model": "serve.py:Model"}).trials
    assert searchlab.open_sweep().can_promote_winner()
    manifest = searchlab.promote().manifest
    assert "Trial 0 scored best at epoch 2, but its model.txt is from epoch 3." in caplog.text
    assert (manifest.epoch, manifest.value) == (expected_epoch, trial.history[expected_epoch - 1].metrics["val/rmse"])
    assert {check.name: check.outcome for check in manifest.checks}["score"] == "passed"


def test_summary_omits_the_programs_own_epoch_number():
    Path("train.py").write_text("def train():\n    yield {'loss': 1, 'epoch': 0}\n")
    run_inline({"trainable": "train.py:train", "metric": "loss", "mode": "min"})
    assert CliRunner().invoke(app, ["status"]).stdout.endswith("at epoch 1\n  loss  1\n")
