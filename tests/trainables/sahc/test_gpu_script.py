"""`benchmarks/gpu.py`, on the CPU. Its parts that start Ray or Dynamo take too long to run here."""

import json
from dataclasses import replace

import pytest
from faulty_parts import crash_process, hang_process
from recorded_graph import use_graphs

from benchmarks import gpu, gpu_checks
from benchmarks.gpu_workload import SMALL


def test_checks_pass_and_a_failed_part_does_not_stop_the_others(monkeypatch, capsys):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    faulty_parts = {"crash": gpu.Part(crash_process, False, 130), "hang": gpu.Part(hang_process, True, 0)}
    monkeypatch.setattr(gpu, "PARTS", faulty_parts | gpu.PARTS)
    parts = ["crash", "hang", "sahc", "recipe", "models", "scores", "epochs"]
    assert gpu.main(["--device", "cpu", "--small", "--json", "--only", *parts]) == 1
    results = json.loads(capsys.readouterr().out)["results"]
    failures = [result["what"] for result in results if not result["passed"]]
    assert failures == ["Part crash crashed", "Part hang ran out of time: run it with --only"]
    first_words = {result["what"].split()[0] for result in results}
    assert {"Before", "SAHC", "Tecno", "Vae", "Future", "Backbone", "Best", "One"} <= first_words


def test_failed_graph_verification_is_out_of_bounds(monkeypatch):
    use_graphs(monkeypatch, lambda step: lambda: None)
    monkeypatch.setattr(gpu_checks, "CONFIGS", [gpu_checks.Config(scales=0)])
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        failures = [result for result in gpu_checks.check_sahc(replace(SMALL, device="cpu")) if not result.is_passing]
    assert [result.label for result in failures] == ["SAHC configuration 0: graphs passed verification"]
