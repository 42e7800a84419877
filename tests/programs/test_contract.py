"""What holds for every kind of trainable, each in processes of its own."""

import os
from pathlib import Path

import psutil
import pytest
import toy
from inline import run_inline
from running import wait_until
from scripts import list_losses, read_kept_files

TRAINING = """\
import argparse
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

EVENTS = Path(os.environ["EVENTS"])
leaked_state = {}


def run_epoch(case, epoch):
    assert os.environ.setdefault("LEAK", case) == leaked_state.setdefault("case", case) == case
    with (EVENTS / case).open("a") as file:
        print(epoch, file=file)
    if epoch == 3:
        if case == "kill" and not (EVENTS / "killed").exists():
            (EVENTS / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if case == "raise":
            raise RuntimeError("the model broke")
        if case == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if case == "hang":
            time.sleep(600)
        if case == "nan":
            return float("nan")
    if case == "bad" and epoch == 1:
        (EVENTS / "child").write_text(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
    return abs(epoch - 2) + {"good": 0.3, "kill": 0.2, "nan": 0.1, "bad": 9}.get(case, 0.0)


class Net:
    @dataclass
    class Config:
        case: str = "good"

    def __init__(self, config, context):
        # Otherwise a slow save, in any trial, would postpone the save of "kill" in its second epoch.
        sys.modules["searchlab.execution.trial_runner"].MAX_SAVE_TIME_FRACTION = float("inf")
        self.case = config.case
        self.epoch = 0

    def step(self):
        self.epoch += 1
        if (self.case, self.epoch) == ("kill", 2):
            time.sleep(0.3)  # so that it has saved
        return {"loss": run_epoch(self.case, self.epoch)}

    def save(self, directory):
        (directory / "model.txt").write_text(f"{self.case} {self.epoch}")

    def load(self, directory):
        self.epoch = int((directory / "model.txt").read_text().split()[1])


def train(case="good"):
    path = Path("model.txt")
    for epoch in range(int(path.read_text().split()[1]) + 1 if path.exists() else 1, 5):
        loss = run_epoch(case, epoch)
        path.write_text(f"{case} {epoch}")
        yield loss


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--case", default="good")
    for loss in train(parser.parse_args().case):
        print(json.dumps({"loss": loss}))
"""
CASES = ["good", "kill", "nan", "raise", "crash", "hang", "bad"]
CODE_KEYS = {
    "class": {"trainable": "train.py:Net"},
    "function": {"trainable": "train.py:train"},
    "command": {"command": ["python", "train.py", "${args}"]},
}


@pytest.fixture(scope="module", params=CODE_KEYS)
def outcome(request, tmp_path_factory):
    """Return the sweep, its trials by case, and the directory in which they logged their epochs."""
    project = tmp_path_factory.mktemp("project")
    events = tmp_path_factory.mktemp("events")
    (project / "train.py").write_text(TRAINING)
    space = {"metric": "loss", "mode": "min", "epochs": 4, "trial_timeout": 4, "sampler": "grid"}
    space |= {"asha": {"grace": 2, "reduction": 4}}
    space |= {"params": {"case": {"choices": CASES}}, "start": [{"case": case} for case in CASES]}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(project)
        monkeypatch.setenv("EVENTS", str(events))
        monkeypatch.setenv("SEARCHLAB_HOME", str(tmp_path_factory.mktemp("home")))
        sweep = run_inline(space | CODE_KEYS[request.param], workers=1, is_isolated=True)
    assert os.listdir(project) == ["train.py"]  # noqa: PTH208
    return sweep, {trial.params["case"]: trial for trial in sweep.trials}, events


def test_trials_are_isolated_and_keep_their_best_epoch(outcome):
    sweep, trials, _ = outcome
    assert (trials["good"].state, trials["good"].error) == ("completed", None)
    assert list_losses(trials["good"]) == [1.3, 0.3, 1.3, 2.3]
    assert read_kept_files(sweep, trials["good"]) == {"model.txt": "good 2"}
    assert not (sweep.path / "trials").exists()
    assert sweep.local_storage.list_keys() == toy.list_kept_keys(sweep.rank_trials()[:3])


def test_killed_trial_resumes_from_its_checkpoint(outcome):
    sweep, trials, events = outcome
    assert list_losses(trials["kill"]) == [1.2, 0.2, 1.2, 2.2]
    assert (events / "kill").read_text().split() == ["1", "2", "3", "3", "4"]
    assert read_kept_files(sweep, trials["kill"]) == {"model.txt": "kill 2"}


def test_diverged_trial_keeps_its_earlier_weights(outcome):
    sweep, trials, _ = outcome
    assert (trials["nan"].state, trials["nan"].value) == ("diverged", 0.1)
    assert read_kept_files(sweep) == {"model.txt": "nan 2"}


@pytest.mark.parametrize(
    ("case", "expected"), [("raise", "the model broke"), ("crash", "SIGSEGV"), ("hang", "Exceeded trial_timeout (4 s)")]
)
def test_failure_names_its_cause(outcome, case, expected):
    trial = outcome[1][case]
    assert (trial.state, trial.value) == ("failed", None)
    assert expected in trial.error


def test_stopped_trial_leaves_no_process(outcome):
    _, trials, events = outcome
    assert (trials["bad"].state, trials["bad"].epochs) == ("stopped", 2)
    wait_until(lambda: not psutil.pid_exists(int(Path(events, "child").read_text())))
