"""`gpu: auto`, on logical GPUs that have no device."""

import os
import socket
from collections import Counter
from pathlib import Path

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from running import BackgroundCommand, wait_for_sweep

from searchlab import open_sweep
from searchlab.execution.gpu_packing import MAX_TRIALS_PER_GPU, GpuPacker, compute_max_trials_per_gpu
from searchlab.execution.resources import TrialResources
from searchlab.study.messages import StepResult, TrialFailure

WHOLE_GPU = TrialResources(cpu=1, gpu=1)
OUT_OF_MEMORY = StepResult(failure=TrialFailure("memory", ""))


@given(st.lists(st.floats(1e-4, 1.5), min_size=1), st.integers(1, MAX_TRIALS_PER_GPU))
def test_packed_trials_fit_at_the_peak_usage(usages, max_trials):
    packer = GpuPacker(WHOLE_GPU, max_trials)
    for index, usage in enumerate(usages, 1):
        packer.record_usage(packer.resources.gpu, StepResult(gpu_share=usage))
        count = packer.resources.count_slots({"CPU": 99, "GPU": 1})
        peak_usage = max(usages[:index])
        assert count == 1 or (count <= max_trials and count * peak_usage < 1)
        assert count == max_trials or (count + 1) * peak_usage > 0.79


def test_a_trial_that_was_not_measured_keeps_a_whole_gpu():
    packer = GpuPacker(WHOLE_GPU, 8)
    packer.record_usage(1, StepResult())
    assert packer.resources == WHOLE_GPU


def test_running_out_of_memory_halves_the_count_once_for_trials_that_ran_together():
    packer = GpuPacker(WHOLE_GPU, 8)
    packer.record_usage(1, StepResult(gpu_share=0.01))
    for allocated, expected in [(1 / 8, 1 / 4), (1 / 8, 1 / 4), (1 / 4, 1 / 2), (1 / 2, 1), (1, 1)]:
        packer.record_usage(allocated, OUT_OF_MEMORY)
        packer.record_usage(allocated, StepResult(gpu_share=0.01))
        assert packer.resources.gpu == expected


def test_an_explicit_gpu_fraction_never_changes():
    packer = GpuPacker(TrialResources(1, 0.25))
    packer.record_usage(0.25, StepResult(gpu_share=0.9))
    packer.record_usage(0.25, OUT_OF_MEMORY)
    assert packer.resources.gpu == 0.25


@pytest.mark.parametrize(
    ("nodes", "trials", "max_trials"),
    [
        ([{"CPU": 64, "GPU": 2}], 100, 8),
        ([{"CPU": 64, "GPU": 2}], 7, 3),
        ([{"CPU": 64, "GPU": 2}], 1, 1),
        ([{"CPU": 64, "GPU": 2}, {"CPU": 9, "GPU": 4}, {"CPU": 1}, {"GPU": 1}], 100, 2),
    ],
)
def test_no_gpu_is_left_idle_to_fill_another(nodes, trials, max_trials):
    assert compute_max_trials_per_gpu(WHOLE_GPU, nodes, trials) == max_trials


def test_trials_are_packed_by_their_memory_and_unpacked_when_it_runs_out(database, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    params = {"x": {"low": -3, "high": 3}, "log_directory": str(tmp_path), "sleep": 0.06}
    start = [*({"x": x} for x in (1, 2, 3)), {"x": -1, "fault": "memory-once"}]
    space = toy.write_space(
        tmp_path, trainable=f"{toy.__file__}:OnGpu", trials=6, asha=False, params=params, start=start
    )
    (tmp_path / "blocked").touch()

    with BackgroundCommand("node", "--head", "--ip=127.0.0.1", f"--port={port}", "--cpus=6", "--gpus=2") as head:
        assert "is up" in head.stderr.readline()
        with BackgroundCommand("sweep", space, f"--address=127.0.0.1:{port}") as driver:
            blocked = wait_for_sweep(lambda sweep: sum(trial.epochs == 3 for trial in sweep.trials) == 4)
            assert blocked.resources == {"cpu": 1, "gpu": 0.5, "slots": 4}  # the CPUs alone would allow six
            assert Counter(trial.history[-1].metrics["gpu"] for trial in blocked.trials) == {0: 2, 1: 2}
            (tmp_path / "blocked").unlink()
            assert driver.wait(120) == 0, driver.stderr.read()

    sweep = open_sweep()
    assert sweep.resources == {"cpu": 1, "gpu": 1, "slots": 2}
    assert [trial.state for trial in sweep.trials] == ["completed"] * 6
    # Trial 0 released its whole GPU after one epoch, and continued in another process without repeating any.
    epochs, processes, _ = zip(*map(str.split, (tmp_path / "steps-0.0").read_text().splitlines()), strict=True)
    assert epochs == tuple(map(str, range(1, 10)))
    assert processes[0] != processes[1]
    assert len(set(processes)) == 2


def test_a_node_whose_torch_cannot_use_its_gpus_is_rejected(cli, database, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    lazy_import = "\n\nclass Lazy(Toy):\n    def step(self):\n        import torch\n        return super().step()\n"
    (tmp_path / "lazy.py").write_text(Path(toy.__file__).read_text() + lazy_import)
    space = toy.write_space(tmp_path, trainable="lazy.py:Lazy")
    with BackgroundCommand("node", "--head", "--ip=127.0.0.1", f"--port={port}", "--cpus=1", "--gpus=64") as head:
        assert "is up" in head.stderr.readline()
        stderr = cli("sweep", space, f"--address=127.0.0.1:{port}", code=2).stderr
    assert "offers 64 GPUs, but its torch can use" in stderr
    assert not open_sweep().trials
