"""Write a fixture workspace with the `searchlab` that is installed beside this interpreter. All data is synthetic.

    python tests/formats/write_workspace.py tests/formats/format-1.tar.xz

Run it once for each released format, with that release installed. The archive holds `home/` (the workspace),
`project/` (the user's files) and `expected.json` (what that release printed when it went on from this state).
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import searchlab

ROOT = Path("/tmp/searchlab-fixture")
"""A workspace records absolute paths, so the tests replace this prefix when they unpack the archive."""
PROJECT = ROOT / "project"
COMMAND = [sys.executable, "-m", "searchlab"]
SPLITS = ["train", "train", "train", "val", "val", "test", "test"]
FRAME_COUNT = 30

USER_SPACE = {"trainable": "centroids.py:Centroids", "data": "clips", "metric": "val/likelihood", "mode": "max"}
SPACES = {
    "finished": {
        "trainable": "sahc",
        "data": "clips",
        "metric": "val/accuracy",
        "mode": "max",
        "epochs": 3,
        "trials": 2,
        "finalists": 1,
        "params": {"scales": 0, "lr": {"low": 2e-4, "high": 3e-3, "log": True}},
    },
    "confirmed": USER_SPACE | {"epochs": 6, "trials": 6, "params": {"lr": {"low": 0.05, "high": 0.9}}},
    "checkpointed": USER_SPACE | {"trainable": "centroids.py:Checkpointed", "epochs": 2, "trials": 1},
    "paused": USER_SPACE
    | {
        "epochs": 20,
        "sampler": "grid",
        "asha": False,
        "params": {"lr": {"choices": [0.1, 0.2, 0.4]}, "sleep_seconds": 0.05},
    },
    "paused-vae": {
        "trainable": "vae",
        "data": "frames",
        "metric": "val/ap_direct",
        "mode": "max",
        "epochs": 60,
        "trials": 1,
        "assess": False,
        "params": {"channels": 1, "wide": 4, "narrow": 4, "latent": 2, "batch_size": 8},
    },
}


def run_command(*arguments):
    output = subprocess.check_output([*COMMAND, *arguments, "--json"], cwd=PROJECT)
    return json.loads(output)


def write_inputs(directory):
    rng = np.random.default_rng(0)
    phases = np.arange(FRAME_COUNT) * 3 // FRAME_COUNT
    for name in ("features", "phases", "tools"):
        (directory / name).mkdir(parents=True)
    for index in range(len(SPLITS)):
        video = f"video{index}"
        features = 2 * np.eye(8)[phases] + rng.normal(size=(FRAME_COUNT, 8))
        np.save(directory / "features" / f"{video}.npy", features.astype(np.float32))
        phase_rows = [f"{frame},{('open', 'cut', 'close')[phase]}" for frame, phase in enumerate(phases)]
        (directory / "phases" / f"{video}.csv").write_text("\n".join(["Frame,Phase", *phase_rows]))
        tools = np.arange(FRAME_COUNT) // 5 % 2
        tool_rows = [f"{frame},{tool}" for frame, tool in enumerate(tools)]
        (directory / "tools" / f"{video}.csv").write_text("\n".join(["Frame,Grasper", *tool_rows]))
        (directory / "frames" / video).mkdir(parents=True)
        for frame, tool in enumerate(tools):
            blocks = rng.integers(0, 128, (2, 2, 3), np.uint8) + np.uint8(60 * tool)
            Image.fromarray(blocks.repeat(32, 0).repeat(32, 1)).save(directory / "frames" / video / f"{frame}.png")
    split_rows = [f"video{index},{split}" for index, split in enumerate(SPLITS)]
    (directory / "split.csv").write_text("\n".join(["video,split", *split_rows]))


def pause_sweep(name):
    """Start a sweep, and send it SIGINT once a trial has reported three epochs."""
    process = subprocess.Popen([*COMMAND, "sweep", f"{name}.yaml"], cwd=PROJECT)
    while process.poll() is None:
        time.sleep(0.02)
        is_created = (ROOT / "home" / "sweeps" / name / "sweep.json").exists()
        if is_created and any(trial.epochs >= 3 for trial in searchlab.open_sweep(name).trials):
            process.send_signal(signal.SIGINT)
            process.wait()
    if not any(trial.resume for trial in searchlab.open_sweep(name).trials):
        raise RuntimeError(f"Sweep {name} has no paused trial. Run this script again.")


def write_state():
    inputs = ROOT / "inputs"
    write_inputs(inputs)
    options = ["--split", inputs / "split.csv", "--fps", "1", "--source-fps", "1"]
    run_command("ingest", "clips", "--features", inputs / "features", "--phases", inputs / "phases", *options)
    pixel_options = ["--frames", inputs / "frames", "--tools", inputs / "tools", "--encoder", "pixels"]
    run_command("ingest", "frames", *pixel_options, *options)
    shutil.copy(inputs / "features" / "video6.npy", PROJECT)
    shutil.rmtree(inputs)
    for name, space in SPACES.items():
        (PROJECT / f"{name}.yaml").write_text(json.dumps(space, indent=1))
        if name.startswith("paused"):
            pause_sweep(name)
        else:
            run_command("sweep", f"{name}.yaml")
    run_command("confirm", "confirmed", "--seeds", "3", "--top", "2")
    for name in ("finished", "confirmed", "checkpointed"):
        run_command("promote", name)
    run_command("evaluate", "finished")


def record_results():
    """Go on from the stored state, and return the output of each command."""
    results = {f"status {name}": run_command("status", name) for name in SPACES}
    for command in ("datasets clips", "models", "confirm confirmed", "report finished"):
        results[command] = run_command(*command.split())
    for name in ("finished", "confirmed"):
        run_command("predict", name, "video6.npy", "--out", f"{name}.csv")
        results[f"predict {name}"] = (PROJECT / f"{name}.csv").read_text()
        results[f"evaluate {name}"] = run_command("evaluate", name)
    for name in ("paused", "paused-vae"):
        run_command("sweep", f"{name}.yaml")
    for name in ("paused", "paused-vae", "finished"):
        trials = searchlab.open_sweep(name).trials
        results[f"history {name}"] = [[epoch.metrics for epoch in trial.history] for trial in trials]
    results["confirm again"] = run_command("confirm", "confirmed", "--seeds", "4", "--top", "1")
    return results


def main(archive_path):
    os.environ["SEARCHLAB_HOME"] = str(ROOT / "home")
    shutil.copytree(Path(__file__).with_name("project"), PROJECT)
    try:
        write_state()
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(ROOT / "home", "home")
            archive.add(PROJECT, "project")
            (ROOT / "expected.json").write_text(json.dumps(record_results(), indent=1))
            archive.add(ROOT / "expected.json", "expected.json")
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
